"""Resolves a Group Pose recipe: defaults from the data, and refusals. No torch."""

from ablate.boxes.skeletons import SKELETONS
from ablate.data.dataset import Dataset
from ablate.errors import SettingError
from ablate.inference.defaults import between_views

from ..dense.pyramid_defaults import check_norm, default_width, filled, with_backbone, with_levels
from ..settings import labelled_images, resolve_loop
from .recipe import PoseRecipe

STRIDES = (8, 16, 32)
PEOPLE_RANGE = (16, 2048)
HEADROOM = 1.5  # new images may be more crowded than any in training
SAME_PERSON_IOU = 0.7  # between two views; true neighbours seldom overlap so much


def resolve(recipe: PoseRecipe, data: Dataset) -> PoseRecipe:
    data = labelled_images(data, recipe.input)
    keypoints = _keypoints(recipe, data)
    recipe = resolve_loop(between_views(recipe, SAME_PERSON_IOU), data)
    model = with_backbone(recipe.model)
    model = with_levels(model, model.strides or STRIDES)
    # A power of two, so that a few new labels seldom move it and with it the keys.
    people = 1 << int(HEADROOM * data.objects.counts.max()).bit_length()
    model = filled(
        model,
        channels=default_width(model, len(data)),
        keypoints=keypoints,
        people=min(max(people, PEOPLE_RANGE[0]), PEOPLE_RANGE[1]),
    )
    check_norm(model, recipe.train.workers, head_has_bn=False)
    if not recipe.loss.l1_weight and not recipe.loss.oks_weight:
        raise SettingError("loss.oks_weight", "with loss.l1_weight 0 too, no keypoint is learnt. Raise either.")
    return recipe.but(model=model)


def _keypoints(recipe: PoseRecipe, data: Dataset) -> int:
    points = data.objects.flat.extras.get("keypoints")
    if points is None or points.shape[1] not in SKELETONS or not points[..., 2].any():
        raise SettingError(
            "trainer",
            "group_pose learns COCO's 17 keypoints or CrowdPose's 14, and the training images have neither. "
            "Use data that has them, or another trainer.",
        )
    if recipe.model.keypoints not in (None, points.shape[1]):
        raise SettingError(
            "model.keypoints",
            f"the model has {recipe.model.keypoints}, and the data {points.shape[1]}. Remove this key, and start only "
            "from a training on the same skeleton.",
        )
    return points.shape[1]
