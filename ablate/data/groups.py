"""Groups of images that are not independent: a clip or a block of it, a pattern's matches, near-duplicates."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..boxes.detections import Array
from .dataset import Image, Problem
from .duplicates import near_duplicate_pairs
from .readers.labels import CLIP, some

ENOUGH_CLIPS = 5  # with fewer, one clip in five cannot be held out, and each is cut into blocks of time
BLOCKS = 10
_ROBOFLOW_COPY = re.compile(r"([^/]+)\.rf\.[0-9a-f]{32}\.\w+$")  # augmented copies share what precedes .rf.

Link = tuple[int, int]


def assign_groups(images: Sequence[Image], thumbnails: Mapping[str, bytes]) -> tuple[list[Image], list[Link]]:
    """The images, with each group named after its first image; and the pairs that show the same picture.

    `thumbnails` is by digest.
    """
    stated = members(image.group for image in images)
    clips = [group for name, group in stated.items() if name.startswith(CLIP)]
    sets = [group for name, group in stated.items() if not name.startswith(CLIP)]
    sets += clips if len(clips) >= ENOUGH_CLIPS else [block for clip in clips for block in _blocks(clip)]
    sets += members(match[1] if (match := _ROBOFLOW_COPY.search(image.name)) else "" for image in images).values()

    copies = members(image.digest for image in images)
    same = _chain(copies.values())
    # The frames of a clip all look alike, and are grouped already.
    stills = [
        group[0]
        for digest, group in sorted(copies.items())
        if thumbnails[digest] and not images[group[0]].group.startswith(CLIP)
    ]
    pairs = near_duplicate_pairs([thumbnails[images[index].digest] for index in stills])
    near = [(stills[first], stills[second]) for first, second in pairs.tolist()]

    # A fixed camera can chain most of its images into one set, which no split could divide. It is treated as a clip.
    component = _components(len(images), near)
    fixed = {_most_of(component, ENOUGH_CLIPS)}
    fixed |= {_most_of(component[own], 2 * BLOCKS) for own in members(image.camera for image in images).values()}
    joining = [pair for pair in near if component[pair[0]] not in fixed]
    for chain in sorted(number for number in fixed if number is not None):
        frames = np.flatnonzero(component == chain).tolist()
        sets += _blocks(sorted(frames, key=lambda index: natural(images[index].name)))

    component = _components(len(images), _chain(sets) + same + joining)
    names: dict[int, str] = {}
    for number, image in zip(component.tolist(), images, strict=True):
        names[number] = min(image.name, names.get(number, image.name))
    grouped = [replace(image, group=names[number]) for image, number in zip(images, component.tolist(), strict=True)]
    return grouped, same + near


def leak_problems(images: Sequence[Image], alike: Sequence[Link]) -> list[Problem]:
    """Duplicates anywhere, and whatever ties one split to another."""
    problems, told, close = [], set(), set()
    for first, second in alike:
        one, other = images[first], images[second]
        exact = one.digest == other.digest
        if one.split != other.split:
            one, other = sorted((one, other), key=lambda image: image.split == "train")
            if one.name not in told:
                message = (
                    f"This {one.split} image is {'the same as' if exact else 'nearly the same as'} {other.name} in "
                    f"{other.split}, so scores will look better than they are. Move both to one split."
                )
                kind = "duplicate_across_splits" if exact else "near_duplicate_across_splits"
                problems.append(Problem(kind, one.path, message))
            told |= {one.name, one.group + "\t", other.group + "\t"}
        elif exact:
            message = f"It is the same file as {one.name}. Both are kept, in one group."
            problems.append(Problem("duplicate_image", other.path, message))
        else:
            close |= {first, second}
    if close:
        names = some([images[index].name for index in sorted(close)])
        message = f"{len(close):,} images have a near-duplicate in their own split ({names}). They are kept, in groups."
        problems.append(Problem("near_duplicates", images[min(close)].path, message))
    for name, group in members(image.group for image in images).items():
        splits = sorted({images[index].split for index in group})
        if len(splits) > 1 and name + "\t" not in told:
            message = (
                f"One group ({some([images[index].name for index in group])}) lies in {' and '.join(splits)}, "
                "so scores may look better than they are. Move it to one split."
            )
            problems.append(Problem("group_across_splits", images[group[0]].path, message))
    return problems


def members(keys: Iterable[str]) -> dict[str, list[int]]:
    """The indices that have each key, leaving out the empty key."""
    found = defaultdict(list)
    for index, key in enumerate(keys):
        if key:
            found[key].append(index)
    return found


def natural(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def _most_of(numbers: Array, more_than: int) -> int | None:
    """The number that over half are, if there is one."""
    counts = np.bincount(numbers)
    return int(counts.argmax()) if counts.max() > max(more_than, len(numbers) / 2) else None


def _blocks(frames: Sequence[int]) -> list[list[int]]:
    return [block.tolist() for block in np.array_split(np.array(frames), min(BLOCKS, len(frames)))]


def _chain(sets: Iterable[Sequence[int]]) -> list[Link]:
    return [(group[0], other) for group in sets for other in group[1:]]


def _components(count: int, links: Sequence[Link]) -> Array:
    """[count] numbers, in the order of each component's first member. SciPy's would add half a second of imports."""
    ends, roots = np.array(links, np.int64).reshape(-1, 2).T, np.arange(count)
    while np.not_equal(*(joined := roots[ends])).any():
        np.minimum.at(roots, joined.max(axis=0), joined.min(axis=0))
        while (roots != (above := roots[roots])).any():
            roots = above
    return np.unique(roots, return_inverse=True)[1]
