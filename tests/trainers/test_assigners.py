import numpy as np
import pytest
import torch
from ablate_trainers.dense import assigners
from ablate_trainers.dense.anchor_sets import stock_shapes
from ablate_trainers.dense.assigners import assign_atss, assign_center, assign_iou, hidden_by_regions
from ablate_trainers.dense.box_math import centerness, centres
from torchvision.models.detection._utils import Matcher, SSDMatcher
from torchvision.ops import box_iou
from trainings import grid_over, random_boxes, truth_of

ASSIGNERS = {"center": assign_center, "atss": assign_atss, "iou": lambda *given: assign_iou(*given, 0.5, 0.4)}


def stock_grid(arch, side=128):
    return grid_over(side, {stride: stock_shapes(arch, stride, (side, side)) for stride in (8, 16, 32)})


def assign(assigner, grid, boxes, *thresholds):
    return assigner(grid, boxes[None], torch.ones(1, len(boxes), dtype=torch.bool), *thresholds)[0]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("arch", "negative"), [("retinanet", 0.4), ("ssd", 0.5)])
def test_iou_assigner_is_torchvisions_matcher_plus_one_best_anchor_per_object(arch, negative, seed):
    grid, boxes = stock_grid(arch), random_boxes(12, seed=seed)
    overlaps = box_iou(boxes, grid.boxes)
    ours, theirs = assign(assign_iou, grid, boxes, 0.5, negative), Matcher(0.5, negative)(overlaps)
    claimed = (ours != theirs).nonzero()[:, 0]
    assert len(ours[claimed].unique()) == len(claimed)
    torch.testing.assert_close(overlaps[ours[claimed], claimed], overlaps.amax(1)[ours[claimed]])


def test_iou_assigner_equals_torchvisions_ssd_matcher_where_no_anchors_tie():
    grid = grid_over(128, {8: [(12, 12)], 16: [(30, 30)]})
    boxes = torch.tensor([[3.0, 5, 17, 16], [50, 41, 81, 75]])
    overlaps = box_iou(boxes, grid.boxes)
    assert torch.equal(assign(assign_iou, grid, boxes, 0.7, 0.7), SSDMatcher(0.7)(overlaps))
    assert (overlaps.amax(1) < 0.7).all()  # so every positive is a claim


def test_an_object_that_overlaps_no_anchor_gets_none():
    assert (assign(assign_iou, stock_grid("retinanet"), torch.tensor([[900.0, 900, 950, 950]]), 0.5, 0.4) == -1).all()


def test_working_in_chunks_changes_nothing(monkeypatch):
    grid, boxes = stock_grid("retinanet"), random_boxes(200)
    whole = assign(assign_iou, grid, boxes, 0.5, 0.4)
    monkeypatch.setitem(assigners.CHUNK, "cpu", 5000)
    assert torch.equal(assign(assign_iou, grid, boxes, 0.5, 0.4), whole)


@pytest.mark.parametrize("seed", range(4))
def test_atss_equals_its_definition_worked_over_every_anchor(seed):
    grid, boxes = stock_grid("atss", 256), random_boxes(10, 256, seed)
    overlaps, distances = box_iou(boxes, grid.boxes), torch.cdist(centres(boxes), grid.anchors[:, :2])
    bids = torch.zeros_like(overlaps)
    for row, box in enumerate(boxes):
        spans = [(level.start, level.start + level.rows * level.columns) for level in grid.levels]
        near = torch.cat([start + distances[row, start:end].argsort()[:9] for start, end in spans])
        ious, points = overlaps[row, near], grid.anchors[near, :2]
        threshold = min(ious.mean() + ious.std(), ious.max()) - 1e-6
        bids[row, near] = ious * ((ious >= threshold) & ((points > box[:2]) & (points < box[2:])).all(1))
    expected = torch.where(bids.amax(0) > 0, bids.argmax(0), -1)
    assert (expected >= 0).sum() > 20
    assert torch.equal(assign(assign_atss, grid, boxes), expected)


def test_centerness_is_one_at_the_centre_and_zero_outside():
    points = torch.tensor([[20.0, 40], [15, 40], [10, 40], [0, 0]])
    values = centerness(points, torch.tensor([10.0, 20, 30, 60]))
    torch.testing.assert_close(values, torch.tensor([1, (5 / 15) ** 0.5, 0, 0]))


def test_center_assigner_takes_central_cells_of_the_likest_shape():
    grid = grid_over(128, {8: [(30, 10), (10, 30)], 16: [(60, 60), (20, 90)]})
    boxes = torch.tensor([[14.0, 5, 26, 35], [40, 40, 104, 104], [112.5, 112.5, 114, 115]])
    matches = assign(assign_center, grid, boxes)
    assert grid.anchors[matches == 0].tolist() == [[20, y, 10, 30] for y in (12, 20, 28)]
    assert grid.anchors[matches == 1].tolist() == [[x, y, 60, 60] for y in (56, 72, 88) for x in (56, 72, 88)]
    assert grid.anchors[matches == 2, :2].tolist() == [[116, 116]]  # it holds no cell's centre, and is still learnt


def test_a_large_object_does_not_take_a_small_ones_only_cell():
    boxes = torch.tensor([[0.0, 0, 40, 40], [25, 25, 29, 29]])
    matches = assign(assign_center, grid_over(64, {8: [(20, 20)]}), boxes)
    assert matches[matches >= 0].bincount().tolist() == [8, 1]


@pytest.mark.parametrize("name", ASSIGNERS)
def test_a_padded_batch_gives_what_each_image_gives_alone(name):
    grid, boxes = stock_grid("retinanet"), torch.stack([random_boxes(9, seed=seed) for seed in range(3)])
    valid = torch.arange(9) < torch.tensor([[9], [4], [0]])
    together = ASSIGNERS[name](grid, boxes, valid)
    assert torch.equal(together[0], assign(ASSIGNERS[name], grid, boxes[0]))
    assert torch.equal(together[1], assign(ASSIGNERS[name], grid, boxes[1, :4]))
    assert (together[2] == -1).all()


def test_an_ignore_region_hides_the_cells_inside_it_for_its_own_class():
    grid = grid_over(64, {8: [(8, 8), (16, 16)], 16: [(32, 32)]})
    truth = truth_of(np.array([[0, 0, 30, 17], [40, 33, 64, 64]]), [True, True], labels=[1, -1], labelled=(True, True))
    hidden = hidden_by_regions(grid, truth.regions, truth.region_classes)[0]
    x, y = grid.anchors[:, :2].T
    every_class = (x >= 40) & (y >= 33)
    assert torch.equal(hidden[:, 0], every_class)
    assert torch.equal(hidden[:, 1], every_class | ((x <= 30) & (y <= 17)))
