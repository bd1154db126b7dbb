"""Images that lie in a machine's cache, and that any other machine can get for itself.

An S3 object's copy lies at <cache>/s3-objects/<size>-<ETag>/<bucket>/<key>. So its path says what to fetch, and a path
always stands for the same bytes, whatever happens to the object later.
"""

import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self
from urllib.parse import quote, unquote

from filelock import FileLock
from rich.console import Console

from .. import s3
from ..errors import InputError
from ..outages import patiently
from .cache_home import cache_folder
from .dataset import Dataset
from .frames import SPARE_BYTES, video_and_frame

OBJECTS = "s3-objects"
CONTENT = ".content"
THREADS = 24  # a download mostly waits
ANNOUNCED_BYTES = 50 << 20
_OBJECT = re.compile(rf"/{OBJECTS}/(\d+)-([^/]+)/([^/]+)/(.+)", re.DOTALL)
_SCENE = re.compile(r"/scenes/([0-9a-f]{16})/(images/[^/]+)$")


class ChangedError(InputError):
    """The object is no longer the version that was listed."""


@dataclass(frozen=True)
class Version:
    """Of an S3 object."""

    bucket: str
    key: str
    etag: str  # without its quotes
    size: int  # bytes

    @classmethod
    def behind(cls, path: str) -> Self | None:
        """The one that this path, in any machine's cache, is a copy of. For a frame, that of its video."""
        if OBJECTS not in path:
            return None
        frame = video_and_frame(path)
        match = _OBJECT.search(str(frame[0]) if frame else path)
        return cls(match[3], match[4], unquote(match[2]), int(match[1])) if match else None

    def file(self, cache: Path) -> Path:
        return cache / f"{self.size}-{quote(self.etag, safe='')}" / self.bucket / self.key

    def is_whole(self, file: Path) -> bool:
        with suppress(FileNotFoundError):
            return file.stat().st_size == self.size
        return False

    def download(self, cache: Path) -> None:
        """A renamed or copied object keeps its ETag, so the content also gets a name that leaves the key out."""
        target, content = self.file(cache), replace(self, key=CONTENT).file(cache)
        target.parent.mkdir(parents=True, exist_ok=True)
        if not self.is_whole(content):
            with _replacing(content, cache) as file:
                self._ask(partial(self._save, file))
        with _replacing(target, cache) as file:
            try:
                file.hardlink_to(content)
            except OSError:  # the file system has no links, or no more for this file
                shutil.copyfile(content, file)

    def check(self) -> None:
        self._ask(lambda **request: s3.client().head_object(**request))

    def _save(self, file: Path, **request: str) -> None:
        with s3.client().get_object(**request)["Body"] as body, file.open("wb") as stream:
            shutil.copyfileobj(body, stream)

    def _ask(self, send: Callable[..., object]) -> None:
        try:
            with s3.reaching(f"s3://{self.bucket}", self.key):
                send(Bucket=self.bucket, Key=self.key, IfMatch=f'"{self.etag}"')
        except (FileNotFoundError, FileExistsError):
            raise ChangedError(
                f"s3://{self.bucket}/{self.key} was changed or removed while it was in use. Run the command again."
            ) from None


def object_cache() -> Path:
    return cache_folder(OBJECTS).absolute()


def download(versions: Iterable[Version]) -> None:
    """Those that this machine lacks. Its processes take turns, so each is fetched once."""
    cache = object_cache()
    if not (missing := [version for version in set(versions) if not version.is_whole(version.file(cache))]):
        return
    with FileLock(cache / "lock"):
        missing = [version for version in missing if not version.is_whole(version.file(cache))]
        size = sum(version.size for version in missing)
        if size + SPARE_BYTES > shutil.disk_usage(cache).free:
            raise InputError(f"{cache}: no room for {size / 1e9:.1f} GB from S3. Point ABLATE_CACHE at a larger disk.")
        if size > ANNOUNCED_BYTES:
            Console(stderr=True).print(f"Downloading {len(missing):,} files, {size / 1e6:,.0f} MB", highlight=False)
        s3.client()  # made once, and not by every thread
        pool = ThreadPoolExecutor(THREADS)
        try:
            list(pool.map(lambda version: version.download(cache), missing))
        finally:
            pool.shutdown(cancel_futures=True)


def local_paths(paths: list[str]) -> list[str]:
    """Where this machine has each image, after fetching or making what it lacks. Other paths stay as they are."""
    versions = list(map(Version.behind, paths))
    if not any(versions):
        return list(map(_own_scene, paths))
    patiently(lambda: download(filter(None, versions)))
    cache = object_cache()
    return [
        f"{version.file(cache)}{path.rpartition(version.key)[2]}" if version else _own_scene(path)  # with its #frame
        for path, version in zip(paths, versions, strict=True)
    ]


def on_this_machine(data: Dataset) -> Dataset:
    """The same data, with a file behind every image's `path`."""
    before = [image.path for image in data.images]
    if (after := local_paths(before)) == before:
        return data
    return replace(
        data, images=tuple(replace(image, path=path) for image, path in zip(data.images, after, strict=True))
    )


def check_access(path: str) -> None:
    """Raises at once where `read_image` would wait for S3, or would get by on a copy."""
    if version := Version.behind(path):
        version.check()


@contextmanager
def _replacing(target: Path, cache: Path) -> Iterator[Path]:
    file = cache / f"{uuid.uuid4().hex}.partial"
    try:
        yield file
        file.replace(target)
    finally:
        file.unlink(missing_ok=True)


def _own_scene(path: str) -> str:
    if (match := _SCENE.search(path)) and not os.path.exists(path):  # noqa: PTH110 (it runs for each image)
        from .scenes.folder import scenes_folder

        if (folder := scenes_folder()).name == match[1]:
            return str(folder / match[2])
    return path
