"""Draws detections, tracks, zones and lines over BGR frames."""

import colorsys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ..boxes.detections import Array, Detections
from ..boxes.skeletons import SKELETONS
from ..errors import InputError

CODECS = {".mp4": "mp4v", ".mov": "mp4v", ".mkv": "mp4v", ".avi": "MJPG"}  # those that OpenCV's wheel can write
WHITE = (255, 255, 255)
GOLDEN = 0.618034  # steps of this share of the colour wheel keep neighbours apart
SURE_KEYPOINT = 0.5  # the least confidence of one that is drawn


class AnnotatedVideo:
    def __init__(self, path: Path) -> None:
        if path.suffix.lower() not in CODECS:
            raise InputError(f"{path}: cannot write a video of that kind. Use {', '.join(CODECS)}.")
        self.path = path
        self._writer: Any = None

    def write(self, pixels: Array, tracks: Detections, fps: float) -> None:
        """Boxes that bridge a gap are thinner."""
        ids, bridged = tracks.extras["track"].tolist(), tracks.extras["bridged"]
        for box, track, thin in zip(_points(tracks.boxes), ids, bridged, strict=True):
            cv2.rectangle(pixels, box[:2], box[2:], _colour(track), 1 if thin else 2 * _weight(pixels))
            _label(pixels, str(track), box[:2], _colour(track))
        self.write_frame(pixels, fps)

    def write_frame(self, pixels: Array, fps: float) -> None:
        if self._writer is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._size, codec = pixels.shape[1::-1], cv2.VideoWriter.fourcc(*CODECS[self.path.suffix.lower()])
            self._writer = cv2.VideoWriter(str(self.path.resolve()), cv2.CAP_FFMPEG, codec, round(fps, 2), self._size)
        if not self._writer.isOpened():
            raise InputError(f"{self.path}: cannot write the video. Check that the folder is writable.")
        self._writer.write(pixels if pixels.shape[1::-1] == self._size else cv2.resize(pixels, self._size))

    def close(self) -> None:
        if self._writer:
            self._writer.release()


def draw_detections(pixels: Array, found: Detections, names: Sequence[str]) -> None:
    """Boxes with their class and score, in the class's colour. With keypoints, each person has a colour."""
    poses, weight = found.extras.get("keypoints"), _weight(pixels)
    for row, box in reversed(list(enumerate(_points(found.boxes)))):  # the best on top
        colour = _colour(int(found.labels[row]) if poses is None else row)
        cv2.rectangle(pixels, box[:2], box[2:], colour, weight)
        _label(pixels, f"{names[found.labels[row]]} {found.scores[row]:.2f}", box[:2], colour)
        if poses is None:
            continue
        points, sure = _points(poses[row, :, :2]), poses[row, :, 2] >= SURE_KEYPOINT
        skeleton = SKELETONS.get(len(points))
        for start, end in skeleton.bones[sure[skeleton.bones].all(axis=1)] if skeleton else ():
            cv2.line(pixels, points[start], points[end], colour, 2 * weight, cv2.LINE_AA)
        for index in np.flatnonzero(sure):
            cv2.circle(pixels, points[index], 2 * weight, WHITE, cv2.FILLED, cv2.LINE_AA)


def draw_layout(pixels: Array, zones: Mapping[str, Array], lines: Mapping[str, Array]) -> Array:
    """With a grid in tenths of the frame, to read corners from. A line's arrow points `forward`."""
    size, weight, tinted = np.array(pixels.shape[1::-1]), _weight(pixels), pixels.copy()
    for index, polygon in enumerate(zones.values()):
        cv2.fillPoly(tinted, [np.array(_points(polygon))], _colour(index))
    for x, y in _points(np.outer(np.arange(1, 10) / 10, size)):
        cv2.line(tinted, (x, 0), (x, int(size[1])), WHITE)
        cv2.line(tinted, (0, y), (int(size[0]), y), WHITE)
    canvas = cv2.addWeighted(pixels, 0.65, tinted, 0.35, 0)
    for tenth, (x, y) in enumerate(_points(np.outer(np.arange(1, 10) / 10, size)), 1):
        for corner in ((x, 0), (0, y)):
            _label(canvas, f"0.{tenth}", corner, WHITE)
    for index, (name, points) in enumerate([*zones.items(), *lines.items()]):
        cv2.polylines(canvas, [np.array(_points(points))], True, _colour(index), 2 * weight, cv2.LINE_AA)
        if index >= len(zones):
            middle, (dx, dy) = points.mean(axis=0), points[1] - points[0]
            tip = middle + np.array([-dy, dx]) * 0.06 * size.max() / np.hypot(dx, dy)
            cv2.arrowedLine(canvas, *_points([middle, tip]), _colour(index), 2 * weight, cv2.LINE_AA, tipLength=0.3)
        _label(canvas, name, _points(points if index >= len(zones) else [points.mean(axis=0)])[0], _colour(index))
    return canvas


def _points(rows: Array | list[Array]) -> list[list[int]]:
    return np.rint(np.clip(rows, -1e6, 1e6)).astype(int).tolist()


def _colour(number: int) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb((0.5 + number * GOLDEN) % 1, 0.75, 1))


def _weight(pixels: Array) -> int:
    return max(1, round(max(pixels.shape[:2]) / 1000))


def _label(pixels: Array, text: str, corner: tuple[int, int] | list[int], colour: tuple[int, ...]) -> None:
    style = cv2.FONT_HERSHEY_SIMPLEX, 0.45 * _weight(pixels)
    (width, height), below = cv2.getTextSize(text, *style, 1)
    x, y = max(0, min(corner[0], pixels.shape[1] - width)), max(height + below, min(corner[1], pixels.shape[0]))
    cv2.rectangle(pixels, (x, y - height - below), (x + width, y), colour, cv2.FILLED)
    cv2.putText(pixels, text, (x, y - below), *style, (0, 0, 0), 1, cv2.LINE_AA)
