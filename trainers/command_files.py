"""The user's files that decide what a command does. They are found by reading, and nothing is run."""

import ast
import hashlib
import os
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from ablate.errors import SettingError

CODE = (".py", ".sh")
WORD = re.compile(r"[\w./-]+")


def deciding_files(arguments: list[str], watch: tuple[str, ...], folder: Path) -> dict[str, str]:
    """A digest for each file that is named or watched, and for the code that those call or import."""
    named = (folder / argument.rpartition("=")[2] for argument in arguments)
    pending = [path for path in named if os.path.isfile(path)]  # noqa: PTH113 (Path raises on a long word)
    pending += _code_named_in(" ".join(arguments), folder, [folder])
    for pattern in watch:
        matched = [] if Path(pattern).is_absolute() else [path for path in folder.glob(pattern) if path.is_file()]
        if not matched:
            raise SettingError("train.watch", f'no file matches "{pattern}". Give it relative to the study file.')
        pending += matched
    found: dict[Path, str] = {}
    while pending:
        if (path := Path(os.path.normpath(pending.pop()))) in found:
            continue
        with path.open("rb") as stream:
            found[path] = hashlib.file_digest(stream, "sha256").hexdigest()[:24]
            stream.seek(0)
            is_script = path.suffix == ".sh" or stream.read(2) == b"#!"
        roots = [parent for parent in path.parents if parent == path.parent or parent.is_relative_to(folder)]
        if path.suffix == ".py":
            pending += _imported_by(path, [*roots, folder])
        elif is_script:
            pending += _code_named_in(path.read_text("utf-8", "replace"), folder, [*roots, folder])
    return {os.path.relpath(path, folder): digest for path, digest in sorted(found.items())}


def _code_named_in(text: str, folder: Path, roots: list[Path]) -> Iterator[Path]:
    """Only code: a shell script also names the files that it writes."""
    words = WORD.findall(text)
    for word in (word for word in words if word.endswith(CODE) and len(word) < 255):
        beside = [root / word for root in roots if (root / word).is_file()]
        # After a `cd` or a variable, only its name tells which file is meant.
        yield from beside or (path for path in folder.rglob(Path(word).name) if "site-packages" not in path.parts)
    for flag, module in pairwise(words):
        if flag in ("-m", "--module"):
            yield from _files_of(f"{module}.__main__", roots)


def _imported_by(script: Path, roots: list[Path]) -> Iterator[Path]:
    try:
        tree = ast.parse(script.read_bytes(), script)
    except SyntaxError as error:
        raise SettingError("train.command", f"{script}:{error.lineno}: {error.msg}. Correct it.") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level = getattr(node, "level", 0)
            start = script.parents[level - 1 : level] if level else ()
            for alias in node.names:
                yield from _files_of(f"{getattr(node, 'module', None) or ''}.{alias.name}", list(start or roots))


def _files_of(module: str, roots: list[Path]) -> Iterator[Path]:
    """Those of the module and of each package above it."""
    parts = [part for part in module.split(".") if part.isidentifier()]
    for stem in (root.joinpath(*parts[: depth + 1]) for root in roots for depth in range(len(parts))):
        yield from filter(Path.is_file, (stem.with_suffix(".py"), stem / "__init__.py"))
