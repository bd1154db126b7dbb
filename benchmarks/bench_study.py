"""A whole study on shelves, from the command to the ensemble, beside the stock stack.

The peer trains 3 epochs. Ours is run afresh with 1 epoch, then 2, and so on, until its best AP is the peer's or better.
"""

import json
import sys
import tempfile
from pathlib import Path

from shelf_study import GRID, write_study
from side_by_side import ABLATE, DATA, HERE, Run, Table, command

from ablate import load_dataset
from ablate.data.coco_export import write_coco

EPOCHS = (1, 2, 3, 4, 6, 8, 12)


def ours(scratch: Path, epochs: int) -> Run:
    """With no results, and no decoded images in the cache."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    run = command(
        ABLATE,
        "run",
        write_study(folder, {"train.epochs": epochs}),
        "--json",
        cwd=folder,
        ABLATE_CACHE=folder / "cache",
    )
    best, ensemble = (run.answer[name]["metrics"]["ap"] for name in ("best", "ensemble"))
    training = sum({trial["training"]: trial["train_seconds"] for trial in run.answer["trials"]}.values())
    figures = (
        f"best AP {best:.3f}, ensemble {ensemble:.3f}; {run.seconds:.0f} s; the trainings add up to {training:.0f} s"
    )
    print(f"ablate, {epochs} epochs: {figures}", file=sys.stderr)
    return run


def main() -> None:
    table, own, other = Table(__doc__, "s", repeats=1), [], []
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        write_coco(load_dataset(DATA / "shelves"), coco := scratch / "coco", link=True)
        for _ in range(table.repeats):
            folder = Path(tempfile.mkdtemp(dir=scratch))
            peer = command(sys.executable, "-m", "peers.study", coco, json.dumps(GRID), cwd=folder, PYTHONPATH=HERE)
            print(f"The stock stack: {peer.answer}; {peer.seconds:.0f} s", file=sys.stderr)
            for epochs in EPOCHS:
                if (ap := (run := ours(scratch, epochs)).answer["best"]["metrics"]["ap"]) >= peer.answer["best"]:
                    break
            own.append(run)
            other.append(peer)
    table.row(f"A whole study: AP {ap:.3f} in {epochs} epochs", f"stock stack: {peer.answer['best']:.3f}", own, other)


if __name__ == "__main__":
    main()
