"""Frames that nobody has labelled: images, videos, and folders of both."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2

from ..errors import InputError
from .frames import VIDEO_SUFFIXES
from .load import locate
from .pixels import IMAGE_SUFFIXES
from .readers.tree import suffix_of, walk

MODEL_LABELLED = "model-labelled"  # the camera of such frames in a study, and their folder in the results
JPEG_QUALITY = 95


def frame_files(places: Sequence[str | Path]) -> list[Path]:
    """The images and videos at these places."""
    files = []
    for place in places:
        found = locate(Path(place))
        inside = [found / name for name in sorted(walk(found))] if found.is_dir() else [found]
        if not (own := [file for file in inside if suffix_of(file.name) in (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES)]):
            raise InputError(f"{place}: holds no image and no video. Give frames from the cameras.")
        files += own
    return files


def encoded_frames(file: Path, every_seconds: float) -> Iterator[tuple[str, bytes]]:
    """Each as a suffix and the content of an image file. A video gives one frame in `every_seconds`."""
    if (suffix := suffix_of(file.name)) in IMAGE_SUFFIXES:
        yield suffix, file.read_bytes()
        return
    capture = cv2.VideoCapture(str(file))
    try:
        step, number = max(1, round(every_seconds * capture.get(cv2.CAP_PROP_FPS))), 0
        while capture.grab():
            if number % step == 0:
                _, encoded = cv2.imencode(".jpg", capture.retrieve()[1], [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
                yield ".jpg", encoded.tobytes()
            number += 1
    finally:
        capture.release()
