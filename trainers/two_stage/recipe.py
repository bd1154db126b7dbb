"""The two-stage detector's recipe. See docs/two_stage.md."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from ablate.recipe import Count, Loss, Plugin, Positive

from ..dense.recipe import PyramidModel
from ..settings import LoopRecipe, LoopTrain


def _listed(value: Any) -> Any:
    return (value,) if type(value) in (int, float) else value


Numbers = Annotated[tuple[Positive, ...], Field(min_length=1, max_length=16), BeforeValidator(_listed)]
Boxes = Annotated[int, Field(ge=4, le=65536)]
Threshold = Annotated[float, Field(gt=0, lt=1)]

STAGES = {"faster_rcnn": 1, "cascade_rcnn": 3}


class TwoStageModel(PyramidModel):
    arch: Literal["faster_rcnn", "cascade_rcnn"] = "faster_rcnn"
    """One RoI head, or three that refine each other's boxes."""
    neck: Literal["fpn", "hrfpn", "balanced_fpn"] | Plugin = "fpn"
    """What turns the backbone's maps into levels."""
    anchor_scales: Numbers | None = None
    """The anchors' sides, in strides of their level: one number, or several. Chosen from the objects' size."""
    anchor_ratios: Numbers | None = None
    """The anchors' heights over their widths. Chosen from the objects' shape."""
    proposals: Boxes | None = None
    """Proposals per canvas at inference, and so the most objects that it can yield. Sized from the densest image."""
    proposal_iou: Threshold = 0.7
    """The threshold of the NMS among proposals."""
    proposals_by_class: bool = False
    """Score proposals per class. Always true where some images leave a class unlabelled."""
    roi_size: Annotated[int, Field(ge=1, le=28)] = 7
    """The side of the grid to which each RoI is pooled."""
    roi_width: Annotated[int, Field(ge=8, le=4096)] | None = None
    """The width of a RoI head's two layers: four times `channels`."""
    roi_norm: bool = True
    """A LayerNorm after each of those layers, with which a short training learns faster. The sources have none."""
    concatenate: bool = False
    """Pool each RoI from the backbone's last three stages, L2-normalised and joined, and not from one level."""


class TwoStageLoss(Loss):
    rpn_samples: Boxes | None = None
    """Anchors that each image trains, at most half of them positive. Sized from the data."""
    proposals: Boxes | None = None
    """Proposals per canvas in training, from which the RoIs are drawn. Sized from the data."""
    roi_samples: Boxes | None = None
    """RoIs that each image trains, at most a quarter of them foreground. Sized from the data."""
    positive_iou: Annotated[float, Field(gt=0, le=0.75)] = 0.5
    """A RoI that overlaps an object this much learns it. Each later stage of a cascade asks for 0.1 more."""


class TwoStageTrain(LoopTrain):
    hard_negatives: bool = False
    """Train in two rounds. The first one's confident mistakes are put among the second one's RoIs."""
    first_round: Count | None = None
    """The epochs before hard negatives are mined: half of `epochs`, and at most all but one."""
    hard_score: Threshold | None = None
    """A mistake is hard from this score on: 0.5."""


class TwoStageRecipe(LoopRecipe):
    model: TwoStageModel = TwoStageModel()
    loss: TwoStageLoss = TwoStageLoss()
    train: TwoStageTrain = TwoStageTrain()
