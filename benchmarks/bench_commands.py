"""The commands that must feel instant, from start to exit."""

import tempfile
from pathlib import Path

from shelf_study import write_study
from side_by_side import ABLATE, Run, Table, command


def main() -> None:
    table = Table(__doc__, "s")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        study = write_study(folder, {"train.epochs": 1, "train.fraction": 0.15})
        table.row(
            "The first run of 12 trials, with next to no training", "", [command(ABLATE, "run", study, cwd=folder)]
        )
        commands = {
            "`ablate --help`": ["--help"],
            "`plan`, 12 trials": ["plan", study],
            "`plan`, 1,200 trials": ["plan", study, "--set", "seeds=100"],
            "A rerun with nothing to do, 12 trials": ["run", study],
        }
        for what, words in commands.items():
            # Sampling the memory slows so short a command, so it gets a run of its own.
            peak = command(ABLATE, *words, cwd=folder).mebibytes
            timed = [command(ABLATE, *words, cwd=folder, sampled=False) for _ in range(table.repeats)]
            table.row(what, "", [Run(run.seconds, peak) for run in timed])


if __name__ == "__main__":
    main()
