"""Labelled images, held in columns so that millions of boxes stay cheap."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from ..boxes.detections import Array, DetectionSet
from ..errors import InputError

ALL_CLASSES = -1  # the label of an ignore region that holds for every class

BoxKind = Literal["full", "visible"]


@dataclass(frozen=True, slots=True)
class Category:
    """A class as the user knows it. Inside ablate, a label is an index into `Dataset.classes`."""

    id: int
    name: str


@dataclass(frozen=True, slots=True)
class Image:
    name: str  # unique in its data set, with forward slashes; what outputs call the image
    path: str  # absolute
    width: int  # as decoded, after any EXIF rotation; 0 where neither the file nor the labels tell
    height: int
    digest: str = ""  # of the file's bytes; empty where the file is missing
    id: int | str | None = None  # the user's own, where the format has one
    split: str = ""  # train, val or test; empty until assigned
    group: str = ""  # images of one group are not independent: a clip, or near-duplicates
    camera: str = ""
    dropped_boxes: int = 0  # rows of its labels that were left out; `Dataset.problems` says why
    clip: str = ""  # the video or sequence that the labels put it in
    frame: int = 0  # its place there, from 1
    fps: float = 0.0  # 0 where nothing states it
    bystanders: tuple[tuple[float, ...], ...] = ()  # track and xyxy of MOT's rows that are not scored, nor distractors

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height


@dataclass(frozen=True, slots=True)
class Problem:
    """Something wrong in the user's files, and what was done about it."""

    kind: str
    file: str
    message: str
    line: int | None = None


@dataclass(frozen=True, eq=False)
class Dataset:
    """`truth` always has the extras `ignore` [N] bool and `area` [N] float64 (the label's own, else the box's).

    Where the source has them, it also has `visible` [N, 4] xyxy (`boxes` are then the full boxes), `keypoints`
    [N, K, 3] (x, y, visibility 0-2), `mask` [N] object (the `counts` bytes of a COCO RLE at the image's size; empty
    bytes for none) and `track` [N] int. Boxes may reach past the image's edge.
    """

    format: str
    classes: tuple[Category, ...]
    images: tuple[Image, ...]
    truth: DetectionSet
    labelled: Array  # [images, classes] bool; where False, the class gives no loss and no score
    heads: DetectionSet | None = None  # head boxes, for co-training, with the extra `ignore`
    heads_labelled: Array | None = None  # [images] bool, given with `heads`
    problems: tuple[Problem, ...] = ()

    def __len__(self) -> int:
        return len(self.images)

    def take(self, indices: Array) -> Self:
        return replace(
            self,
            images=tuple(self.images[index] for index in indices),
            truth=self.truth.take(indices),
            labelled=self.labelled[indices],
            heads=None if self.heads is None else self.heads.take(indices),
            heads_labelled=None if self.heads_labelled is None else self.heads_labelled[indices],
        )

    def split(self, name: str) -> Self:
        return self.take(np.flatnonzero([image.split == name for image in self.images]))

    def with_boxes(self, kind: BoxKind) -> Self:
        """The same data with that kind of box as the truth."""
        if kind == "full":
            return self
        flat = self.truth.flat
        if "visible" not in flat.extras:
            raise InputError("The data has no visible boxes. Use data that has them, such as CrowdHuman, or `full`.")
        visible = flat.but(boxes=flat.extras["visible"])
        visible.extras["area"] = np.prod(visible.boxes[:, 2:] - visible.boxes[:, :2], axis=1, dtype=np.float64)
        return replace(self, truth=replace(self.truth, flat=visible))

    @property
    def objects(self) -> DetectionSet:
        """The truth without its ignore regions."""
        return self.truth.where(~self.truth.flat.extras["ignore"])

    @property
    def sizes(self) -> Array:
        """[images, 2] width and height."""
        return np.array([image.size for image in self.images], np.int64).reshape(-1, 2)

    @property
    def group_ids(self) -> Array:
        """[images] each image's group, numbered from 0. An image with no group stands alone."""
        return np.unique([image.group or f"\t{image.name}" for image in self.images], return_inverse=True)[1]
