"""Guided Anchoring, RepPoints and the YOLO-style head."""

import numpy as np
import pytest
import torch
from ablate_trainers.dense.assigners import BACKGROUND, IGNORED, assign_predicted, assign_ratio
from ablate_trainers.dense.deformable import DeformableBlock, regular_taps, sampling_grid
from ablate_trainers.dense.guided import location_targets
from ablate_trainers.dense.head import Predictions
from ablate_trainers.dense.losses import ciou
from ablate_trainers.dense.network import Network
from ablate_trainers.dense.objective import Objective
from ablate_trainers.dense.reppoints import moment_boxes, nearest_cells
from ablate_trainers.dense.yolo import objectness_loss
from ablate_trainers.pipeline.batch import Batch
from torchvision import ops
from trainings import grid_over, random_boxes, resolved, truth_of

from ablate.errors import SettingError

IMAGES = torch.randint(0, 256, (1, 64, 96, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
STOCK = {"model.anchors": "stock", "model.strides": [8, 16]}
SQUARES = {8: [(32, 32)], 16: [(64, 64)], 32: [(128, 128)]}


def network_of(data, arch):
    return Network(resolved(data, STOCK | {"model.arch": arch}), 1, False).eval()


def silence(*layers):
    for parameter in (each for layer in layers for each in layer.parameters()):
        parameter.data.zero_()


def test_the_deformable_convolution_equals_torchvisions_whose_offsets_are_y_then_x():
    block, features = DeformableBlock(4), torch.randn(2, 4, 5, 7, requires_grad=True)
    offsets = (2 * torch.randn(2, 9, 2, 5, 7)).requires_grad_()
    ours = block(features, sampling_grid((offsets + regular_taps()[:, :, None, None]).flatten(1, 2)))
    weight = block.mix.weight.view(4, 4, 3, 3)
    theirs = ops.deform_conv2d(features, offsets.flip(2).flatten(1, 2), weight, block.mix.bias, padding=1).relu()
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
    gradients = (torch.autograd.grad(each.square().sum(), [features, offsets]) for each in (ours, theirs))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=0)


def test_predicted_anchors_match_by_overlap_and_each_object_claims_its_best():
    priors, boxes = random_boxes(300, seed=1), random_boxes(12)
    overlap = ops.box_iou(priors, boxes[:10])
    best, owner = overlap.max(1)
    expected = torch.where(best >= 0.7, owner, torch.where(best >= 0.4, IGNORED, BACKGROUND))
    for index in overlap.amax(0).argsort():  # the strongest claim comes last
        expected[overlap[:, index].argmax()] = index
    matches = assign_predicted(priors[None], boxes[None], (torch.arange(12) < 10)[None], 0.7, 0.4)[0]
    assert torch.equal(matches, expected) and (best[matches >= 0] < 0.7).any()


def test_a_guided_anchor_is_a_square_of_four_strides_until_its_shape_is_predicted(data):
    network = network_of(data, "guided")
    silence(network.head.guide, network.head.box_outputs)
    network.head.guide.bias.data[2] = np.log(2)
    boxes = network(IMAGES)[0][0].detach()
    np.testing.assert_allclose(boxes[0], [4 - 16, 4 - 32, 4 + 16, 4 + 32], atol=1e-4)
    np.testing.assert_allclose(boxes[-1, 2:] - boxes[-1, :2], [64, 128], atol=1e-4)


def test_a_cell_that_is_unlikely_to_hold_an_object_gives_no_box(data):
    network = network_of(data, "guided")
    silence(network.head.guide)
    for chance, kept in ((0.011, True), (0.009, False)):
        network.head.guide.bias.data[0] = np.log(chance / (1 - chance))
        assert (network(IMAGES)[1] > 0).unique().tolist() == [kept]


def test_the_location_branch_learns_an_objects_centre_on_its_level_and_ignores_the_ring_around_it():
    targets, weights = location_targets(grid_over(256, SQUARES), truth_of([[32, 32, 112, 112]]))
    fine, own, coarse = (
        each.view(side, side) for each, side in zip(weights[0].split([1024, 256, 64]), (32, 16, 8), strict=True)
    )
    assert targets[0].nonzero().flatten().tolist() == [1024 + 4 * 16 + 4]  # the cell at (72, 72) of stride 16
    assert own[4].tolist() == pytest.approx([0.1] * 3 + [0, 1, 0] + [0.1] * 10)
    assert (fine[6:12, 6:12] == 0).all() and (fine == 0).sum() == 36 and (coarse == 0).sum() == 1


def test_guided_anchors_learn_from_the_shape_loss_alone(data):
    objective = Objective(resolved(data, STOCK | {"model.arch": "guided"}), 1)
    guide, losses = objective.network.head.guide, objective(Batch(IMAGES, truth_of([[20, 4, 44, 60]])))
    assert (
        torch.autograd.grad(losses["box"] + losses["classes"], guide.bias, retain_graph=True, allow_unused=True)[0]
        is None
    )
    width, height = torch.autograd.grad(losses["shape"], guide.bias)[0][1:]
    assert width > 0 > height  # towards narrower and taller


def test_shifting_or_scaling_the_points_does_the_same_to_their_box():
    points, moments = 5 * torch.randn(1, 6, 9, 2), torch.tensor([0.3, -0.2])
    box = moment_boxes(points.flatten(2), moments)
    torch.testing.assert_close(
        box, torch.cat([points.mean(2), 2 * points.std(2) * moments.exp()], -1), atol=1e-3, rtol=0
    )
    moved = moment_boxes((3 * points + torch.tensor([7, -2])).flatten(2), moments)
    torch.testing.assert_close(moved, 3 * box + torch.tensor([7, -2, 0, 0]), atol=1e-3, rtol=0)


def test_each_object_trains_the_first_points_of_one_nearest_cell_on_its_level():
    grid = grid_over(256, SQUARES)
    boxes = torch.tensor([[[10, 10, 16, 16], [100, 100, 163, 163], [100, 100, 165, 165], [0, 0, 250, 250.0]]])
    matches = nearest_cells(grid, boxes, torch.ones(1, 4, dtype=torch.bool))[0]
    found = [grid.anchors[matches == index, :3].tolist() for index in range(4)]
    assert found == [[[12, 12, 32]], [[132, 132, 32]], [[136, 136, 64]], [[112, 112, 128]]]


def test_the_refinement_moves_the_first_points(data):
    network = network_of(data, "reppoints")
    silence(network.head.box_outputs)
    first = network(IMAGES)[0]
    network.head.box_outputs[0].bias.data[0::2] = 1  # every point one cell to the right
    np.testing.assert_allclose(
        (network(IMAGES)[0] - first)[0, [0, -1]].detach(), [[8, 0, 8, 0], [16, 0, 16, 0]], atol=1e-3
    )


def test_yolos_zero_logits_give_the_anchor_and_its_boxes_and_scores_follow_the_formulas(data):
    network = network_of(data, "yolo")
    head = network.head
    silence(head.box_outputs, head.class_outputs, head.quality_outputs)
    boxes, scores = network(IMAGES)
    torch.testing.assert_close(boxes[0], head.grid(network.levels(IMAGES)).boxes, atol=1e-3, rtol=0)
    assert (scores == 0.25).all()
    head.box_outputs[0].bias.data.fill_(50)
    np.testing.assert_allclose(network(IMAGES)[0][0, 1].detach(), [12 - 64, 12 - 64, 12 + 64, 12 + 64], atol=1e-3)


def test_yolo_matches_shapes_within_a_factor_of_four_in_three_cells_and_leaves_no_object_out():
    grid = grid_over(64, {8: [(10, 10), (39, 20), (41, 20)]})
    boxes = torch.tensor([[[21, 13, 31, 33], [50, 50, 51, 51.0]]])
    matches = assign_ratio(grid, boxes, torch.ones(1, 2, dtype=torch.bool))[0]
    cells = [(28, 20), (20, 20), (28, 28)]  # the centre is (26, 23): left of its cell's, and below it
    assert set(map(tuple, grid.anchors[matches == 0, :3].tolist())) == {(*at, w) for at in cells for w in (10, 39)}
    assert set(grid.anchors[matches == 1, 2].tolist()) == {10}


def test_ciou_equals_torchvisions():
    first, second = random_boxes(50), random_boxes(50, seed=1)
    torch.testing.assert_close(ciou(first, second), ops.complete_box_iou_loss(first, second))


def test_objectness_is_background_only_for_the_classes_that_count():
    grid, objectness = grid_over(8, {8: [(8, 8)] * 3}), torch.zeros(1, 3, requires_grad=True)
    logits = torch.tensor([[[-30.0, 30]] * 3])  # all three see an object of the second class
    counted = torch.tensor([[[True, True], [True, False], [False, True]]])
    predicted = Predictions(grid, logits, torch.zeros(1, 3, 4), objectness)
    objectness_loss(predicted, torch.zeros(1, 3), torch.zeros(1, 3, dtype=torch.bool), counted).backward()
    np.testing.assert_allclose(objectness.grad[0], [4 / 3 * 0.5, 0, 4 / 3 * 0.5], atol=1e-6)


@pytest.mark.parametrize("arch", ["guided", "reppoints", "yolo"])
@pytest.mark.parametrize("boxes", [np.empty((0, 4)), [[20, 4, 44, 60], [50, 10, 53, 13]]], ids=["empty", "objects"])
def test_every_weight_gets_a_finite_gradient_in_mixed_precision(data, arch, boxes):
    objective = Objective(resolved(data, {"model.arch": arch, "loss.repulsion": True}), 1).train()
    with torch.autocast("cpu", torch.bfloat16):
        loss = sum(objective(Batch(IMAGES, truth_of(boxes))).values())
    loss.backward()
    assert all(each.grad.isfinite().all() for each in objective.parameters())


@pytest.mark.parametrize(
    "settings, key",
    [
        ({"model.arch": "guided", "loss.assigner": "atss"}, "loss.assigner"),
        ({"model.arch": "reppoints", "model.neck": "ssd"}, "model.head_convs"),
        ({"model.arch": "guided", "model.strides": [8], "model.anchors": [[8, 8], [8, 16]]}, "model.anchors"),
    ],
)
def test_what_a_head_cannot_do_is_refused(data, settings, key):
    with pytest.raises(SettingError, match=key):
        resolved(data, settings)


def test_keys_that_a_head_has_no_use_for_cause_no_training(data):
    yolo, reppoints = {"model.arch": "yolo"}, {"model.arch": "reppoints"}
    assert resolved(data, yolo | {"loss.classes": "focal", "model.quality": "centerness"}) == resolved(data, yolo)
    assert resolved(data, reppoints | {"model.anchors": "smaller"}) == resolved(data, reppoints)
