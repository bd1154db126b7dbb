"""A folder in S3 as the readers need it: a local tree of links to the copies of its objects."""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from filelock import FileLock

from .. import s3
from ..errors import InputError
from .cache_home import cache_folder
from .facts import digest_of
from .frames import video_and_frame
from .readers.tree import Tree, suffix_of, walk
from .remote import OBJECTS, ChangedError, Version, download, object_cache

FOLDERS = "s3-folders"
# No reader opens these, and they may be larger than all the rest.
NOT_DATA = frozenset({".zip", ".tar", ".gz", ".tgz", ".7z", ".rar", ".pt", ".pth", ".ckpt", ".safetensors", ".onnx"})
MAX_DEPTH = 512  # a key has at most 1,024 bytes


def mirror(uri: object) -> Path:
    """The folder or label file at `uri`, as it is now. Only what has changed is downloaded."""
    bucket, key = s3.split(uri)
    if "." in key.split("/") or ".." in key.split("/"):
        raise InputError(f"s3://{bucket}/{key}: S3 has no . or .. folders. Write the address out.")
    is_file = bool(key) and _has_content(bucket, key)
    folder = key.rpartition("/")[0] if is_file else key
    top = _synchronise(bucket, folder)
    if folder and Tree(top / key).root != top / folder:  # it holds labels, and their images lie beside it
        top = _synchronise(bucket, folder.rpartition("/")[0])
    return top / key


def pinned(path: str) -> str:
    """The copy that a link in a mirror points at now. It stays when the link moves on."""
    frame = video_and_frame(path)
    with suppress(OSError, ValueError):  # a missing image has no link
        return f"{frame[0].readlink()}#{frame[1]}" if frame else str(Path(path).readlink())
    return path


def with_addresses(text: str) -> str:
    """A message that names objects by their S3 addresses, and not by their copies."""
    return re.sub(rf"{re.escape(str(object_cache().parent))}/(?:{OBJECTS}|{FOLDERS})/[^/]+/", "s3://", text)


def _has_content(bucket: str, key: str) -> bool:
    """Some tools mark a folder with an empty object of its name."""
    with s3.reaching(f"s3://{bucket}", key):
        first = s3.client().list_objects_v2(Bucket=bucket, Prefix=key, MaxKeys=1).get("Contents", ())
    return any(found["Key"] == key and found["Size"] for found in first)


def _listing(bucket: str, folder: str) -> Iterator[Version]:
    prefix = f"{folder}/".lstrip("/")
    with s3.reaching(f"s3://{bucket}", folder):
        found = list(s3.objects(bucket, prefix))
    folders = {str(above) for name in {each["Key"].rpartition("/")[0] for each in found} for above in _and_above(name)}
    for each in found:
        key = each["Key"]
        hidden = any(part[:1] in ("", ".") for part in key.removeprefix(prefix).split("/"))  # and so no `..` either
        if not (hidden or key in folders or suffix_of(key) in NOT_DATA):
            yield Version(bucket, key, each["ETag"].strip('"'), each["Size"])


def _and_above(folder: str) -> list[PurePosixPath]:
    return [PurePosixPath(folder), *PurePosixPath(folder).parents]


def _download_folder(bucket: str, folder: str, attempts: int = 3) -> list[Version]:
    if not (versions := list(_listing(bucket, folder))):
        raise InputError(f"s3://{bucket}/{folder}: no data lies there. Give a data set's folder or its label file.")
    try:
        download(versions)
    except ChangedError:  # somebody is uploading
        if attempts == 1:
            raise
        return _download_folder(bucket, folder, attempts - 1)
    return versions


def _synchronise(bucket: str, folder: str) -> Path:
    """Gives the local folder that stands for the bucket. It holds nothing outside `folder`."""
    home = cache_folder(f"{FOLDERS}/{digest_of(f'{bucket}/{folder}'.encode())}").absolute()
    top, cache = home / bucket, object_cache()
    with FileLock(home / ".lock"):
        versions = _download_folder(bucket, folder)
        wanted = {top / version.key: version.file(cache) for version in versions}
        for link in [top / folder / name for name in walk(top / folder, MAX_DEPTH)]:
            if link not in wanted:
                link.unlink()
                with suppress(OSError):  # its folder still holds others
                    os.removedirs(link.parent)
        for link, copy in wanted.items():
            if not (link.is_symlink() and link.readlink() == copy):
                link.parent.mkdir(parents=True, exist_ok=True)
                (fresh := home / f".{uuid.uuid4().hex}").symlink_to(copy)
                fresh.replace(link)
    return top
