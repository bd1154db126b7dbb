import numpy as np
import pytest
import torch
from ablate_trainers.dense.necks import FPN, HRFPN, BalancedFPN
from ablate_trainers.dense.network import Network
from ablate_trainers.dense.norms import FrozenNorm, GroupNorm, SyncNorm
from ablate_trainers.dense.objective import Objective
from ablate_trainers.dense.trainer import DenseTrainer
from ablate_trainers.dense.training import loader_for
from ablate_trainers.state import weights_of
from torch import nn
from torchvision.ops import FeaturePyramidNetwork
from trainings import resolved

from ablate.errors import SettingError
from ablate.protocol import Handle, Job

FIVE_LEVELS = {"model.strides": [8, 16, 32, 64, 128]}
SCRATCH = {"model.pretrained": False}


def network(data, settings):
    torch.manual_seed(0)
    return Network(resolved(data, settings), classes=1, heads=False).eval()


def canvases(height=64, width=96):
    return torch.randint(0, 256, (2, height, width, 3), dtype=torch.uint8)


def losses_on_a_batch(data, settings):
    recipe = resolved(data, settings)
    torch.manual_seed(0)
    objective = Objective(recipe, 1).train()
    return objective, objective(next(loader_for(Job(recipe=recipe, data=data)).epoch(0, torch.device("cpu"))))


class MyBackbone(nn.Module):
    def __init__(self):
        super().__init__()
        self.fine, self.coarse = nn.Conv2d(3, 8, 8, 8), nn.Conv2d(8, 12, 2, 2)

    def forward(self, images):
        return [fine := self.fine(images), self.coarse(fine)]


class MyNeck(nn.Module):
    def __init__(self, inputs, channels, strides):
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(width, channels, 1) for width in inputs[: len(strides)])

    def forward(self, maps):
        return [conv(each) for conv, each in zip(self.convs, maps, strict=False)]


def first_anchor(grid, boxes, valid):
    matches = torch.full((len(boxes), len(grid.anchors)), -1)
    matches[:, 0] = 0
    return matches


def constant_box_loss(predicted, truth):
    return 0 * predicted.sum(1) + 3


def count_targets(logits, targets):
    return 0 * logits + 5 * targets


@pytest.mark.parametrize("arch", ["compact", "retinanet"])
def test_a_fresh_model_scores_about_a_hundredth_everywhere(data, arch):
    _, scores = network(data, {"model.arch": arch})(canvases())
    assert scores.min() > 0.003 and scores.max() < 0.03


def test_anchors_sit_at_cell_centres_on_a_canvas_that_the_stride_does_not_divide(data):
    model = network(data, {"model.strides": [8, 16], "model.anchors": [[30, 40], [10, 20]]})
    for layer in model.head.box_outputs:
        nn.init.zeros_(layer.weight)
    boxes, _ = model(canvases(40, 50))
    fine = [[x - 5, y - 10, x + 5, y + 10] for y in range(4, 48, 8) for x in range(4, 64, 8)]
    coarse = [[x - 15, y - 20, x + 15, y + 20] for y in range(8, 48, 16) for x in range(8, 64, 16)]
    assert boxes[1].tolist() == fine + coarse


def test_fpn_equals_torchvisions():
    ours, theirs = FPN([4, 6, 8], 8, [8, 16, 32]), FeaturePyramidNetwork([4, 6, 8], 8)
    theirs.load_state_dict(dict(zip(theirs.state_dict(), ours.state_dict().values(), strict=True)))
    maps = [torch.randn(1, width, side, side) for width, side in ((4, 16), (6, 8), (8, 4))]
    torch.testing.assert_close(ours(maps), list(theirs(dict(zip("abc", maps, strict=True))).values()))


@pytest.mark.parametrize("neck", [HRFPN, BalancedFPN])
def test_other_necks_have_an_fpns_shapes_and_carry_fine_detail_to_every_level(neck):
    maps = [torch.randn(1, width, 3 * side, 5 * side, requires_grad=True) for width, side in ((4, 4), (6, 2), (8, 1))]
    arguments = [4, 6, 8], 8, [8, 16, 32, 64, 128]
    levels, plain = neck(*arguments)(maps), FPN(*arguments)(maps)
    assert [level.shape for level in levels] == [level.shape for level in plain]
    assert torch.autograd.grad(levels[-1].sum(), maps[0])[0].any()
    assert torch.autograd.grad(plain[-1].sum(), maps[0], allow_unused=True)[0] is None


def test_ssd_on_vgg_has_the_published_widths_and_an_l2_normalised_first_map(data):
    settings = {"model.arch": "ssd", "model.backbone": "vgg11", "model.strides": [8, 16, 32, 64, 128, 256]}
    model = network(data, settings | SCRATCH | {"model.anchors": "stock"})
    assert model.widths == [512, 1024, 512, 256, 256, 256]
    assert model.head.counts == [4, 6, 6, 6, 4, 4]
    first = model.neck([torch.rand(1, 512, 4, 4), torch.rand(1, 512, 2, 2)])[0]
    torch.testing.assert_close(first.norm(dim=1), torch.full((1, 4, 4), 20.0))


def test_textbook_retinanet_has_torchvisions_head(data):
    from torchvision.models.detection.retinanet import RetinaNetHead

    textbook = {"model.arch": "retinanet", "model.channels": 256, "model.head_convs": 4, "model.head_norm": "none"}
    ours, theirs = network(data, textbook | FIVE_LEVELS).head, RetinaNetHead(256, 9, 1)
    for part, tower, outputs in (
        (theirs.classification_head, ours.class_tower, ours.class_outputs),
        (theirs.regression_head, ours.box_tower, ours.box_outputs),
    ):
        part.load_state_dict(dict(zip(part.state_dict(), [*tower.parameters(), *outputs.parameters()], strict=True)))
    levels = [torch.randn(1, 256, side, side) for side in (4, 2, 1, 1, 1)]
    predicted, expected = ours(levels), theirs(levels)
    torch.testing.assert_close([predicted.logits, predicted.deltas], list(expected.values()))


def test_atss_scales_each_level_and_scores_by_the_geometric_mean(data):
    model, images = network(data, {"model.arch": "atss"}), canvases()
    before = model.head(model.levels(images))
    with torch.no_grad():
        model.head.scales[0] = 2
    after, finest = model.head(model.levels(images)), before.grid.levels[1].start
    torch.testing.assert_close(after.deltas, torch.cat([2 * before.deltas[:, :finest], before.deltas[:, finest:]], 1))
    torch.testing.assert_close(
        model(images)[1][..., 0] ** 2, before.logits[..., 0].sigmoid() * before.quality.sigmoid()
    )


@pytest.mark.parametrize("stages", [1, 2])
@pytest.mark.parametrize("backbone", ["tiny", "resnet18"])
def test_stride_removal_adds_cells_between_the_original_ones(data, backbone, stages):
    settings = SCRATCH | FIVE_LEVELS | {"model.backbone": backbone}
    plain = network(data, settings)
    dilated = network(data, settings | {"model.last_stride": 1, "model.dilated_stages": stages})
    for name, tensor in plain.backbone.state_dict().items():
        dilated.backbone.state_dict()[name].copy_(nn.init.normal_(tensor, 1, 0.1) if "bn2.weight" in name else tensor)
    images, step = canvases(), 2**stages
    torch.testing.assert_close(
        dilated.backbone(images)[-1][..., ::step, ::step], plain.backbone(images)[-1], atol=1e-4, rtol=1e-4
    )
    assert dilated.strides == ([8, 16, 16, 32, 64] if stages == 1 else [8, 8, 8, 16, 32])
    assert [level.shape[2] for level in dilated.levels(images)] == [64 // stride for stride in dilated.strides]
    assert torch.equal(dilated.head.shapes, plain.head.shapes)


@pytest.mark.parametrize(
    "backbone",
    ["mobilenetv3_small_100", "hrnet_w18_small", "convnext_atto", "test_vit", "swin_tiny_patch4_window7_224"],
)
def test_timm_families_give_levels_at_the_declared_strides(data, backbone):
    model = network(data, SCRATCH | {"model.backbone": backbone, "model.strides": [8, 16]})
    assert [level.shape[2:] for level in model.levels(canvases(64, 90))] == [(8, 12), (4, 6)]
    assert model(canvases(40, 80))[0].isfinite().all()  # no multiple of 32


def test_a_backbone_without_a_plain_stride_is_refused(data):
    with pytest.raises(SettingError, match="no plain stride"):
        network(data, SCRATCH | {"model.backbone": "test_vit", "model.last_stride": 1})


def test_norm_swaps_keep_timms_activations(data):
    settings, images = SCRATCH | {"model.backbone": "mobilenetv3_small_100", "train.workers": 2}, canvases()
    plain, synced = network(data, settings), network(data, settings | {"model.norm": "sync"})
    assert any(isinstance(module, SyncNorm) for module in synced.modules())
    assert not any(isinstance(module, nn.BatchNorm2d) for module in synced.modules())
    assert torch.equal(synced.backbone(images)[0], plain.backbone(images)[0])


def test_group_norm_makes_an_image_independent_of_its_batch(data):
    images = canvases()
    grouped, plain = (network(data, {"model.norm": norm}).train() for norm in ("group", "bn"))
    assert any(isinstance(module, GroupNorm) for module in grouped.modules())
    torch.testing.assert_close(grouped(images)[0][:1], grouped(images[:1])[0], atol=1e-3, rtol=0)
    assert not torch.allclose(plain(images)[0][:1], plain(images[:1])[0], atol=1e-3, rtol=0)


def test_a_norm_that_would_change_nothing_is_refused(data):
    with pytest.raises(SettingError, match="no BatchNorm"):
        network(data, {"model.backbone": f"{__name__}:MyBackbone", "model.head_norm": "none", "model.norm": "group"})


@pytest.mark.parametrize("norm", ["bn", "frozen"])
def test_pinned_weights_are_loaded_and_frozen_ones_stay(data, norm):
    import timm

    pinned = weights_of(timm.create_model("resnet10t", features_only=True))

    class Store(Handle):
        def pinned(self, name, fetch):
            return pinned

    recipe = resolved(data, {"model.backbone": "resnet10t", "model.norm": norm, "train.epochs": 1})
    trained = DenseTrainer().train(Job(recipe=recipe, data=data), Store())

    def kept(name):
        return np.array_equal(trained[f"backbone.body.{name}"], pinned[name])

    assert kept("layer1.0.conv1.weight") and kept("layer1.0.bn1.running_mean")
    assert not kept("layer2.0.conv1.weight")
    assert kept("layer2.0.bn1.running_mean") == kept("layer2.0.bn2.weight") == (norm == "frozen")
    assert isinstance(Network(recipe, 1, heads=False).backbone.body.bn1, FrozenNorm)


@pytest.mark.parametrize(("settings", "term"), [({"model.heads": "labels"}, "heads"), ({"model.masks": True}, "masks")])
@pytest.mark.parametrize("arch", ["compact", "ssd"])
def test_an_extra_branch_reaches_the_backbone_and_leaves_the_other_losses(data, arch, settings, term):
    _, baseline = losses_on_a_batch(data, {"model.arch": arch})
    objective, losses = losses_on_a_batch(data, {"model.arch": arch} | settings)
    losses.pop(term).backward()
    assert next(objective.network.backbone.parameters()).grad.any()
    assert losses == baseline


def test_heads_with_no_weight_train_the_baseline(data):
    plain, co_trained = (
        DenseTrainer().train(Job(recipe=resolved(data, settings), data=data), Handle())
        for settings in (
            {"train.optimizer": "sgd"},
            {"train.optimizer": "sgd", "model.heads": "labels", "loss.heads_weight": 0},
        )
    )
    torch.testing.assert_close(co_trained, plain)


def test_extra_branches_are_dropped_after_training(data):
    recipe = resolved(data, {"model.heads": "labels", "model.masks": True, "train.epochs": 1})
    weights = DenseTrainer().train(Job(recipe=recipe, data=data), Handle())
    assert weights.keys() == network(data, {}).state_dict().keys()


def test_a_users_parts_are_the_ones_used(data):
    parts = {
        "model.backbone": "MyBackbone",
        "model.neck": "MyNeck",
        "loss.assigner": "first_anchor",
        "loss.box": "constant_box_loss",
        "loss.classes": "count_targets",
    }
    objective, losses = losses_on_a_batch(data, {key: f"{__name__}:{name}" for key, name in parts.items()})
    assert isinstance(objective.network.backbone.body, MyBackbone) and isinstance(objective.network.neck, MyNeck)
    assert {name: value.item() for name, value in losses.items()} == pytest.approx({"classes": 5, "box": 2 * 3})


class OneMeanBackbone(MyBackbone):
    def __init__(self):
        super().__init__()
        self.pretrained_cfg = {"mean": (0.5,), "std": 0.25}


def test_one_mean_and_deviation_serve_all_three_colours(data):
    backbone, images = network(data, {"model.backbone": f"{__name__}:OneMeanBackbone"}).backbone, canvases()
    torch.testing.assert_close(backbone(images)[0], backbone.body.fine((images.permute(0, 3, 1, 2) / 255 - 0.5) / 0.25))
