"""The frames of a video as images. `clip.mp4#12` is the path of the twelfth frame."""

import hashlib
import re
import shutil
from pathlib import Path

import cv2
from filelock import FileLock

from ..boxes.detections import Array
from ..errors import InputError
from .cache_home import cache_folder

VIDEO_SUFFIXES = (".mp4", ".avi", ".mov", ".mkv", ".webm", ".m4v", ".mpg")
SPARE_BYTES = 1 << 30  # of the disk, that unpacking leaves free
_FRAME_PATH = re.compile(rf"(.+(?:{'|'.join(map(re.escape, VIDEO_SUFFIXES))}))#(\d+)", re.IGNORECASE)


def video_and_frame(path: str | Path) -> tuple[Path, int] | None:
    """None for the path of an ordinary image."""
    match = _FRAME_PATH.fullmatch(str(path))
    return (Path(match[1]), int(match[2])) if match else None


def frame_file(video: Path, frame: int) -> Path:
    """A JPEG in the machine's cache. The first call unpacks the whole video, as seeking is slow and inexact."""
    status = video.stat()
    identity = ascii((str(video), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    folder = cache_folder(f"frames/{hashlib.sha256(identity.encode()).hexdigest()[:32]}")
    path = folder / f"{frame}.jpg"
    if not path.exists():
        with FileLock(folder / "lock"):
            if not path.exists():
                _unpack(video, folder)
    if not path.exists():
        raise InputError(f"{video}: the video ends before frame {frame}. Replace it with a whole copy.")
    return path


def peek_frame(video: Path, frame: int) -> Array:
    """[H, W, 3] RGB without unpacking, for a picture to look at."""
    capture = cv2.VideoCapture(str(video))
    capture.set(cv2.CAP_PROP_POS_FRAMES, frame - 1)
    decoded, pixels = capture.read()
    capture.release()
    if not decoded:
        raise InputError(f"{video}: cannot decode frame {frame}. Replace the video with a whole copy.")
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)


def _unpack(video: Path, folder: Path) -> None:
    capture = cv2.VideoCapture(str(video))
    try:
        frame = 0
        while capture.grab():
            frame += 1
            if not (path := folder / f"{frame}.jpg").exists():
                if shutil.disk_usage(folder).free < SPARE_BYTES:
                    raise InputError(
                        f"{folder}: no room for the frames of {video}. Point ABLATE_CACHE at a larger disk."
                    )
                cv2.imencode(".jpg", capture.retrieve()[1], [cv2.IMWRITE_JPEG_QUALITY, 95])[1].tofile(
                    folder / "partial"
                )
                (folder / "partial").replace(path)
    finally:
        capture.release()
