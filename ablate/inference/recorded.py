"""Detections that a training wrote for the images to be scored, in place of a model that could be run again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NoReturn, Self

import numpy as np

from ..boxes.detections import Array, DetectionSet
from ..data.dataset import Image
from ..errors import InputError
from ..recipe import Predict
from .views import is_plain


@dataclass(frozen=True)
class Recorded:
    """What `Trainer.load` returns for a trainer without `Abilities.new_images`. Images are known by their content."""

    digests: Sequence[str]
    detections: DetectionSet  # in each image's own pixels

    def to_arrays(self) -> dict[str, Array]:
        return self.detections.to_arrays() | {"digests": np.frombuffer(" ".join(self.digests).encode(), np.uint8)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        return cls(arrays["digests"].tobytes().decode().split(" "), DetectionSet.from_arrays(arrays))

    def of(self, images: Sequence[Image], settings: Predict) -> DetectionSet:
        places = {digest: place for place, digest in enumerate(self.digests)}
        if not is_plain(settings) or any(image.digest not in places for image in images):
            self()
        found = self.detections.take(np.array([places[image.digest] for image in images], np.int64))
        return found.where(found.flat.scores >= settings.min_score)

    def __call__(self, *_: object) -> NoReturn:
        raise InputError(
            "This training left only its detections on the study's val and test images, and cannot be run on others. "
            "Write a trainer that loads your model: see docs/trainers.md."
        )
