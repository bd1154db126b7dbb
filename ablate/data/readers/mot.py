"""MOTChallenge: a sequence of frames or a video, with one row per person and frame."""

import configparser
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...boxes.detections import Array, Detections
from ...errors import InputError
from ..dataset import Category, Image, Problem
from ..frames import VIDEO_SUFFIXES
from ..limits import MAX_FRAMES
from ..pixels import IMAGE_SUFFIXES
from .labels import CLIP, Labels, corners, counted
from .text import NumberRows, filled_lines, is_whole, read_numbers, read_text
from .tree import Tree, split_of_folder, suffix_of, walk

PERSON = (Category(1, "person"),)
DISTRACTORS = (2, 7, 8, 12)  # person on a vehicle, static person, distractor, reflection
MOT20_DISTRACTOR = 6  # a vehicle without a motor


def frame_name(sequence: str, frame: int) -> str:
    return f"{sequence}/{frame:06d}.jpg".lstrip("/")


def mot_rows(rows: NumberRows) -> tuple[Array, Array, Array]:
    """Frames [N], tracks [N] and xyxy boxes [N, 4]."""
    rows.require(rows.widths >= 6, "a MOT row starts with six numbers: frame, id, left, top, width, height.")
    start = rows.columns(6)
    rows.require(is_whole(start[:, 0], 1, MAX_FRAMES), f"frames are whole numbers from 1 to {MAX_FRAMES:,}.")
    rows.require(is_whole(start[:, 1], -1, 2**40), "the id must be a whole number, or -1 for none.")
    return start[:, 0].astype(np.int64), start[:, 1].astype(np.int64), corners(start[:, 2:]) - 1  # pixels count from 1


def read_mot(path: Path, tree: Tree) -> Labels:
    folder = path.parent.parent if path.parent.name.lower() == "gt" else path.parent
    rows = read_numbers(path)
    frames, tracks, boxes = mot_rows(rows)
    table = rows.table(6)
    name, length, size, frame_folder, fps = sequence_info(folder)
    if length:
        rows.require(
            frames <= length, f"seqinfo.ini says that the sequence ends at frame {length}. Correct one of them."
        )

    # MOT15 has ten columns, whose last three are world coordinates. Later years have a class and a visibility.
    classified = table.shape[1] in (8, 9) and (table[:, 7] >= 1).all()
    kinds = table[:, 7] if classified else np.ones(len(table))
    extras = {"track": tracks, "ignore": table[:, 6] == 0 if table.shape[1] > 6 else np.zeros(len(table), bool)}
    if classified and table.shape[1] == 9:
        extras["visibility"] = table[:, 8].astype(np.float32)
    bystanders: dict[int, tuple[tuple[float, ...], ...]] = defaultdict(tuple)
    if (names_file := path.with_name("labels.txt")).is_file():  # CVAT names the user's own classes
        classes = tuple(Category(number, text) for number, (_, text) in enumerate(filled_lines(names_file), 1))
        rows.require(is_whole(kinds, 1, len(classes)), f"the class must be a line number of {names_file.name}.")
        labels, keep = kinds - 1, np.ones(len(table), bool)
    else:
        distractor = np.isin(kinds, DISTRACTORS + ((MOT20_DISTRACTOR,) if name.startswith("MOT20") else ()))
        for row in np.flatnonzero(~distractor & (extras["ignore"] | (kinds != 1))).tolist():
            bystanders[frames[row]] += ((float(tracks[row]), *boxes[row].tolist()),)
        classes, labels, keep = PERSON, np.zeros(len(table)), distractor | (kinds == 1)
        extras["ignore"] = extras["ignore"] | distractor

    paths = frame_paths(folder, frame_folder, length or int(frames.max(initial=0)))
    dropped = np.bincount(frames[~keep] - 1, minlength=len(paths)).tolist()
    split = split_of_folder(tree.relative(path))
    group = f"{CLIP}{tree.relative(path)}"
    message = f"Left out {counted(sum(dropped), 'box')} of classes that MOT does not score, such as cars and occluders."
    return Labels(
        format="mot",
        classes=classes,
        images=[
            Image(frame_name(name, at), found, *size, "", at, split, group, name, lost, "", at, fps, bystanders[at])
            for at, (found, lost) in enumerate(zip(paths, dropped, strict=True), 1)
        ],
        files=[path] * len(paths),
        rows=Detections(boxes, None, labels, extras)[keep],
        owners=frames[keep] - 1,
        lines=rows.lines[keep],
        problems=[] if keep.all() else [Problem("other_classes", str(path), message, int(rows.lines[keep.argmin()]))],
    )


class SequenceInfo(NamedTuple):
    """Numbers are 0 where nothing states them."""

    name: str
    length: int
    size: tuple[int, int]
    frame_folder: str
    fps: float


def sequence_info(folder: Path) -> SequenceInfo:
    file = folder / "seqinfo.ini"
    parser = configparser.ConfigParser(interpolation=None)
    try:
        parser.read_string(read_text(file) if file.is_file() else "[Sequence]")
        info = parser["Sequence"]
        length, width, height = (int(info.get(key, "0")) for key in ("seqLength", "imWidth", "imHeight"))
        fps = float(info.get("frameRate", "0").replace(",", ".") or 0)
    except (configparser.Error, KeyError, ValueError) as error:
        raise InputError(
            f"{file}: it needs a [Sequence] section, with whole numbers for seqLength, imWidth and imHeight, and a "
            f"number for frameRate ({error})."
        ) from error
    if not (0 <= length <= MAX_FRAMES and 0 <= width < 2**31 and 0 <= height < 2**31 and 0 <= fps < 1e6):
        raise InputError(f"{file}: sizes must be positive, and a sequence may have at most {MAX_FRAMES:,} frames.")
    frame_folder = info.get("imDir", "img1").replace("\0", "")
    return SequenceInfo(info.get("name") or folder.name, length, (width, height), frame_folder, fps)


def frame_paths(folder: Path, frame_folder: str, length: int) -> list[str]:
    images = [name for name in sorted(walk(folder / frame_folder, 0)) if suffix_of(name) in IMAGE_SUFFIXES]
    videos = [name for name in sorted(walk(folder, 0)) if suffix_of(name) in VIDEO_SUFFIXES]
    if videos and not images:
        if len(videos) > 1:
            raise InputError(f"{folder}: holds {videos[0]} and {videos[1]}. Keep only the video that was labelled.")
        return [f"{folder / videos[0]}#{frame}" for frame in range(1, length + 1)]
    # Files carry their frame's number. Some tools start at 0, and others use no numbers at all.
    digits = ["".join(filter(str.isdecimal, Path(name).stem.rpartition("_")[2])) for name in images]
    numbers = [int(text) for text in digits] if all(digits) else []
    if len(set(numbers)) < len(images) or min(numbers, default=0) > length:
        numbers = list(range(len(images)))
    shift = 0 in numbers
    by_frame = {number + shift: name for number, name in zip(numbers, images, strict=True)}
    return [str(folder / frame_folder / by_frame.get(frame, f"{frame:06d}.missing")) for frame in range(1, length + 1)]
