import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from ablate_trainers.dense.anchor_sets import coverage, fit_shapes, stock_shapes
from ablate_trainers.dense.network import Network
from ablate_trainers.dense.trainer import DenseTrainer
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator
from torchvision.ops import box_iou
from trainings import blocks, grid_over, random_boxes, resolved

from ablate.errors import SettingError
from ablate.recipe import TRAINING_SECTIONS

ARCHS = ["compact", "ssd", "retinanet", "atss"]
SSD_STRIDES = (8, 16, 32, 64, 128, 256)


def test_planning_loads_no_torch():
    script = (
        "import sys, ablate_trainers.dense.trainer, ablate_trainers.torchvision_example;"
        "sys.exit(bool({'torch', 'timm', 'numba'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("arch", ARCHS)
def test_a_resolved_recipe_survives_json_and_a_second_resolving(data, arch):
    recipe = resolved(data, {"model.arch": arch, "model.anchor_scale": 0.5, "model.last_stride": 1})
    assert DenseTrainer().resolve(type(recipe).model_validate_json(recipe.model_dump_json()), data) == recipe


def test_settings_that_a_choice_makes_irrelevant_are_blanked(data):
    unused = {"loss.negatives": 5, "loss.alpha": 0.4, "loss.positive_iou": 0.7, "loss.heads_weight": 2}
    assert resolved(data, unused | {"model.dilated_stages": 2, "model.export_heads": True}) == resolved(data)


def test_keys_override_their_preset(data):
    loss = resolved(data, {"model.arch": "ssd", "loss.classes": "focal"}).loss
    assert (loss.classes, loss.gamma, loss.negatives, loss.box) == ("focal", 2, None, "smooth_l1")


def test_each_optimizer_gets_its_own_rate(data):
    sgd, adam = (resolved(data, {"train.optimizer": name}).train.lr for name in ("sgd", "adam"))
    assert sgd >= 5 * adam
    assert resolved(data, {"train.lr": 0.3}).train.lr == 0.3


def test_levels_and_depth_follow_the_objects_size(data):
    small, large = (resolved(data, {"input.size": size}).model for size in ([150, 100], [900, 600]))
    assert (small.strides, small.backbone_stride) == ((8,), 16)
    assert (large.strides, large.backbone_stride) == ((16, 32), 32)


@pytest.mark.parametrize(
    ("settings", "key", "way_out"),
    [
        ({"model.backbone": "resnet19"}, "model.backbone", "Did you mean"),
        ({"model.pretrained": True}, "model.pretrained", "Write false"),
        ({"model.frozen_stride": 8}, "model.frozen_stride", "Write 0"),
        ({"model.norm": "sync"}, "model.norm", "train.workers"),
        ({"model.norm": "frozen"}, "model.norm", "model.pretrained"),
        ({"model.norm": "group", "model.arch": "ssd", "model.backbone": "vgg16"}, "model.norm", "vgg16_bn"),
        ({"model.strides": [8, 32]}, "model.strides", "twice"),
        ({"model.strides": [64]}, "model.strides", "Start at 32"),
        ({"model.arch": "ssd", "model.head_convs": 2}, "model.head_convs", "Write 0"),
        ({"model.anchors": [[8, 8]] * 3, "model.strides": [8, 16]}, "model.anchors", "same number"),
        ({"model.arch": "retinanet", "loss.negative_iou": 0.6}, "loss.negative_iou", "0.5 or less"),
        ({"train.batch": 3, "train.workers": 2}, "train.batch", "multiple of 2"),
        ({"model.heads": "labels"}, "model.heads", "role: heads"),
        ({"model.heads": "keypoints"}, "model.heads", "write none"),
        ({"model.masks": True}, "model.masks", "segmentation"),
        ({"input.target": "visible"}, "input.target", "CrowdHuman"),
    ],
)
def test_nonsense_is_refused_with_the_key_and_a_way_out(tmp_path, settings, key, way_out):
    bare = replace(blocks(tmp_path), heads=None, heads_labelled=None)
    del bare.truth.flat.extras["mask"], bare.truth.flat.extras["visible"]
    with pytest.raises(SettingError, match=way_out) as refusal:
        resolved(bare, settings)
    assert refusal.value.key == key


def test_ssd300_has_torchvisions_8732_priors():
    scales = [0.07, 0.15, 0.33, 0.51, 0.69, 0.87, 1.05]
    theirs = DefaultBoxGenerator([[2], [2, 3], [2, 3], [2, 3], [2], [2]], scales=scales, clip=False)._wh_pairs
    ours = [stock_shapes("ssd", stride, (300, 300)) for stride in SSD_STRIDES]
    for shapes, pairs in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(sorted(shapes.tolist()), sorted((300 * pairs).tolist()), rtol=1e-5)
    assert sum(len(shapes) * side**2 for shapes, side in zip(ours, (38, 19, 10, 5, 3, 1), strict=True)) == 8732


def test_retinanets_stock_anchors_are_torchvisions():
    theirs = AnchorGenerator([[64 * 2 ** (third / 3) for third in range(3)]], [(0.5, 1, 2)]).cell_anchors[0]
    np.testing.assert_allclose(stock_shapes("retinanet", 16, (64, 64)), 2 * theirs[:, 2:], atol=1)  # theirs are rounded


@pytest.mark.parametrize("arch", ARCHS)
def test_named_sets_change_the_anchors_as_they_say(data, arch):
    stock, upright, smaller = (
        np.concatenate(resolved(data, {"model.arch": arch, "model.anchors": name}).model.anchors)
        for name in ("stock", "no_horizontal", "smaller")
    )
    assert (upright[:, 0] <= upright[:, 1]).all() and not np.array_equal(upright, stock)
    np.testing.assert_allclose(smaller, 0.6 * stock, atol=0.1)


def test_fitting_recovers_planted_sizes():
    planted, rng = np.array([[10, 12], [14, 45], [60, 30]]), np.random.default_rng(0)
    sizes = planted[rng.choice(3, 900, p=[0.8, 0.1, 0.1])] * rng.uniform(0.9, 1.1, (900, 2))
    np.testing.assert_allclose(fit_shapes(sizes, 3), planted, rtol=0.03)


def test_the_matchable_share_is_what_the_real_grid_gives():
    boxes, shares = random_boxes(300), []
    for count in (1, 4, 9):
        shapes = {stride: stock_shapes("retinanet", stride, (128, 128))[:count] for stride in (8, 16)}
        expected = (box_iou(boxes, grid_over(128, shapes).boxes).amax(1) >= 0.5).float().mean()
        shares.append(coverage(boxes.numpy(), tuple(shapes.values()), list(shapes), 0.5)["matchable_share"])
        assert shares[-1] == pytest.approx(expected.item())
    assert shares[0] < shares[1] < shares[2]


def test_fitted_anchors_match_more_boxes_than_stock_ones(data):
    stock, fitted = (
        DenseTrainer().facts(resolved(data, {"model.anchors": name}), data)["matchable_share"]
        for name in ("stock", "fitted")
    )
    assert fitted > stock


@pytest.mark.parametrize("settings", [{}, {"model.backbone": "resnet18", "model.arch": "retinanet"}], ids=str)
def test_the_cost_is_within_a_factor_of_two_of_a_count(data, settings):
    from torch.utils.flop_counter import FlopCounterMode

    recipe = resolved(data, settings)
    model, cost = Network(recipe, 1, heads=False), DenseTrainer().cost(recipe, data)
    with FlopCounterMode(display=False) as counter:
        sum(output.sum() for output in model(torch.zeros(1, 64, 96, 3))).backward()
    assert 0.5 < cost.operations / (counter.get_total_flops() * len(data) * recipe.train.epochs) < 2
    assert 0.5 < cost.weight_bytes / sum(4 * each.numel() for each in model.parameters()) < 2


def test_the_manual_has_every_key():
    manual = (Path(__file__).parents[2] / "docs" / "dense.md").read_text()
    recipe = DenseTrainer.recipe().model_dump()
    assert not [key for part in TRAINING_SECTIONS for key in recipe[part] if f"`{part}.{key}`" not in manual]
