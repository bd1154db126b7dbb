"""Decoding images. Everything that reads pixels comes through here, so that all agree on rotation and colour."""

from pathlib import Path

import cv2
import numpy as np

from ..boxes.detections import Array
from ..errors import InputError
from .frames import frame_file, video_and_frame
from .remote import local_paths

IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff"})


def read_image(path: str | Path) -> Array:
    """[H, W, 3] uint8 RGB, turned as the camera's EXIF tag says. `clip.mp4#12` is a video's twelfth frame."""
    [path] = local_paths([str(path)])
    try:
        frame = video_and_frame(path)
        encoded = np.fromfile(frame_file(*frame) if frame else path, np.uint8)
    except OSError as error:
        raise InputError(f"{path}: cannot read the image: {error.strerror}.") from error
    return decode_image(encoded, path)


def decode_image(content: bytes | Array, place: object) -> Array:
    """As `read_image`, from a file's bytes."""
    encoded = np.frombuffer(content, np.uint8)
    pixels = cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB) if encoded.size else None
    if pixels is None:
        raise InputError(f"{place}: not an image, or a damaged one. Replace or remove it.")
    return pixels
