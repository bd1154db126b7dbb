"""The time that one default training takes to reach the AP with which a peer ends, from start to exit.

The peer trains once. For each repeat, ours takes another seed, and trains afresh for 1 epoch, then 2, and so on, until
it gets there. Each side has one core, as in a study, and as many rows run at once as there are cores.
"""

import argparse
import os
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from side_by_side import DATA, HERE, PEER_PYTHON, Run, Table, command

from ablate import load_dataset
from ablate.data.coco_export import write_coco

EPOCHS = (1, 2, 3, 4, 6, 8, 12, 20)
YOLO_EPOCHS = 20
ROWS = {  # the data and the canvas, longest row first
    "heads_web": ("heads_web", (480, 320)),
    "shelves": ("shelves", (320, 320)),
    "yolo": ("shelves", (320, 320)),
    "pedestrians": ("pedestrians", (320, 256)),
}


def compare(table: Table, row: str) -> None:
    name, size = ROWS[row]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        run = partial(command, cwd=folder, PYTHONPATH=HERE, OMP_NUM_THREADS=1)
        write_coco(load_dataset(DATA / name), coco := folder / "coco", link=True)
        if row == "yolo":  # with no network at all
            data = shutil.copytree(DATA / name, folder / "copy", copy_function=shutil.copyfile) / "data.yaml"
            words = "unshare", "--map-root-user", "--net", PEER_PYTHON, "-m", "peers.yolo", data, size[0], YOLO_EPOCHS
            peer, theirs = f"YOLO11n from scratch, {YOLO_EPOCHS} epochs", run(*words)
        else:
            peer, theirs = "torchvision RetinaNet, 3 epochs", run(sys.executable, "-m", "peers.retinanet", coco, *size)
        goal = theirs.answer["ap"]
        print(f"{row}: the peer ends at AP {goal:.3f} after {theirs.seconds:.0f} s", file=sys.stderr)

        def reach(seed: int) -> tuple[int, Run]:
            for epochs in EPOCHS:
                cache = tempfile.mkdtemp(dir=folder)
                ours = run(sys.executable, HERE / "one_training.py", coco, *size, epochs, seed, ABLATE_CACHE=cache)
                print(f"{row}: {epochs} epochs give {ours.answer} in {ours.seconds:.0f} s", file=sys.stderr)
                if ours.answer["ap"] >= goal:
                    break
            return epochs, ours

        epochs, runs = zip(*map(reach, range(table.repeats)), strict=True)
    reached = ", ".join(f"{each.answer['ap']:.3f} in {count}" for count, each in zip(epochs, runs, strict=True))
    table.row(f"{name}, {size[0]} x {size[1]}: AP {reached} epochs", f"{peer}: {goal:.3f}", runs, [theirs])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    results = Table(parser, "s", repeats=2)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(partial(compare, results), results.options.rows))
