"""Lays out the shelves for results/reference/distillation.md: a quarter stay labelled, and the rest lose their labels.

python benchmarks/distil_shelves.py ../shared/data/shelves FOLDER
"""

import argparse
import shutil
from pathlib import Path

STUDIES = Path(__file__).parents[1] / "results" / "reference" / "distillation"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shelves", type=Path)
    parser.add_argument("folder", type=Path, help="a new folder, outside the project")
    options = parser.parse_args()
    labelled, frames = options.folder / "labelled", options.folder / "frames"
    shutil.copytree(options.shelves, labelled, copy_function=shutil.copyfile)
    shutil.copytree(STUDIES, options.folder, dirs_exist_ok=True)
    frames.mkdir()
    images = sorted((labelled / "images" / "train").iterdir())
    kept = sorted({image.name[:6] for image in images})[::4]  # C1_P02 names a shelf
    for image in (image for image in images if image.name[:6] not in kept):
        image.rename(frames / image.name)
        (labelled / "labels" / "train" / f"{image.stem}.txt").unlink()


if __name__ == "__main__":
    main()
