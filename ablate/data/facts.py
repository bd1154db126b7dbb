"""What only an image's bytes can tell. Each file is read once per machine, and then known by its size and times."""

import hashlib
import io
import os
import sqlite3
import time
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from stat import S_ISREG
from typing import NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps
from rich.console import Console
from rich.progress import track

from ..errors import InputError
from .cache_home import cache_folder
from .frames import VIDEO_SUFFIXES, video_and_frame
from .limits import MAX_PIXELS_PER_IMAGE

THUMBNAIL = 32  # pixels a side
BATCH = 500
SETTLED_NS = 20_000_000  # a file younger than a clock tick could change again and keep its times


class Facts(NamedTuple):
    digest: str = ""  # empty where the file is missing or cannot be decoded
    width: int = 0  # after rotation
    height: int = 0
    orientation: int = 1  # the EXIF tag
    thumbnail: bytes = b""  # grey
    fault: str = ""  # why a file that exists cannot be used
    frames: int = 0  # of a video


def inspect_images(paths: Sequence[str]) -> list[Facts]:
    """A frame takes its facts from its video, which is not decoded."""
    frames = [video_and_frame(path) for path in paths]
    try:
        files = _inspect_files([str(frame[0]) if frame else path for frame, path in zip(frames, paths, strict=True)])
    except sqlite3.Error as error:
        raise InputError(
            f"{cache_folder('images')}: {error}. Delete this cache, or move it with ABLATE_CACHE."
        ) from error
    return [_of_frame(facts, frame[1]) if frame else facts for frame, facts in zip(frames, files, strict=True)]


def _of_frame(video: Facts, frame: int) -> Facts:
    if frame > video.frames:
        return Facts(fault=video.fault or f"the video has {video.frames} frames")
    return video._replace(digest=digest_of(f"{video.digest} {frame}".encode()))


def _inspect_files(paths: Sequence[str]) -> list[Facts]:
    stamps = {path: stamp for path in paths if (stamp := _stamp(path))}
    if not stamps:
        return [Facts()] * len(paths)
    with closing(sqlite3.connect(cache_folder("images") / "facts-2.sqlite", timeout=60)) as database:
        database.execute("PRAGMA synchronous = OFF")
        database.execute(f"CREATE TABLE IF NOT EXISTS facts (path PRIMARY KEY, stamp, {', '.join(Facts._fields)})")
        known = {}
        for path, stamp in stamps.items():
            query = database.execute(
                "SELECT * FROM facts WHERE path = ? AND stamp = ?", (os.fsencode(path), str(stamp))
            )
            if row := query.fetchone():
                known[path] = Facts(*row[2:])
        new = [path for path in stamps if path not in known]
        batches = [new[start : start + BATCH] for start in range(0, len(new), BATCH)]
        settled = time.time_ns() - SETTLED_NS
        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool, warnings.catch_warnings(action="ignore"):
            console = Console(stderr=True)
            quiet = len(batches) < 3 or not console.is_terminal
            if len(batches) >= 3 and quiet:
                console.print(f"Reading {len(new):,} images")
            for batch in track(batches, "Reading images", console=console, transient=True, disable=quiet):
                known.update(zip(batch, pool.map(_inspect, batch), strict=True))
                rows = [
                    (os.fsencode(path), str(stamps[path]), *known[path]) for path in batch if stamps[path][2] < settled
                ]
                with database:
                    database.executemany("REPLACE INTO facts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
    return [known.get(path, Facts()) for path in paths]


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _stamp(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return None
    return (status.st_size, status.st_mtime_ns, status.st_ctime_ns) if S_ISREG(status.st_mode) else None


def _inspect_video(path: str) -> Facts:
    capture = cv2.VideoCapture(path)
    frames, (decoded, first) = int(capture.get(cv2.CAP_PROP_FRAME_COUNT)), capture.read()
    capture.release()
    if not decoded:
        return Facts(fault="not a video")
    with Path(path).open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").hexdigest()
    return Facts(digest, first.shape[1], first.shape[0], frames=frames)


def _inspect(path: str) -> Facts:
    if path.lower().endswith(VIDEO_SUFFIXES):
        return _inspect_video(path)
    too_large = f"{path}: an image may have at most {MAX_PIXELS_PER_IMAGE:,} pixels. Scale it down, or cut it up."
    try:
        content = Path(path).read_bytes()
        with Image.open(io.BytesIO(content), formats=("JPEG", "PNG", "BMP", "WEBP", "TIFF")) as picture:
            if picture.width * picture.height > MAX_PIXELS_PER_IMAGE:
                raise Image.DecompressionBombError
            width, height = picture.size
            orientation = picture.getexif().get(ExifTags.Base.Orientation, 1)
            orientation = orientation if orientation in range(1, 9) else 1
            if orientation > 4 and picture.format != "TIFF":  # Pillow already gives a TIFF's turned size
                width, height = height, width
            picture.draft("L", (4 * THUMBNAIL, 4 * THUMBNAIL))  # a JPEG decodes several times faster at 1/8 scale
            upright = ImageOps.exif_transpose(picture)
            grey = np.asarray(upright) >> 8 if upright.mode == "I;16" else np.asarray(upright.convert("L"))
    except Image.DecompressionBombError as error:
        raise InputError(too_large) from error
    except Image.UnidentifiedImageError:
        return Facts(fault="not an image")
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files
        return Facts(fault=str(error) or "damaged")
    thumbnail = cv2.resize(grey.astype(np.uint8), (THUMBNAIL, THUMBNAIL), interpolation=cv2.INTER_AREA)
    return Facts(digest_of(content), width, height, int(orientation), thumbnail.tobytes())
