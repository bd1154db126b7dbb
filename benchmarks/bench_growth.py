"""A training and a study at ten times the size, from start to exit, on drawn shelves of 150 objects.

The study is that of the `study` row, with the tiny backbone at half the resolution: its other stages then weigh more.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from drawn_shelves import drawn_shelves
from shelf_study import write_study
from side_by_side import ABLATE, HERE, Run, Table, command

TRAIN, VAL, OBJECTS, SIDE = 120, 30, 150, 320


def drawn(folder: Path, times: int) -> Path:
    drawn_shelves(data := folder / "data", times * TRAIN, OBJECTS, (SIDE, SIDE), times * VAL)
    return data


def training(folder: Path, times: int) -> tuple[str, Run]:
    words = sys.executable, HERE / "one_training.py", drawn(folder, times), SIDE, SIDE, 1, 0
    run = command(*words, ABLATE_CACHE=folder / "cache", OMP_NUM_THREADS=1)
    return f"One default training: an epoch of {times * TRAIN:,} images", run


def study(folder: Path, times: int, seeds: int = 1) -> tuple[str, Run]:
    base = {"train.epochs": 1, "model.backbone": "tiny"}
    file = write_study(folder, base, drawn(folder, times), [128, 160], seeds)
    run = command(ABLATE, "run", file, cwd=folder, ABLATE_CACHE=folder / "cache")
    return f"A study of {12 * seeds} trials on {times * (TRAIN + VAL):,} images", run


if __name__ == "__main__":
    cases = {"training": (training, [(1,), (10,)]), "study": (study, [(1,), (10,), (1, 10)])}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=cases, default=cases)
    results = Table(parser, "s", repeats=1)
    for measure, sizes in map(cases.get, results.options.rows):
        for turn, size in enumerate(sizes[:1] + sizes * results.repeats):
            with tempfile.TemporaryDirectory() as scratch:
                what, run = measure(Path(scratch), *size)
            if turn:  # the first one compiles the kernels
                results.row(what, "", [run])
