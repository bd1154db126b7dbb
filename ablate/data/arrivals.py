"""Folders that cameras' data is copied into: which data sets they hold, and when the copying has ended."""

import re
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from ..errors import InputError
from .dataset import Image
from .frames import VIDEO_SUFFIXES, video_and_frame
from .load import locate
from .mirror import with_addresses
from .pixels import IMAGE_SUFFIXES
from .readers.tree import Tree, split_of_folder, suffix_of, walk
from .sources import Source

T = TypeVar("T")

SETTLE_SECONDS = 5.0
MAX_WAITS = 12
CLOCK_TICK = 0.02  # seconds by which a file's time may lag behind the clock

_PICTURES = {*IMAGE_SUFFIXES, *VIDEO_SUFFIXES}
_LABELS = {".json", ".xml", ".txt", ".csv", ".tsv", ".odgt", ".yaml", ".yml", ".names"}
_PART_OF_A_DATA_SET = re.compile(r"annotations?|labels?|(jpeg)?images|imagesets|img1?|gt|det", re.IGNORECASE)
_ABOUT = re.compile(r"readme|licen[cs]e", re.IGNORECASE)

Stamps = dict[Path, tuple[int, float]]  # each file's size, and when it last changed


class StillCopyingError(RuntimeError):
    """Names a file that keeps changing."""


def by_camera(source: Source) -> dict[Source, Path]:
    """A source for each subfolder, where the folder holds nothing but whole data sets; otherwise, the source itself.

    Each comes with the local folder of its labels and images, whose name is that of a camera that nothing else names.
    """
    found = locate(source.path)
    root = Tree(found).root
    cameras = [] if source.camera or source.group or root != found else _data_sets_in(root)
    return {source.model_copy(update={"path": source.path / name}): root / name for name in cameras} or {source: root}


def _data_sets_in(root: Path) -> list[str]:
    held: dict[str, set[str]] = {}
    for name in walk(root):
        folder, inside, _ = name.partition("/")
        if inside:
            held.setdefault(folder, set()).add(suffix_of(name))
        elif suffix_of(name) in _PICTURES | _LABELS and not _ABOUT.match(name):
            return []
    if any(_PART_OF_A_DATA_SET.fullmatch(folder) or split_of_folder(f"{folder}/") for folder in held):
        return []
    return sorted(folder for folder, suffixes in held.items() if suffixes & _PICTURES and suffixes & _LABELS)


def reachable(source: Source) -> bool:
    try:
        locate(source.path)
    except InputError:
        return False
    return True


def when_settled(
    sources: Sequence[Source],
    read: Callable[[], T],
    images_of: Callable[[T], Sequence[Image]],
    seconds: float,
    note: Callable[[str], None],
) -> T:
    """Reads until no label file, and no image that was used, has changed for `seconds`.

    Frames that nobody has labelled may keep coming.
    """
    before: Stamps = {}
    for waits in range(MAX_WAITS):
        started, failure = time.time(), None
        try:
            result = read()
            used = {frame[0] if (frame := video_and_frame(i.path)) else Path(i.path) for i in images_of(result)}
            stamps = _stamps({*_files(sources, _LABELS), *used})
        except InputError as error:
            failure, stamps = error, _stamps(_files(sources, _LABELS | _PICTURES))
        newest = max(stamps, key=lambda file: stamps[file][1], default=None)
        if newest is None or stamps[newest][1] < started - seconds - CLOCK_TICK or stamps == before:
            if failure:
                raise failure
            return result
        if not waits:
            note("The data has just changed. Waiting for the copying to end.")
        time.sleep(
            min(max(stamps[newest][1] + seconds - time.time(), 0), seconds)
        )  # a file server's clock may be ahead
        before = stamps
    raise StillCopyingError(with_addresses(str(newest)))


def _files(sources: Sequence[Source], suffixes: set[str]) -> list[Path]:
    roots = {Tree(locate(path)).root for path in {source.path for source in sources}}
    return [root / name for root in roots for name in walk(root) if suffix_of(name) in suffixes]


def _stamps(files: Iterable[Path]) -> Stamps:
    stamps = {}
    for file in files:
        with suppress(FileNotFoundError):
            status = file.stat()
            stamps[file] = status.st_size, status.st_ctime  # a copy may keep the time of modification
    return stamps
