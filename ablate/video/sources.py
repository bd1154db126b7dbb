"""Where frames come from: a folder of frames, a video file, or a stream."""

import math
import os
import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cv2

from ..data.clips import USUAL_FPS
from ..data.frames import video_and_frame
from ..data.groups import natural
from ..data.pixels import IMAGE_SUFFIXES, read_image
from ..data.readers.mot import frame_paths, sequence_info
from ..data.readers.tree import suffix_of, walk
from ..errors import InputError
from .addresses import is_address, shown
from .tracker import Frame

KEPT_PROBLEMS = 100
MJPEG = cv2.VideoWriter.fourcc(*"MJPG")


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read a source. Times are in seconds."""

    fps: float | None = None  # over any that the source states
    size: tuple[int, int] | None = None  # where there are no frames to tell it
    until: float = math.inf
    stall: float = 5.0  # a stream that is silent this long is opened again
    retry: float = 120.0  # and given up after this long
    patient: bool = False  # also retries a stream that has never answered

    def __post_init__(self) -> None:
        for name, value, most in (("fps", self.fps, 1000), ("stall", self.stall, 3600)):
            if value is not None and not 0 < value <= most:
                raise InputError(f"{name} cannot be {value}. Give a number above 0, up to {most}.")


class Source:
    """Frames without pixels, as many as `length` says: all that a file of detections needs."""

    has_pixels = is_live = False

    def __init__(self, name: str, reading: Reading, length: int = 0) -> None:
        self.name, self.reading, self.length = name, reading, length
        self.fps, self.size = reading.fps, reading.size or (0, 0)
        self.files: list[str] = []  # that it reads
        self.problems: deque[str] = deque(maxlen=KEPT_PROBLEMS)  # each means that frames are missing

    @property
    def step(self) -> float:
        return 1 / (self.fps or USUAL_FPS)

    def frames(self, pixels: bool, stop: threading.Event) -> Iterator[Frame | None]:
        """None marks the loss of a stream."""
        return (Frame(index + 1, index * self.step, self.size) for index in range(self.length))


class Folder(Source):
    has_pixels = True

    def __init__(self, name: str, reading: Reading, files: list[str]) -> None:
        super().__init__(name, reading, len(files))
        self.files = files

    def frames(self, pixels: bool, stop: threading.Event) -> Iterator[Frame | None]:
        sized = False
        for index, file in enumerate(self.files):
            picture = None
            if pixels or not sized:
                try:
                    picture = cv2.cvtColor(read_image(file), cv2.COLOR_RGB2BGR)
                except InputError as error:
                    self.problems.append(f"Frame {index + 1} is left out. {error}")
                    continue
                self.size, sized = (picture.shape[1], picture.shape[0]), True
            yield Frame(index + 1, index * self.step, self.size, picture)


class Video(Source):
    has_pixels = True

    def __init__(self, address: str, name: str, reading: Reading, length: int = 0) -> None:
        super().__init__(name, reading, length)
        self._address, self.files = address, [address] * (not self.is_live)
        self._capture: Any = None

    def open(self) -> bool:
        os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # FFmpeg's and OpenCV's messages quote the address
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
        wait = round(1000 * (self.reading.stall if self.is_live else 600))
        timeouts = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, 2 * wait, cv2.CAP_PROP_READ_TIMEOUT_MSEC, wait]
        capture = cv2.VideoCapture(self._address, cv2.CAP_FFMPEG, timeouts)
        if capture.isOpened():
            self._capture, stated = capture, capture.get(cv2.CAP_PROP_FPS)
            self.fps = self.fps or (stated if 0 < stated < 1000 else None)
            self.size = int(capture.get(cv2.CAP_PROP_FRAME_WIDTH)), int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT))
        return self._capture is not None

    def frames(self, pixels: bool, stop: threading.Event) -> Iterator[Frame | None]:
        counted, length = bool(self.reading.fps), self.length
        stated = max(int(self._get(cv2.CAP_PROP_FRAME_COUNT)), 0)
        duration = stated / (self._get(cv2.CAP_PROP_FPS) or math.inf)
        self.length, number, seconds, played = max(length, stated), 0, 0.0, 0.0
        for number, (elapsed, picture) in enumerate(self._decoded(pixels), 1):
            played += elapsed if number > 1 else 0
            if number > 1:
                seconds = (number - 1) * self.step if counted else seconds + (elapsed or self.step)
            yield Frame(number, seconds, self.size, picture)
        # Some containers only estimate their frames, from their duration. So the time reached must fall short too.
        if number < max(length, 1) or (number < stated and played < duration - 3 * self.step):
            self.problems.append(f"{self.name}: it ends after {number:,} of {self.length:,} frames. Is it cut short?")

    def _get(self, what: int) -> float:
        return self._capture.get(what) if self._capture else 0.0

    def _decoded(self, pixels: bool) -> Iterator[tuple[float, Any]]:
        """Each picture, with the seconds by which its timestamp follows the last. Closes the video at the end."""
        capture, last = self._capture, math.inf
        try:
            while capture and capture.grab():
                stamp = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                yield max(stamp - last, 0.0), capture.retrieve()[1] if pixels else None
                last = stamp
        finally:
            self._capture = None
            if capture:
                capture.release()


class Stream(Video):
    is_live = True

    def frames(self, pixels: bool, stop: threading.Event) -> Iterator[Frame | None]:
        number, seconds, alive = 0, 0.0, time.monotonic()
        while not stop.is_set():
            if self.open() and not number and self._get(cv2.CAP_PROP_FRAME_COUNT) > 0:  # a whole file, on a server
                self.is_live = False
                yield from super().frames(pixels, stop)
                return
            stamped, before = self._get(cv2.CAP_PROP_FOURCC) != MJPEG, number  # MJPEG's timestamps are made up
            asked = time.monotonic()
            for elapsed, picture in self._decoded(pixels):
                now = time.monotonic()
                if now - asked > 0.9 * self.reading.stall:
                    break  # what the decoder still held when the read timed out
                if number:
                    trusted = stamped and 0 < elapsed < self.reading.stall
                    seconds += elapsed if trusted else now - alive
                    number += int((now - alive) / self.step) if number == before else 0
                number, alive = number + 1, now
                yield Frame(number, seconds, self.size, picture)
                asked = time.monotonic()
            if number > before:
                yield None
            elif not (number or self.reading.patient):
                raise InputError(f"{self.name}: the stream does not answer. Check its address, user and password.")
            silent = time.monotonic() - alive
            if silent > self.reading.retry or seconds + silent > self.reading.until:
                self.problems.append(f"{self.name}: no frame came in the last {silent:.0f} s, and reading ended.")
                return
            stop.wait(min(self.reading.stall / 5, 1.0))


def open_source(address: str, reading: Reading) -> Source:
    """A MOTChallenge sequence counts as its frames or its video. A stream is not touched until it is read."""
    if is_address(address.strip()):
        return Stream(address.strip(), shown(address), reading)
    path, name, length = Path(address).expanduser(), address, 0
    if not path.exists():
        raise InputError(f"{shown(address)}: no such file or folder. A stream's address starts like rtsp://.")
    if path.is_dir():
        info = sequence_info(path.resolve().parent if path.resolve().name == "img1" else path)
        reading, length = replace(reading, fps=reading.fps or info.fps or None), info.length
        inner, loose = (
            sorted((name for name in walk(folder, 0) if suffix_of(name) in IMAGE_SUFFIXES), key=natural)
            for folder in (path / info.frame_folder, path)
        )
        if inner:
            return Folder(name, reading, frame_paths(path, info.frame_folder, length or len(inner)))
        is_sequence = (path / "seqinfo.ini").exists() or (path / "gt").exists()
        if (is_sequence or not loose) and (video := video_and_frame(frame_paths(path, info.frame_folder, 1)[0])):
            path = video[0]
        elif loose:
            return Folder(name, reading, [str(path / file) for file in loose])
        else:
            return Source(name, replace(reading, size=reading.size or info.size), length)
    if path.suffix.lower() in IMAGE_SUFFIXES:
        raise InputError(f"{path}: one image cannot be tracked. Give its folder, or a video.")
    source = Video(str(path.resolve()), name, reading, length)
    if path.suffix.lower() in (".txt", ".csv", ".json") or not source.open():  # FFmpeg would play text as a terminal
        raise InputError(
            f"{path}: not a video that can be read. An MP4 that was cut short has lost its index: copy it again."
        )
    return source
