"""Group Pose's recipe. See docs/group_pose.md."""

from typing import Annotated, Literal

from pydantic import Field

from ablate.recipe import Loss, Plugin, Positive, Suppress

from ..dense.recipe import PyramidModel
from ..settings import LoopRecipe, NonNegative

Attention = Literal["grouped", "full", "none"]


class PoseModel(PyramidModel):
    neck: Literal["fpn", "hrfpn", "balanced_fpn"] | Plugin = "fpn"
    """What turns the backbone's maps into levels."""
    within: Attention = "grouped"
    """The first self-attention of a decoder layer: among one person's queries, among all queries, or none."""
    across: Attention = "grouped"
    """The second: among all people's queries of one kind, such as left wrists; among all queries; or none."""
    people: Annotated[int, Field(ge=1, le=2048)] | None = None
    """Candidates per canvas, and so the most people that it can yield. Sized from the densest image."""
    keypoints: Literal[14, 17] | None = None
    """Per person. Taken from the data."""
    encoder_layers: Annotated[int, Field(ge=0, le=12)] = 0
    """Layers of deformable attention among the levels' cells, after the neck."""
    decoder_layers: Annotated[int, Field(ge=1, le=12)] = 2
    """Each refines the poses of the one before."""
    attention_heads: Literal[1, 2, 4, 8] = 4
    """Of every attention."""


class PoseLoss(Loss):
    class_weight: Positive = 4.0
    """Of the focal loss. Matching uses the same weights as the loss."""
    l1_weight: NonNegative = 10.0
    """Of the keypoints' mean L1 distance, in sides of their person."""
    oks_weight: NonNegative = 4.0
    """Of 1 - OKS."""
    box_weight: Positive = 4.0
    """Of the box's GIoU loss."""


class PoseSuppress(Suppress):
    method: Literal["none", "nms"] = "none"
    """`nms` is chosen for you where tiles, scales or a flip show one person several times."""


class PoseRecipe(LoopRecipe):
    model: PoseModel = PoseModel()
    loss: PoseLoss = PoseLoss()
    suppress: PoseSuppress = PoseSuppress()
