"""Runs a bundle in a process of its own, with its own version of the user's modules."""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ..boxes.detections import DetectionSet
from ..data.clips import clips_of
from ..data.dataset import Dataset
from ..errors import InputError
from .model import Model


def detect(bundle: Path, data: Dataset) -> DetectionSet:
    return Model(bundle, trust_code=True).on_dataset(data)


def detect_with(code: Path, bundle: Path, data: Dataset) -> DetectionSet:
    """This process may have imported other modules under the names of those in `code`."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(code), *sys.path]), "PYTHONDONTWRITEBYTECODE": "1"}
    files = [image.path for image in data.images], [clip.images.tolist() for clip in clips_of(data)]
    with TemporaryDirectory() as scratch:
        boxes = Path(scratch, "boxes.npz")
        command = [sys.executable, "-P", "-m", __name__, str(bundle), str(boxes)]
        ended = subprocess.run(command, input=json.dumps(files), env=environment, capture_output=True, text=True)
        if ended.returncode:
            raise InputError(f"{bundle}: it cannot be run. {ended.stderr.strip().rpartition(chr(10))[2]}")
        with np.load(boxes, allow_pickle=False) as arrays:
            return DetectionSet.from_arrays(dict(arrays))


if __name__ == "__main__":
    found = Model(Path(sys.argv[1]), trust_code=True).on_files(*json.load(sys.stdin))
    np.savez(sys.argv[2], allow_pickle=False, **found.to_arrays())
