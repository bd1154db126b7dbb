"""Runs a bundle in a process of its own, with its own version of the user's modules."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ..boxes.detections import DetectionSet
from ..errors import InputError
from .model import Model


def detect(bundle: Path, paths: Sequence[str]) -> DetectionSet:
    return DetectionSet.stack(list(Model(bundle, trust_code=True).stream(paths)))


def detect_with(code: Path, bundle: Path, paths: Sequence[str]) -> DetectionSet:
    """This process may have imported other modules under the names of those in `code`."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(code), *sys.path]), "PYTHONDONTWRITEBYTECODE": "1"}
    with TemporaryDirectory() as scratch:
        boxes = Path(scratch, "boxes.npz")
        command = [sys.executable, "-P", "-m", __name__, str(bundle), str(boxes)]
        ended = subprocess.run(command, input=json.dumps(paths), env=environment, capture_output=True, text=True)
        if ended.returncode:
            raise InputError(f"{bundle}: it cannot be run. {ended.stderr.strip().rpartition(chr(10))[2]}")
        with np.load(boxes, allow_pickle=False) as arrays:
            return DetectionSet.from_arrays(dict(arrays))


if __name__ == "__main__":
    np.savez(sys.argv[2], allow_pickle=False, **detect(Path(sys.argv[1]), json.load(sys.stdin)).to_arrays())
