"""The one type for boxes: of one image (`Detections`), and of many (`DetectionSet`)."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import InputError

Array = NDArray[Any]


class Detections:
    """Parallel arrays: `boxes` [N, 4] float32 xyxy in pixels, `scores` [N] float32, `labels` [N] int32.

    `extras` holds optional arrays with one row per box. Scores default to 1 and labels to 0.
    """

    __slots__ = ("boxes", "extras", "labels", "scores")

    def __init__(
        self,
        boxes: ArrayLike,
        scores: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        extras: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        corners = np.ascontiguousarray(boxes, np.float32)
        self.boxes: Array = corners.reshape(0, 4) if corners.size == 0 else corners
        if self.boxes.ndim != 2 or self.boxes.shape[1] != 4:
            raise InputError(f"Boxes must have the shape [N, 4] (x1, y1, x2, y2), not {list(corners.shape)}.")
        count = len(self.boxes)
        self.scores: Array = np.ones(count, np.float32) if scores is None else np.ascontiguousarray(scores, np.float32)
        self.labels: Array = np.zeros(count, np.int32) if labels is None else np.ascontiguousarray(labels, np.int32)
        self.extras: dict[str, Array] = {name: np.asarray(rows) for name, rows in (extras or {}).items()}
        shapes = {"scores": self.scores.shape, "labels": self.labels.shape}
        for name, shape in (shapes | {name: rows.shape[:1] for name, rows in self.extras.items()}).items():
            if shape != (count,):
                raise InputError(f"There are {count} boxes, but {name} has the shape {list(shape)}. Give one per box.")

    @classmethod
    def empty(cls) -> Self:
        return cls(np.empty((0, 4)))

    @classmethod
    def concatenate(cls, parts: Sequence["Detections"]) -> Self:
        """Keeps the extras that every non-empty part has."""
        parts = [part for part in parts if len(part)] or parts[:1]
        if not parts:
            return cls.empty()
        shared = [name for name in parts[0].extras if all(name in part.extras for part in parts)]
        return cls(
            np.concatenate([part.boxes for part in parts]),
            np.concatenate([part.scores for part in parts]),
            np.concatenate([part.labels for part in parts]),
            {name: np.concatenate([part.extras[name] for part in parts]) for name in shared},
        )

    def but(
        self, *, boxes: ArrayLike | None = None, scores: ArrayLike | None = None, labels: ArrayLike | None = None
    ) -> Self:
        """A copy with some arrays replaced."""
        return type(self)(
            self.boxes if boxes is None else boxes,
            self.scores if scores is None else scores,
            self.labels if labels is None else labels,
            self.extras,
        )

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, rows: slice | Array) -> Self:
        """Selects by slice, mask or index array."""
        extras = {name: values[rows] for name, values in self.extras.items()}
        return type(self)(self.boxes[rows], self.scores[rows], self.labels[rows], extras)

    def __repr__(self) -> str:
        return f"Detections({len(self)} boxes)"


@dataclass(frozen=True, eq=False)
class DetectionSet:
    """The boxes of many images, end to end: image i owns the rows `offsets[i]:offsets[i + 1]` of `flat`."""

    flat: Detections
    offsets: Array  # [images + 1] int64

    @classmethod
    def stack(cls, images: Sequence[Detections]) -> Self:
        return cls.from_counts(Detections.concatenate(images), [len(image) for image in images])

    @classmethod
    def from_counts(cls, flat: Detections, counts: ArrayLike) -> Self:
        return cls(flat, np.concatenate([[0], np.cumsum(counts)]).astype(np.int64))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        extras = {name.removeprefix("extras."): rows for name, rows in arrays.items() if name.startswith("extras.")}
        return cls(Detections(arrays["boxes"], arrays["scores"], arrays["labels"], extras), arrays["offsets"])

    def to_arrays(self) -> dict[str, Array]:
        flat = self.flat
        extras = {f"extras.{name}": rows for name, rows in flat.extras.items()}
        return {"boxes": flat.boxes, "scores": flat.scores, "labels": flat.labels, "offsets": self.offsets, **extras}

    @property
    def counts(self) -> Array:
        """[images] boxes in each image."""
        return np.diff(self.offsets)

    @property
    def image_of_row(self) -> Array:
        """[boxes] the image that owns each row."""
        return np.repeat(np.arange(len(self)), self.counts)

    def take(self, images: Array) -> Self:
        """The images at these indices, in that order."""
        counts = self.counts[images]
        shift = np.repeat(self.offsets[images] - (np.cumsum(counts) - counts), counts)
        return self.from_counts(self.flat[np.arange(counts.sum()) + shift], counts)

    def where(self, keep: Array) -> Self:
        """All images, with only the rows that the mask `keep` [boxes] marks."""
        return self.from_counts(self.flat[keep], np.bincount(self.image_of_row[keep], minlength=len(self)))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, image: int) -> Detections:
        return self.flat[self.offsets[image] : self.offsets[image + 1]]

    def __iter__(self) -> Iterator[Detections]:
        return (self[image] for image in range(len(self)))
