"""Content keys: the same content gives the same key, on any machine and under any path."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..boxes.detections import Array
from ..data.dataset import Dataset

KEY_LENGTH = 24  # hex digits; 96 bits


def digest(*parts: Any) -> str:
    """Of JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:KEY_LENGTH]


def digest_arrays(arrays: Mapping[str, Array]) -> str:
    hasher = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        hasher.update(f"{name} {array.dtype} {array.shape}".encode())
        hasher.update(b"\0".join(array) if array.dtype == object else np.ascontiguousarray(array).tobytes())
    return hasher.hexdigest()[:KEY_LENGTH]


def digest_images(data: Dataset) -> str:
    return digest([image.digest for image in data.images])


def digest_data(data: Dataset) -> str:
    """Of the images and all their labels. Class names are left out, so that renaming one retrains nothing."""
    arrays = data.truth.to_arrays() | {"labelled": data.labelled}
    if data.heads is not None and data.heads_labelled is not None:
        arrays |= {f"heads.{name}": rows for name, rows in data.heads.to_arrays().items()}
        arrays["heads.labelled"] = data.heads_labelled
    return digest(digest_images(data), digest_arrays(arrays))
