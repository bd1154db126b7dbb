"""The pictures of an image file, a folder or a video."""

from collections.abc import Iterator
from pathlib import Path

import cv2

from ..boxes.detections import Array
from ..data.dataset import Image
from ..data.groups import natural
from ..data.pixels import IMAGE_SUFFIXES, read_image
from ..errors import InputError


def read_pictures(source: Path, problems: list[str]) -> Iterator[tuple[Image, Array]]:
    """Each with its RGB pixels. What cannot be read, in a folder or at a video's end, is added to `problems`."""
    if source.is_dir():
        return _folder(source, problems)
    if not source.exists():
        raise InputError(f"{source}: no such file or folder.")
    if source.suffix.lower() in IMAGE_SUFFIXES:
        return iter([_picture(source.name, source, read_image(source))])
    return _video(source, problems)


def _picture(name: str, path: Path, pixels: Array, frame: int | None = None, fps: float = 0.0) -> tuple[Image, Array]:
    return Image(name, str(path.resolve()), pixels.shape[1], pixels.shape[0], id=frame, fps=fps), pixels


def _folder(folder: Path, problems: list[str]) -> Iterator[tuple[Image, Array]]:
    files = [path.relative_to(folder) for path in sorted(folder.rglob("*")) if path.suffix.lower() in IMAGE_SUFFIXES]
    files.sort(key=lambda file: (file.parent, natural(file.name)))  # as frames: by folder, and 9.jpg before 10.jpg
    shown = [file for file in files if not any(part.startswith(".") for part in file.parts)]
    if not shown:
        raise InputError(f"{folder}: holds no image ({', '.join(sorted(IMAGE_SUFFIXES))}).")
    for file in shown:
        try:
            yield _picture(file.as_posix(), folder / file, read_image(folder / file))
        except InputError as error:
            problems.append(str(error))


def _video(path: Path, problems: list[str]) -> Iterator[tuple[Image, Array]]:
    capture = cv2.VideoCapture(str(path.resolve()))
    expected, frame = int(capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0
    fps = max(0.0, capture.get(cv2.CAP_PROP_FPS))
    try:
        while (read := capture.read())[0]:
            frame += 1
            yield _picture(f"{frame:06d}.jpg", path, cv2.cvtColor(read[1], cv2.COLOR_BGR2RGB), frame, fps)
    finally:
        capture.release()
    if not frame:
        raise InputError(f"{path}: neither an image nor a video that can be read.")
    if frame < expected:
        problems.append(f"{path}: ended after {frame} of its {expected} frames. Is it cut short?")
