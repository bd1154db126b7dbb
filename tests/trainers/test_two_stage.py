from dataclasses import replace
from itertools import pairwise

import numpy as np
import onnxruntime
import pytest
import torch
from ablate_trainers.dense.assigners import CHUNK, best_objects
from ablate_trainers.dense.trainer import DenseTrainer
from ablate_trainers.pipeline.batch import Batch
from ablate_trainers.state import warm_start, weights_of
from ablate_trainers.two_stage.geometry import anchors_of
from ablate_trainers.two_stage.network import Network
from ablate_trainers.two_stage.objective import Objective, roi_losses
from ablate_trainers.two_stage.roi_align import Cells
from ablate_trainers.two_stage.rois import LevelFeatures
from ablate_trainers.two_stage.sampling import draw, sample_rois
from ablate_trainers.two_stage.trainer import TwoStageTrainer
from torchvision import ops
from trainings import SLIM, random_boxes, resolved, truth_of

from ablate.boxes.detections import Detections, DetectionSet
from ablate.errors import SettingError
from ablate.inference.detector import top_candidates
from ablate.protocol import Device, Handle, Job

TRAINER = TwoStageTrainer()


def recipe_of(data, settings=None, base=SLIM):
    return resolved(data, settings, base, TRAINER)


def canvases(*shape):
    return torch.randint(0, 256, (*shape, 3), dtype=torch.uint8)


def test_roi_align_equals_torchvisions_on_every_level_and_past_the_edges():
    maps = [torch.randn(2, 5, 16, 24, requires_grad=True), torch.randn(2, 5, 8, 12, requires_grad=True)]
    boxes, level = random_boxes(60, 160).view(2, 30, 4) - 25, torch.randint(0, 2, (2, 30))
    ours = Cells(maps, [4, 8]).pool(boxes, level, 3).flatten(0, 1)
    each = [ops.roi_align(one, list(boxes), 3, 1 / stride, 2, True) for one, stride in zip(maps, (4, 8), strict=True)]
    theirs = torch.where(level.view(-1, 1, 1, 1) == 0, *each).flatten(2).transpose(1, 2)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
    pull = torch.randn_like(theirs)
    torch.testing.assert_close(*(torch.autograd.grad(one, maps, pull) for one in (ours, theirs)), atol=1e-4, rtol=0)


def test_a_roi_reads_the_level_that_fpn_gives_it():
    levels = [torch.full((1, 1, 1024 // stride, 1024 // stride), float(stride)) for stride in (4, 8, 16, 32)]
    sides = torch.tensor([10, 111, 112, 223, 224, 447, 448, 1000.0])
    pooled = LevelFeatures([4, 8, 16, 32], 4, 1)([], levels)((sides[:, None] * torch.tensor([0, 0, 1, 1]) + 8)[None])
    assert pooled.flatten().round().tolist() == [4, 4, 8, 8, 16, 16, 32, 32]


def test_anchor_scale_8_spans_32_to_512_and_scale_4_half_of_that(data):
    for scale in (8, 4):
        settings = {"model.strides": [4, 8, 16, 32, 64], "model.anchor_scales": scale, "model.anchor_ratios": [0.5, 2]}
        anchors = np.array(anchors_of(recipe_of(data, settings).model))
        np.testing.assert_allclose(np.sqrt(anchors.prod(2))[:, 0], np.array([32, 64, 128, 256, 512]) * scale / 8)
        np.testing.assert_allclose(anchors[..., 1] / anchors[..., 0], [[0.5, 2]] * 5)


def test_the_proposal_network_gives_a_sample_the_outputs_and_gradients_of_whole_maps(data):
    rpn = Network(recipe_of(data, {"model.strides": [8, 16, 32]}).model, 1).rpn
    levels = [torch.randn(2, 32, rows, columns, requires_grad=True) for rows, columns in ((5, 7), (3, 4), (1, 2))]
    grid = rpn.grid(levels)
    anchors = torch.stack([torch.randperm(len(grid.anchors)) for _ in range(2)])
    whole = [rpn.output(rpn.hidden(each).relu()).permute(0, 2, 3, 1).reshape(2, -1, 5) for each in levels]
    expected, sampled = torch.cat(whole, 1)[torch.arange(2)[:, None], anchors], rpn.at(levels, grid, anchors)
    torch.testing.assert_close(sampled, expected)
    inputs, pull = [*levels, *rpn.parameters()], torch.randn_like(expected)
    gradients = (torch.autograd.grad(each, inputs, pull) for each in (sampled, expected))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("count", [20, 5000])
def test_proposals_are_what_torchvisions_nms_keeps_of_the_best_anchors(data, count):
    rpn = Network(recipe_of(data, {"model.strides": [8], "model.proposal_iou": 0.4}).model, 1).rpn
    outputs = rpn.output.weight.data.view(-1, 5, 32)
    outputs[:, :4], outputs[:, 4] = 0, torch.randn(len(outputs), 32)
    rpn.output.bias.data.zero_()
    levels = [torch.randn(2, 32, 9, 12)]
    grid = rpn.grid(levels)
    boxes, real = rpn.propose(levels, grid, count)
    logits = rpn.output(rpn.hidden(levels[0]).relu()).permute(0, 2, 3, 1).reshape(2, -1, 5)[..., 4]
    for image in range(2):
        best = logits[image].argsort(descending=True)[: 5 * count]
        expected = grid.boxes[best][ops.nms(grid.boxes[best], logits[image, best], 0.4)[:count]]
        torch.testing.assert_close(boxes[image, real[image]], expected)


def test_matching_in_chunks_equals_the_whole_matrix(monkeypatch):
    monkeypatch.setitem(CHUNK, "cpu", 100)
    priors, objects, valid = random_boxes(50), random_boxes(30, seed=1), torch.arange(30) < 25
    overlap, owner = best_objects(priors[None], objects[None], valid[None])
    expected = ops.box_iou(priors, objects[:25]).max(1)
    torch.testing.assert_close(overlap[0], expected.values)
    assert torch.equal(owner[0], expected.indices)


@pytest.mark.parametrize("positives, negatives, expected", [(50, 50, (8, 24)), (3, 97, (3, 29)), (50, 5, (8, 5))])
def test_a_sample_has_its_share_of_positives_and_is_filled_with_negatives(positives, negatives, expected):
    place = torch.arange(120)[None]
    positive, negative = place < positives, (place >= positives) & (place < positives + negatives)
    rows, drawn = draw(positive, negative, 32, 0.25)
    rows = rows[drawn]
    assert (positive[0, rows].sum(), negative[0, rows].sum()) == expected
    assert len(rows.unique()) == len(rows) == sum(expected)


def test_ignore_regions_and_unlabelled_classes_give_no_loss():
    truth = truth_of([[0, 0, 20, 20], [40, 0, 80, 40]], [False, True], [0, 0], labelled=(True, True, False))
    proposals = torch.tensor([[[1, 0, 20, 20], [50, 10, 60, 20], [0, 50, 20, 70.0]]])
    rois = sample_rois(proposals, torch.ones(1, 3, dtype=torch.bool), truth, 16, 0.5)
    logits = torch.zeros(1, rois.boxes.shape[1], 3, requires_grad=True)
    roi_losses(logits, torch.zeros_like(rois.boxes), rois, truth, (10, 5))["classes"].backward()
    pushes = {
        tuple(box): push for box, push in zip(rois.boxes[0].tolist(), logits.grad[0].sign().tolist(), strict=True)
    }
    assert [pushes[tuple(box)] for box in proposals[0].tolist()] == [[-1, 1, 0], [0, 1, 0], [1, 1, 0]]


def test_proposals_learn_background_even_where_no_image_labels_every_class(data):
    partly = replace(data, classes=data.classes * 2, labelled=np.tile([True, False], (len(data), 1)))
    recipe = recipe_of(partly)
    assert recipe.model.proposals_by_class and not recipe_of(data).model.proposals_by_class
    objective = Objective(recipe, 2)
    batch = Batch(canvases(1, 64, 96), truth_of(np.empty((0, 4)), labelled=(True, False)))
    objective(batch)["rpn_objects"].backward()
    pushes = objective.network.rpn.output.bias.grad.view(-1, 6)
    assert (pushes[:, 4] > 0).all() and not pushes[:, 5].any()


@pytest.mark.parametrize("arch", ["faster_rcnn", "cascade_rcnn"])
@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
def test_an_empty_image_gives_a_finite_loss_that_reaches_every_weight(data, arch, precision):
    objective = Objective(recipe_of(data, {"model.arch": arch}), 1).train()
    with torch.autocast("cpu", precision, enabled=precision != torch.float32):
        loss = sum(objective(Batch(canvases(1, 64, 96), truth_of(np.empty((0, 4))))).values())
    loss.backward()
    assert 0 < loss < np.inf and all(each.grad.isfinite().all() for each in objective.parameters())


def test_the_limits_hold_every_object_of_a_packed_shelf(data):
    count = 700
    crowd = Detections(random_boxes(count, 100), extras={"ignore": np.zeros(count, bool), "area": np.ones(count)})
    shelves = replace(data, truth=DetectionSet.stack([crowd] * len(data)))
    recipe = recipe_of(shelves, base={"model.backbone": "tiny", "model.roi_size": 1, "model.channels": 8})
    assert recipe.loss.roi_samples / 4 >= count and recipe.loss.rpn_samples / 2 >= count
    detect = TRAINER.load(recipe, data.classes, weights_of(Network(recipe.model, 1)), Device(gpu=False))
    assert len(detect(canvases(1, 256, 256).numpy(), recipe.predict.but(min_score=0))[0]) > 2 * count


def test_a_cascade_without_regression_keeps_the_proposals_and_averages_its_stages_logits(data):
    network, images = Network(recipe_of(data, {"model.arch": "cascade_rcnn"}).model, 1).eval(), canvases(1, 64, 96)
    for head, logit in zip(network.stages, (-3.0, 1.0, 5.0), strict=True):
        head.offsets.weight.data.zero_()
        head.classes.weight.data.zero_()
        head.classes.bias.data.fill_(logit)
    levels = network.levels(images)
    (proposals, real), (boxes, scores) = network.rpn.propose(levels, network.rpn.grid(levels), 64), network(images)
    torch.testing.assert_close(boxes, proposals, atol=1e-3, rtol=0)
    np.testing.assert_allclose(scores[real].detach(), torch.tensor(1.0).sigmoid(), atol=1e-6)
    assert [head.box_weights for head in network.stages] == [(10, 5), (20, 10), (30, 15)]


def test_each_stage_of_a_cascade_asks_for_more_overlap_on_the_boxes_of_the_one_before(data, monkeypatch):
    objective, seen = Objective(recipe_of(data, {"model.arch": "cascade_rcnn"}), 1), []

    def watched(proposals, real, truth, count, positive_iou):
        seen.append((proposals, positive_iou, sample_rois(proposals, real, truth, count, positive_iou)))
        return seen[-1][2]

    monkeypatch.setattr("ablate_trainers.two_stage.objective.sample_rois", watched)
    for head in objective.network.stages:  # each moves a box right by a tenth of its width
        head.offsets.weight.data.zero_()
        head.offsets.bias.data[0] = head.box_weights[0] / 10
    objective(Batch(canvases(1, 64, 96), truth_of([[10, 10, 30, 40]])))
    assert [limit for _, limit, _ in seen] == pytest.approx([0.5, 0.6, 0.7])
    for (_, _, before), (proposals, _, _) in pairwise(seen):
        shift = (before.boxes[..., 2:3] - before.boxes[..., :1]) / 10 * torch.tensor([1, 0, 1, 0])
        torch.testing.assert_close(proposals, before.boxes + shift, atol=0.02, rtol=0)


@pytest.mark.parametrize(
    "trainer, settings", [(TRAINER, SLIM), (DenseTrainer(), {"model.backbone": "tiny", "model.arch": "retinanet"})]
)
def test_a_warm_start_with_a_class_added_keeps_what_the_old_classes_learnt(data, trainer, settings):
    from ablate_trainers.dense.network import Network as Dense

    recipe = resolved(data, None, settings, trainer)
    old, new = (Network(recipe.model, n) if trainer is TRAINER else Dense(recipe, n, False) for n in (2, 3))
    warm_start(new, weights_of(old))
    images = canvases(1, 64, 96)
    (old_boxes, old_scores), (boxes, scores) = old.eval()(images), new.eval()(images)
    torch.testing.assert_close(boxes, old_boxes)
    torch.testing.assert_close(scores[..., 0] / scores[..., 1], old_scores[..., 0] / old_scores[..., 1])


def test_nonsense_is_refused_with_the_key(data):
    with pytest.raises(SettingError, match=r"train\.hard_negatives: two rounds"):
        recipe_of(data, {"train.hard_negatives": True, "train.epochs": 1})
    with pytest.raises(SettingError, match=r'model\.backbone: .*Did you mean "resnet18"'):
        recipe_of(data, {"model.backbone": "resnet_18"})


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"model.arch": "cascade_rcnn", "model.neck": "hrfpn", "model.strides": [4, 8, 16, 32, 64]},
        {"model.backbone": "vgg11", "model.strides": [16], "model.concatenate": True, "model.last_stride": 1},
        {"model.backbone": "mobilenetv3_small_100", "model.neck": "balanced_fpn", "model.norm": "group"},
    ],
    ids=str,
)
def test_any_backbone_trains_and_its_onnx_file_gives_the_same_boxes_at_any_batch_and_size(data, tmp_path, settings):
    data = replace(data, classes=data.classes * 2, labelled=data.labelled.repeat(2, axis=1))
    recipe = recipe_of(data, settings | {"model.pretrained": False, "predict.min_score": 0})
    weights = TRAINER.train(Job(recipe=recipe, data=data, device=Device(gpu=False)), Handle())
    TRAINER.export(recipe, data.classes, weights, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    detect = TRAINER.load(recipe, data.classes, weights, Device(gpu=False))
    for shape in ((3, 75, 201), (1, 33, 40)):
        images = canvases(*shape).numpy()
        exported = top_candidates(*session.run(None, {"images": images}), recipe.predict)
        for theirs, ours in zip(exported, detect(images, recipe.predict), strict=True):
            rows = [np.c_[each.boxes, 100 * each.scores, each.labels] for each in (theirs, ours)]
            assert len(theirs) == len(ours)
            assert np.mean(np.abs(rows[0][:, None] - rows[1]).max(2).min(1) < 0.02) > 0.9  # but for near-ties
