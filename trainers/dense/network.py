"""The dense network, from canvases to decoded candidates. Assignment and loss lie outside it."""

from torch import Tensor

from ablate.protocol import Weights

from .guided import GuidedHead
from .head import Head
from .pyramid import Pyramid, restored
from .recipe import MODEL_PRESETS, DenseModel, DenseRecipe
from .reppoints import RepPointsHead
from .yolo import YoloHead

HEADS: dict[str, type[Head]] = {"guided": GuidedHead, "reppoints": RepPointsHead, "yolo": YoloHead}
HEAD_ANCHOR_STRIDES = 2  # the side of the head branch's square anchors


class Network(Pyramid):
    """With `heads`, a second branch on the finest levels detects people's heads."""

    def __init__(self, recipe: DenseRecipe, classes: int, heads: bool) -> None:
        model = recipe.model
        super().__init__(model)
        softmax = recipe.loss.classes == "cross_entropy"
        self.head = HEADS.get(model.arch, Head)(model, self.widths, self.strides, classes, softmax)
        self.head_branch = _head_branch(model, self.widths, self.strides) if heads else None
        self.settle_norms(model)

    def forward(self, canvases: Tensor) -> tuple[Tensor, ...]:
        """[B, H, W, 3] uint8 to boxes [B, A, 4] and scores [B, A, classes]; then the same for any head branch."""
        levels = self.levels(canvases)
        if self.head_branch is None:
            return self.head.candidates(levels)
        return *self.head.candidates(levels), *self.head_branch.candidates(levels[: len(self.head_branch.strides)])


def restored_network(recipe: DenseRecipe, classes: int, weights: Weights) -> Network:
    return restored(lambda: Network(recipe, classes, heads=bool(recipe.model.export_heads)), weights)


def _head_branch(model: DenseModel, widths: list[int], strides: list[int]) -> Head:
    """The compact head, whatever the architecture, so that this factor means the same in every study."""
    assert model.strides is not None
    anchors = tuple(((float(HEAD_ANCHOR_STRIDES * stride),) * 2,) for stride in model.strides[:2])
    branch = model.but(**MODEL_PRESETS["compact"]).but(anchors=anchors, head_convs=min(model.head_convs or 0, 1))
    return Head(branch, widths[:2], strides[:2], classes=1, softmax=False)
