"""The dense detector's recipe. See docs/dense.md."""

from typing import Annotated, Any, Literal

from pydantic import Field

from ablate.recipe import Count, Fraction, Loss, Model, Plugin, Positive

from ..settings import LoopRecipe, NonNegative

Arch = Literal["compact", "ssd", "retinanet", "atss", "guided", "reppoints", "yolo"]
Shapes = Annotated[tuple[tuple[Positive, Positive], ...], Field(min_length=1)]  # width, height in canvas pixels
OWN_ANCHORS = ("guided", "reppoints")  # these heads predict an anchor for each cell
AnchorSet = Literal["fitted", "stock", "no_horizontal", "smaller"]


class PyramidModel(Model):
    """The backbone and the neck, which the two-stage detector has too."""

    backbone: str = "resnet18"
    """A timm model, `tiny` for a small network trained from scratch, or your own as `module:Class`."""
    pretrained: bool | None = None
    """Start from ImageNet weights. True for a timm model."""
    backbone_stride: Literal[8, 16, 32] | None = None
    """The backbone is cut after its stage of this stride. Chosen from the objects' size."""
    frozen_stride: Literal[0, 2, 4, 8, 16, 32] | None = None
    """The backbone's layers up to this stride are not trained. 4 when pretrained, otherwise 0."""
    last_stride: Literal[1, 2] = 2
    """1 removes the stride of the backbone's last stage, and dilates that stage instead."""
    dilated_stages: Literal[1, 2] | None = None
    """How many of the last stages lose their stride, when `last_stride` is 1. One by default."""
    norm: Literal["bn", "sync", "frozen", "group"] = "bn"
    """What becomes of BatchNorm: statistics per worker, shared by the workers, frozen, or GroupNorm."""
    neck: Literal["fpn", "hrfpn", "balanced_fpn", "ssd"] | Plugin | None = None
    """What turns the backbone's maps into levels. `ssd` only adds extra layers."""
    strides: Annotated[tuple[Literal[4, 8, 16, 32, 64, 128, 256], ...], Field(min_length=1)] | None = None
    """The levels, by their stride before any is removed. Chosen from the objects' size."""
    channels: Annotated[int, Field(ge=8, le=1024, multiple_of=8)] | None = None
    """The width of the neck and the head. Chosen from the size of the data set."""


class DenseModel(PyramidModel):
    arch: Arch = "compact"
    """A preset for the neck, head, assigner and losses. Keys that you set override it."""
    head_convs: Annotated[int, Field(ge=0, le=8)] | None = None
    """Convolutions in each tower of the head. With 0, each level has predictors of its own, as in SSD."""
    head_norm: Literal["bn", "group", "none"] | None = None
    """The norm after each convolution of a tower."""
    shared_tower: bool | None = None
    """One tower for classes and boxes, in place of one each."""
    level_scales: bool | None = None
    """Multiply the box outputs by a learnt number per level."""
    quality: Literal["none", "centerness", "soft_iou"] | None = None
    """An extra output per box. The score is the geometric mean of it and the class probability."""
    anchors: AnchorSet | Shapes | tuple[Shapes, ...] = "fitted"
    """A named set, a list of [width, height] in canvas pixels, or one such list per level."""
    anchor_scale: Positive | None = None
    """Multiplies the sides of every anchor."""
    box_weights: tuple[Positive, Positive] | None = None
    """What the offsets of a box's centre and of its log size are multiplied by, to give the network's outputs."""
    heads: Literal["none", "labels", "keypoints"] = "none"
    """Co-train a branch that detects people's heads, from head boxes or from keypoints."""
    export_heads: bool | None = None
    """Keep that branch in the exported model."""
    masks: bool = False
    """Co-train RetinaMask's mask branch. It is dropped after training."""


class DenseLoss(Loss):
    assigner: Literal["center", "iou", "atss", "ratio"] | Plugin | None = None
    """Which anchors learn which object."""
    positive_iou: Annotated[float, Field(gt=0, le=1)] | None = None
    """For the `iou` assigner: an anchor that overlaps an object this much learns it."""
    negative_iou: Fraction | None = None
    """For the `iou` assigner: an anchor that overlaps every object less is background."""
    classes: Literal["quality_focal", "focal", "cross_entropy"] | Plugin | None = None
    """`quality_focal` trains scores towards the box's IoU. `cross_entropy` mines hard negatives."""
    task_aligned: bool | None = None
    """Among an object's anchors, favour those that already score and fit it best."""
    alpha: Fraction | None = None
    """The weight of positives in `focal`: 0.25."""
    gamma: NonNegative | None = None
    """How strongly the focal losses discount easy anchors: 2."""
    negatives: Count | None = None
    """Hard negatives per positive in `cross_entropy`: 3."""
    box: Literal["diou", "giou", "ciou", "smooth_l1", "l1", "corners"] | Plugin | None = None
    """The loss on the boxes of positive anchors."""
    box_weight: Positive | None = None
    """The weight of that loss: 1 for `l1`, `smooth_l1` and `corners`, and under `yolo`; otherwise 2."""
    repulsion: bool = False
    """Add Repulsion Loss, which pushes a box away from its neighbours' objects and boxes."""
    heads_weight: NonNegative | None = None
    """The weight of the head branch's loss: 0.5."""


class DenseRecipe(LoopRecipe):
    model: DenseModel = DenseModel()
    loss: DenseLoss = DenseLoss()


# None marks a key that the architecture has no use for.
_MODEL_KEYS = ("neck", "head_convs", "head_norm", "shared_tower", "level_scales", "quality", "box_weights")
_MODELS = {
    "compact": ("fpn", 2, "bn", True, False, "none", (4.0, 4.0)),
    "ssd": ("ssd", 0, "group", False, False, "none", (10.0, 5.0)),
    "retinanet": ("fpn", 2, "group", False, False, "none", (1.0, 1.0)),
    "atss": ("fpn", 2, "group", False, True, "centerness", (10.0, 5.0)),
    "guided": ("fpn", 2, "group", False, False, "none", (1.0, 1.0)),
    "reppoints": ("fpn", 2, "group", False, False, "none", None),
    "yolo": ("fpn", 2, "bn", True, False, None, None),
}
MODEL_PRESETS: dict[str, dict[str, Any]] = {
    arch: dict(zip(_MODEL_KEYS, row, strict=True)) for arch, row in _MODELS.items()
}
LOSS_PRESETS: dict[str, dict[str, Any]] = {
    "compact": {"assigner": "center", "classes": "quality_focal", "box": "diou", "task_aligned": True},
    "ssd": {"assigner": "iou", "classes": "cross_entropy", "box": "smooth_l1", "task_aligned": False},
    "retinanet": {"assigner": "iou", "classes": "focal", "box": "l1", "task_aligned": False},
    "atss": {"assigner": "atss", "classes": "focal", "box": "giou", "task_aligned": False},
    "guided": {"assigner": "iou", "classes": "focal", "box": "l1", "task_aligned": False},
    "reppoints": {"assigner": "iou", "classes": "focal", "box": "corners", "task_aligned": False},
    "yolo": {"assigner": "ratio", "classes": None, "box": "ciou", "task_aligned": None},
}
