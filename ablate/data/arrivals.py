"""Folders that cameras' data is copied into: which data sets they hold, and when the copying has ended."""

import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from ..errors import InputError
from .frames import VIDEO_SUFFIXES
from .load import locate
from .pixels import IMAGE_SUFFIXES
from .readers.tree import Tree, split_of_folder, suffix_of, walk
from .sources import Source

T = TypeVar("T")

SETTLE_SECONDS = 5.0
MAX_WAITS = 12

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


def when_settled(sources: Sequence[Source], read: Callable[[], T], seconds: float, note: Callable[[str], None]) -> T:
    """Reads once no file has changed for `seconds`, and again if one changes meanwhile."""
    before = _stamps(sources)
    for waits in range(MAX_WAITS):
        age = time.time() - max((changed for _, changed in before.values()), default=0)
        if age < seconds:
            if not waits:
                note("The data has just changed. Waiting for the copying to end.")
            time.sleep(seconds - max(age, 0))  # a file server's clock may be ahead
        try:
            result = read()
        except InputError:
            if (after := _stamps(sources)) == before:
                raise
        else:
            if (after := _stamps(sources)) == before:
                return result
        changing, before = min(before.items() ^ after.items())[0], after
    raise StillCopyingError(str(changing))


def _stamps(sources: Sequence[Source]) -> Stamps:
    stamps = {}
    for root in {Tree(locate(path)).root for path in {source.path for source in sources}}:
        for name in (name for name in walk(root) if suffix_of(name) in _PICTURES | _LABELS):
            with suppress(FileNotFoundError):
                status = (root / name).stat()
                stamps[root / name] = status.st_size, status.st_ctime  # a copy may keep the time of modification
    return stamps
