import math

import numpy as np
import pytest
import torch
from ablate_trainers.dense import losses
from ablate_trainers.dense.anchor_sets import stock_shapes
from ablate_trainers.dense.assigners import assign_iou
from ablate_trainers.dense.box_math import centres, decode, encode, iou, sizes
from ablate_trainers.dense.head import Predictions, with_background
from ablate_trainers.dense.objective import aligned_goals, dense_losses
from ablate_trainers.dense.repulsion import repulsion_losses, smooth_ln
from torch.nn import functional
from torchvision import ops
from torchvision.models.detection._utils import BoxCoder
from torchvision.models.detection.retinanet import RetinaNetHead
from torchvision.models.detection.ssd import SSD
from trainings import grid_over, random_boxes, resolved, truth_of

ARCHS = ["compact", "ssd", "retinanet", "atss"]


def random_predictions(classes=1, quality=False):
    grid = grid_over(128, {stride: stock_shapes("retinanet", stride, (128, 128)) for stride in (8, 16)})
    count = len(grid.anchors)
    outputs = [torch.randn(1, count, classes), 0.1 * torch.randn(1, count, 4), torch.randn(1, count)]
    logits, deltas, extra = (each.requires_grad_() for each in outputs)
    return Predictions(grid, logits, deltas, extra if quality else None)


def losses_of(data, settings, predicted, truth):
    recipe = resolved(data, settings)
    return dense_losses(predicted, truth, recipe.loss, recipe.model.box_weights, recipe.model.quality)


def test_box_coding_equals_torchvisions_and_round_trips():
    boxes, priors = random_boxes(50), random_boxes(50, seed=1)
    anchors = torch.cat([centres(priors), sizes(priors)], 1)
    deltas = encode(boxes, anchors, (10, 5))
    torch.testing.assert_close(deltas, BoxCoder((10, 10, 5, 5)).encode_single(boxes, priors))
    torch.testing.assert_close(decode(deltas, anchors, (10, 5)), boxes, atol=1e-4, rtol=0)


def test_focal_loss_equals_torchvisions_and_reduces_to_cross_entropy():
    logits, targets = 3 * torch.randn(200), (torch.rand(200) < 0.2).float()
    torch.testing.assert_close(losses.focal(logits, targets, 0.25, 2), ops.sigmoid_focal_loss(logits, targets))
    plain = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    torch.testing.assert_close(losses.focal(logits, targets, 0.5, 0), plain / 2)


def test_quality_focal_loss_is_least_where_the_score_equals_its_target():
    scores = torch.linspace(0.01, 0.99, 99)
    assert scores[losses.quality_focal(scores.logit(), torch.full((99,), 0.7), 2).argmin()] == pytest.approx(0.7)


def test_task_alignment_gives_each_objects_best_anchor_its_best_iou():
    scores, overlaps = torch.tensor([0.9, 0.1, 0.5, 0.2]), torch.tensor([0.8, 0.82, 0.4, 0.3])
    goals = aligned_goals(scores, overlaps, torch.tensor([0, 0, 0, 2]), 3)
    assert goals[[0, 3]].tolist() == pytest.approx([0.82, 0.3])
    assert goals[0] > goals[1] > goals[2]


@pytest.mark.parametrize(("positives", "kept"), [(0, 0), (2, 6), (8, 12)])
def test_mining_keeps_the_three_hardest_negatives_per_positive(positives, kept):
    logits, targets = torch.randn(2, 20, 1), torch.zeros(2, 20, 1)
    targets[0, :positives], targets[1, :5] = 1, 1  # the other image's positives earn this one nothing
    values = losses.mined_cross_entropy(logits, targets, torch.ones(2, 20, 1, dtype=torch.bool), 3)[0, positives:]
    assert set(values.nonzero()[:, 0].tolist()) == set(logits[0, positives:, 0].topk(kept).indices.tolist())


@pytest.mark.parametrize(
    ("ours", "theirs"), [(losses.giou, ops.generalized_box_iou_loss), (losses.diou, ops.distance_box_iou_loss)]
)
def test_iou_losses_equal_torchvisions_and_pull_disjoint_boxes(ours, theirs):
    predicted, truth = random_boxes(200).requires_grad_(), random_boxes(200, seed=1)
    values = ours(predicted, truth)
    torch.testing.assert_close(values, theirs(predicted, truth))
    assert values.max() < 2 and ours(truth, truth).abs().max() < 1e-6
    values.sum().backward()
    assert (predicted.grad[iou(predicted, truth) == 0].abs().sum(1) > 0).all()


def test_retinanets_whole_loss_equals_torchvisions(data):
    predicted, boxes, labels = random_predictions(3), random_boxes(7), torch.arange(7) % 3
    truth = truth_of(boxes, labels=labels, labelled=(True,) * 3)
    ours, _ = losses_of(data, {"model.arch": "retinanet"}, predicted, truth)
    theirs = RetinaNetHead(8, 9, 3).compute_loss(
        [{"boxes": boxes, "labels": labels}],
        {"cls_logits": predicted.logits, "bbox_regression": predicted.deltas},
        [predicted.grid.boxes],
        list(assign_iou(predicted.grid, truth.boxes, truth.valid, 0.5, 0.4)),
    )
    torch.testing.assert_close([ours["classes"], ours["box"]], [theirs["classification"], theirs["bbox_regression"]])


def test_ssds_whole_loss_equals_torchvisions(data):
    predicted, boxes, labels = random_predictions(3), random_boxes(7), torch.arange(7) % 3
    truth = truth_of(boxes, labels=labels, labelled=(True,) * 3)
    ours, _ = losses_of(data, {"model.arch": "ssd"}, predicted, truth)
    theirs = SSD(torch.nn.Identity(), None, (128, 128), 4, head=torch.nn.Identity()).compute_loss(
        [{"boxes": boxes, "labels": labels + 1}],
        {"cls_logits": with_background(predicted.logits), "bbox_regression": predicted.deltas},
        [predicted.grid.boxes],
        list(assign_iou(predicted.grid, truth.boxes, truth.valid, 0.5, 0.5)),
    )
    torch.testing.assert_close([ours["classes"], ours["box"]], [theirs["classification"], theirs["bbox_regression"]])


def test_soft_ious_loss_is_least_when_it_predicts_the_iou(data):
    predicted, truth = random_predictions(quality=True), truth_of(random_boxes(5))
    _, positives = losses_of(data, {"model.quality": "soft_iou"}, predicted, truth)
    with torch.no_grad():
        predicted.quality[0, positives.anchor] = iou(positives.boxes, truth.boxes[0, positives.owner]).logit()
    losses_of(data, {"model.quality": "soft_iou"}, predicted, truth)[0]["quality"].backward()
    assert len(positives.anchor) and predicted.quality.grad.abs().max() < 1e-6


@pytest.mark.parametrize("arch", ARCHS)
def test_ignore_regions_and_unlabelled_classes_are_not_background(data, arch):
    boxes = np.array([[10, 10, 45, 50], [64, 0, 128, 128]])
    predicted = random_predictions(2, quality=arch == "atss")
    truth = truth_of(boxes, ignore=[False, True], labelled=(True, False))
    sum(losses_of(data, {"model.arch": arch}, predicted, truth)[0].values()).backward()
    pushed, in_region = predicted.logits.grad[0], predicted.grid.anchors[:, 0] >= 64
    assert (pushed[~in_region, 0] > 0).any() and (pushed[~in_region, 0] < 0).any()
    assert not pushed[in_region].any() and not pushed[:, 1].any()


@pytest.mark.parametrize("arch", ARCHS)
def test_an_empty_image_is_background_with_a_finite_loss(data, arch):
    predicted = random_predictions(quality=arch == "atss")
    total = sum(losses_of(data, {"model.arch": arch}, predicted, truth_of(np.empty((0, 4))))[0].values())
    total.backward()
    assert total.isfinite() and predicted.logits.grad.isfinite().all()
    assert (predicted.logits.grad > 0).all() == (arch != "ssd")  # SSD mines negatives only for positives


def test_repulsion_is_zero_for_a_lone_object():
    truth = truth_of(np.array([[0, 0, 20, 40]]))
    boxes, zeros = torch.tensor([[1.0, 0, 22, 40], [0, 2, 19, 41]]), torch.zeros(2, dtype=torch.long)
    assert [float(term) for term in repulsion_losses(boxes, zeros, zeros, truth).values()] == [0, 0]


@pytest.mark.parametrize("term", ["repulsion_truth", "repulsion_boxes"])
def test_repulsion_moves_a_box_away_from_its_neighbour(term):
    truth = truth_of(np.array([[0, 0, 20, 40], [16, 0, 36, 40]]))
    boxes = torch.tensor([[4.0, 1, 24, 39], [15, 0, 35, 40]], requires_grad=True)
    repulsion_losses(boxes, torch.tensor([0, 0]), torch.tensor([0, 1]), truth)[term].backward()
    assert boxes.grad[0, 2] > 0 > boxes.grad[1, 0]  # descent pulls the facing sides apart


def test_smooth_ln_is_a_log_and_then_its_tangent():
    overlaps = torch.tensor([0.5, 1.0], requires_grad=True)
    values = smooth_ln(overlaps, 0.9)
    values.sum().backward()
    assert values.tolist() == pytest.approx([math.log(2), 1 + math.log(10)])
    assert overlaps.grad.tolist() == pytest.approx([2, 10])
