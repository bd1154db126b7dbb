"""A file of detections, served frame by frame."""

import re
from pathlib import Path, PurePosixPath

import numpy as np

from ..boxes.detections import Detections
from ..data.cleaning import repeated_rows
from ..data.detection_readers import DetectionFile, read_detections
from ..data.limits import MAX_FRAMES
from ..data.readers.labels import counted
from ..errors import InputError
from .sources import Folder, Source
from .tracker import Frame


class Recorded:
    def __init__(self, path: Path, source: Source) -> None:
        self.file = file = read_detections(path)
        numbers = _frame_numbers(file, source)
        if len(set(numbers)) < len(numbers) or not all(1 <= number <= MAX_FRAMES for number in numbers):
            raise InputError(
                f"{path}: its images are not the frames of one clip. Give MOT text for one sequence, or name each "
                "image by its frame's number."
            )
        self._places, self.last = {number: at for at, number in enumerate(numbers)}, max(numbers, default=0)
        repeated = repeated_rows(file.detections.flat, file.detections.image_of_row)
        self.boxes = file.detections.where(~repeated)  # a copy would be a second track
        self.notes = [f"{path}: left out {counted(int(repeated.sum()), 'exact duplicate')}."] * bool(repeated.any())
        if not source.has_pixels:
            source.length = source.length or self.last
            source.size = source.size if all(source.size) or not file.images else file.images[0].size
            if file.relative and not all(source.size):
                raise InputError(f"{path}: its boxes are shares of the frame. Give the video or the frames too.")

    def at(self, frame: Frame) -> Detections:
        if (place := self._places.get(frame.number)) is None:
            return Detections.empty()
        found, size = self.boxes[place], (1, 1) if self.file.relative else self.file.images[place].size
        if size == frame.size or not all((*size, *frame.size)):
            return found
        return found.but(boxes=found.boxes * np.tile(np.divide(frame.size, size), 2))


def _frame_numbers(file: DetectionFile, source: Source) -> list[int]:
    """By the names of a folder's frames, or else by the number that ends each name. Some tools count from 0."""
    stems = [PurePosixPath(image.name).stem for image in file.images]
    if isinstance(source, Folder) and file.images_by == "name":
        known = {Path(name).stem: number for number, name in enumerate(source.files, 1)}
        if known.keys() >= set(stems):
            return [known[stem] for stem in stems]
    numbers = [int(digits[1]) if (digits := re.search(r"(\d{1,12})\D*$", stem)) else -1 for stem in stems]
    return [number + 1 for number in numbers] if 0 in numbers else numbers
