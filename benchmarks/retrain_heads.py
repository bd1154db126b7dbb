"""A champion trained on heads_web meets heads_cctv, with true and with scrambled labels.

    python benchmarks/retrain_heads.py ../shared/data/heads_cctv --results RESULTS

RESULTS holds a run of results/reference/retraining.yaml. Exits 1 if an outcome is not the expected one.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from ablate.data.dataset import Dataset
from ablate.data.duplicates import MIN_CORRELATION, likeness
from ablate.data.ledger import thumbnails_of
from ablate.data.snapshot import read_snapshot


def ablate(expected: str, *arguments: object) -> None:
    command = [sys.executable, "-m", "ablate", *map(str, arguments), "--json"]
    result = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    print(f"\n{result['outcome']}: {result['reason']}")
    for row in [result["gate"]["overall"], *result["gate"]["cameras"]] if result["gate"] else ():
        figures = "{champion:.3f} | {challenger:.3f} | {delta:+.3f} ({low:+.3f} to {high:+.3f})".format(**row)
        print(f"| {row['name']} | {row['images']} | {figures} | {row['verdict']} |", flush=True)
    if result["outcome"] != expected:
        sys.exit(f"Expected {expected}.")


def check_split(data: Dataset) -> None:
    train, val = data.split("train"), data.split("val")
    closest = likeness(thumbnails_of(val.images), thumbnails_of(train.images)).max()
    print(f"\n{len(train)} train and {len(val)} held-out images. The closest pair correlates by {closest:.3f}.")
    if closest >= MIN_CORRELATION:
        sys.exit("A held-out image has a near-duplicate in training.")


def scramble(camera: Path, data: Dataset) -> None:
    """Moves every box of the camera's training images to a random place."""
    rng = np.random.default_rng(0)
    for image in (image for image in data.split("train").images if image.camera == camera.name):
        tree = ElementTree.parse(file := camera / "Annotations" / f"{Path(image.path).stem}.xml")
        for box in tree.iter("bndbox"):
            for axis, side in zip("xy", image.size, strict=True):
                low, high = box.find(f"{axis}min"), box.find(f"{axis}max")
                length = float(high.text) - float(low.text)
                start = rng.uniform(0, side - length)
                low.text, high.text = f"{start:.0f}", f"{start + length:.0f}"
        tree.write(file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("camera", type=Path)
    parser.add_argument("--results", type=Path, required=True)
    options, more = parser.parse_known_args()
    retrain = ["retrain", "heads", "--results", options.results, "--set", "train.epochs=1", *more, "--data"]
    ablate("promoted", *retrain, options.camera)
    check_split(data := read_snapshot(options.results / "heads-retrain" / "study" / "data.snapshot.npz"))
    ablate("unchanged", *retrain, options.camera)
    ablate("rolled_back", "rollback", "heads", "--results", options.results)
    ablate("unchanged", *retrain, options.camera)
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(options.camera, Path(folder, options.camera.name), copy_function=shutil.copyfile)
        scramble(copy, data)
        ablate("kept", *retrain, copy)
        ablate("unchanged", *retrain, copy)


if __name__ == "__main__":
    main()
