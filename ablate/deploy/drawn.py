"""The pictures of `ablate predict --draw`: each image with its boxes and poses, in a folder or as a video."""

from collections.abc import Sequence
from pathlib import Path

import cv2

from ..boxes.detections import Array, Detections
from ..data.dataset import Category, Image
from ..data.writing import inside, replacing
from ..errors import InputError
from ..video.drawing import CODECS, AnnotatedVideo, draw_detections

DEFAULT_FPS = 10.0  # for images, and for a video that states no rate


class Drawn:
    """It replaces nothing, as the path could be the user's own pictures."""

    def __init__(self, path: Path) -> None:
        if path.is_file() or (path.is_dir() and any(path.iterdir())):
            raise InputError(f"--draw {path}: something is there already. Give a new name, or an empty folder.")
        if path.suffix and not path.is_dir() and path.suffix.lower() not in CODECS:
            raise InputError(f"--draw {path}: give a folder with no extension, or a video ({', '.join(CODECS)}).")
        self.path = path
        self._video = AnnotatedVideo(path) if path.suffix and not path.is_dir() else None

    def add(self, image: Image, rgb: Array, found: Detections, classes: Sequence[Category]) -> None:
        pixels = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
        draw_detections(pixels, found, [category.name for category in classes])
        if self._video:
            self._video.write_frame(pixels, image.fps or DEFAULT_FPS)
            return
        name = inside(image.name)
        with replacing(self.path / (name if name.lower().endswith(".jpg") else f"{name}.jpg")) as partial:
            partial.write_bytes(cv2.imencode(".jpg", pixels)[1].tobytes())

    def close(self) -> None:
        if self._video:
            self._video.close()
