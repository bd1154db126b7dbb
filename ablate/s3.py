"""S3 and servers like it. Keys, region and endpoint come from the usual AWS variables and files, on each machine."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from .errors import InputError
from .outages import OutageError

_URI = re.compile(r"(?i)s3:/+(.*)", re.DOTALL)  # one slash too, which is what `Path` leaves of two


def is_s3(text: object) -> bool:
    return _URI.match(str(text)) is not None


def split(uri: object) -> tuple[str, str]:
    """The bucket, and the key with no slash at either end."""
    bucket, _, key = _URI.sub(r"\1", str(uri)).partition("/")
    if not re.fullmatch(r"[\w.-]+", bucket):  # the address is not repeated, as it may hold a key
        raise InputError("Write an S3 address as s3://BUCKET/FOLDER. Keys go in AWS_ACCESS_KEY_ID and the like.")
    return bucket, key.strip("/")


@cache
def client() -> Any:
    import boto3
    from botocore.config import Config

    config = Config(connect_timeout=10, retries={"mode": "standard", "max_attempts": 2}, max_pool_connections=32)
    return boto3.session.Session().client("s3", config=config)


os.register_at_fork(after_in_child=client.cache_clear)  # a loader's workers must not share its connections


@contextmanager
def reaching(address: str, name: str) -> Iterator[None]:
    """Turns boto's errors into ours. A failed condition becomes `FileExistsError`."""
    from botocore import exceptions

    try:
        yield
    except (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError) as error:
        raise OutageError(f"{address} cannot be reached ({type(error).__name__}).") from error
    except exceptions.BotoCoreError as error:
        raise InputError(f"{address}: {error}. Check this machine's AWS keys and endpoint.") from error
    except exceptions.ClientError as error:
        code, status = error.response["Error"]["Code"], error.response["ResponseMetadata"]["HTTPStatusCode"]
        if status >= 500 or status in (408, 429) or code == "RequestTimeout":
            raise OutageError(f"{address} answers {code}.") from error
        if status == 404 and code != "NoSuchBucket":
            raise FileNotFoundError(f"{address}/{name} does not exist.") from error
        if status in (409, 412):
            raise FileExistsError(name) from error
        raise InputError(f"{address} answers {code}. Check the bucket's name, and the AWS keys.") from error


def objects(bucket: str, prefix: str) -> Iterator[dict[str, Any]]:
    for page in client().get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix):
        yield from (found for found in page.get("Contents", ()) if not found["Key"].endswith("/"))


def download_folder(uri: str, folder: Path) -> Path:
    bucket, key = split(uri)
    prefix = f"{key}/".lstrip("/")
    for found in objects(bucket, prefix):
        target = folder / found["Key"].removeprefix(prefix)
        if not target.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"{uri}: the object {found['Key']} names a place outside its folder.")
        target.parent.mkdir(parents=True, exist_ok=True)
        client().download_file(bucket, found["Key"], str(target))
    return folder
