"""The files of a data set, and finding in them the images that labels name."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from ...errors import InputError
from ..pixels import IMAGE_SUFFIXES

_SPLIT = r"(train(?:ing|val)?|val(?:id|idation)?|test(?:ing)?)"
_SPLIT_IN_FILE = re.compile(rf"(?<![a-z]){_SPLIT}(?![a-z])")
_SPLIT_FOLDER = re.compile(rf"(?:[a-z0-9]+[_-])?{_SPLIT}(?:[_-]?(?:\d{{4}}|set|images|labels))?")
_LABEL_FOLDER = re.compile(r"annotations?|labels?|gt|wider_face_split|fddb-folds", re.IGNORECASE)


def clean_name(name: str) -> str:
    return name.strip().replace("\\", "/").removeprefix("./")


def suffix_of(name: str) -> str:
    dot = name.rfind(".")
    return name[dot:].lower() if dot > 0 else ""


def name_parts(name: str) -> tuple[str, ...]:
    """An image's name without what differs between tools and systems: case, slashes, Unicode form and extension."""
    name = unicodedata.normalize("NFC", clean_name(name)).casefold()
    return tuple((name.rpartition(".")[0] if suffix_of(name) in IMAGE_SUFFIXES else name).split("/"))


def shared_start(first: Iterable[str], second: Iterable[str]) -> int:
    count = 0
    for one, other in zip(first, second, strict=False):
        if one != other:
            break
        count += 1
    return count


class NameIndex:
    """Looks images up by the end of their path."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._by_ending: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for index, name in enumerate(names):
            parts = name_parts(name)
            for start in range(max(0, len(parts) - 5), len(parts)):
                self._by_ending[parts[start:]].append(index)

    def matches(self, name: str) -> tuple[list[int], int]:
        """The entries that share the longest ending with `name`, and how many path parts that is."""
        parts = name_parts(name)
        for start in range(max(0, len(parts) - 5), len(parts)):
            if found := self._by_ending.get(parts[start:]):
                if len(found) > 1:
                    ending = "/" + clean_name(name)
                    found = (
                        [index for index in found if self.names[index] == ending[1:]]
                        or [index for index in found if self.names[index].endswith(ending)]
                        or [index for index in found if suffix_of(self.names[index]) == suffix_of(name)]
                        or found
                    )
                return found, len(parts) - start
        return [], 0


class Tree:
    """Everything under a data set's folder. Given a label file, the folder is the one that should hold its images."""

    def __init__(self, path: Path) -> None:
        self.root = path if path.is_dir() else path.parent
        self._depth = 8 if path.is_dir() else 4
        if _LABEL_FOLDER.fullmatch(self.root.name) and not any(
            suffix_of(n) in IMAGE_SUFFIXES for n in _list(self.root)
        ):
            self.root = self.root.parent
        self._given_file = path.is_file()

    @cached_property
    def names(self) -> list[str]:
        """Relative, with forward slashes, sorted."""
        return sorted(walk(self.root, self._depth))

    @cached_property
    def images(self) -> NameIndex:
        return NameIndex([name for name in self.names if suffix_of(name) in IMAGE_SUFFIXES])

    def files(self, *suffixes: str) -> list[Path]:
        return [self.root / name for name in self.names if suffix_of(name) in suffixes]

    def relative(self, path: Path | str) -> str:
        if (text := str(path)).startswith(prefix := f"{self.root}{os.sep}"):  # many times faster than relpath
            return text.removeprefix(prefix).replace(os.sep, "/")
        return os.path.relpath(path, self.root).replace(os.sep, "/")

    def split_of_file(self, path: Path) -> str:
        """The split that a label file's name or folder states, or an empty string."""
        words = _SPLIT_IN_FILE.findall(path.stem.lower())
        folder = f"{self.root.name}/" if self._given_file else ""
        return _split_name(words[-1]) if words else split_of_folder(folder + self.relative(path))

    def locate(self, names: Sequence[str], label_files: Sequence[Path]) -> list[str]:
        """The absolute path of each image. One that is not found gets the path where it was expected."""
        found = [self._find(name, file) for name, file in zip(names, label_files, strict=True)]
        # b/1.jpg must not stand in for a missing a/1.jpg: a file belongs to the name that fits it best.
        best: dict[str, tuple[int, bool]] = {}
        for path, fit in found:
            best[path] = max(fit, best.get(path, fit))
        return [
            path if path and fit == best[path] else str(self.root / name.replace("\0", ""))
            for name, (path, fit) in zip(names, found, strict=True)
        ]

    def _find(self, name: str, label_file: Path) -> tuple[str, tuple[int, bool]]:
        if name.startswith(("/", "../")) and os.path.isfile(direct := label_file.parent / name):  # noqa: PTH113
            return os.path.normpath(direct), (99, True)
        indices, length = self.images.matches(name)
        found = [self.images.names[index] for index in indices]
        if len(found) > 1:
            near, split = self.relative(label_file).split("/"), self.split_of_file(label_file)
            ranks = [
                (split_of_folder(one) == split, shared_start(one.split("/"), near), "images/" in one.lower())
                for one in found
            ]
            best = max(ranks)
            found = [one for one, rank in zip(found, ranks, strict=True) if rank == best]
        if len(found) > 1:
            raise InputError(
                f'{label_file}: the image "{name}" could be {found[0]} or {found[1]}. '
                "Give its folder in the labels, or remove one of the two."
            )
        if not found:
            return "", (0, False)
        return f"{self.root}{os.sep}{found[0]}", (length, suffix_of(found[0]) == suffix_of(name))


def split_of_folder(name: str) -> str:
    """The split that the folders in a relative file name state, or an empty string."""
    for folder in reversed(name.lower().split("/")[:-1]):
        if match := _SPLIT_FOLDER.fullmatch(folder):
            return _split_name(match[1])
    return ""


def walk(folder: Path, depth: int = 8) -> Iterator[str]:
    """Relative file names. Follows links, but not in circles, and skips hidden files."""

    def visit(path: str, prefix: str, above: tuple[str, ...]) -> Iterator[str]:
        real = os.path.realpath(path)
        if real in above or len(above) > depth or not os.access(path, os.R_OK | os.X_OK):
            return
        with os.scandir(path) as entries:
            for entry in entries:
                if entry.name.startswith(".") or entry.name == "__MACOSX":
                    continue
                if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # noqa: PTH112
                    yield from visit(entry.path, f"{prefix}{entry.name}/", (*above, real))
                elif entry.is_symlink() or entry.is_file():
                    yield prefix + entry.name

    return visit(str(folder), "", ())


def _list(folder: Path) -> Iterator[str]:
    return walk(folder, 0)


def _split_name(word: str) -> str:
    return next(split for split in ("train", "val", "test") if word.startswith(split))


def with_suffix(name: str, path: str) -> str:
    """For formats that name an image without its extension: the name with that of the file, if one was found."""
    return (
        name + Path(path).suffix
        if suffix_of(name) not in IMAGE_SUFFIXES and suffix_of(path) in IMAGE_SUFFIXES
        else name
    )
