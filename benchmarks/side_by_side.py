"""Times our code and its peer in turns, so that a busy machine slows both alike. Memory is measured as on Linux."""

import argparse
import ctypes
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

HERE = Path(__file__).resolve().parent
DATA = Path(os.environ.get("BENCH_DATA", HERE.parents[1] / "shared/data"))
PEER_PYTHON = os.environ.get("PEER_PYTHON", str(HERE.parent / ".venv/peers/bin/python"))
ABLATE = Path(sys.executable).with_name("ablate")


class Table:
    """Prints one Markdown row for each comparison: the median time of each side, its range, and the peak memory."""

    def __init__(self, parser: argparse.ArgumentParser | str | None, unit: str = "ms", repeats: int = 3) -> None:
        if not isinstance(parser, argparse.ArgumentParser):
            parser = argparse.ArgumentParser(description=parser)
        parser.add_argument("--repeats", type=int, default=repeats)
        self.options = parser.parse_args()
        self.repeats, self._per_second = self.options.repeats, {"ms": 1000, "s": 1}[unit]
        print(f"| What | Peer | ablate, {unit} | Peer, {unit} | Times as fast | Peak MiB |\n|---|---|---|---|---|---|")

    def compare(self, what: str, peer: str, ours: Callable[[], object], theirs: Callable[[], object]) -> None:
        """Call both once beforehand: that compiles the kernels, and is the place to check that they agree."""
        self.row(what, peer, *zip(*[(call(ours), call(theirs)) for _ in range(self.repeats)], strict=True))

    def alone(self, what: str, ours: Callable[[], object]) -> None:
        ours()
        self.row(what, "", [call(ours) for _ in range(self.repeats)])

    def row(self, what: str, peer: str, ours: Sequence["Run"], theirs: Sequence["Run"] = ()) -> None:
        """A peer that ran once is compared with each of our runs."""
        times = [spread([run.seconds * self._per_second for run in side]) for side in (ours, theirs)]
        ratios = [theirs[index % len(theirs)].seconds / run.seconds for index, run in enumerate(ours) if theirs]
        peaks = " / ".join(f"{max(run.mebibytes for run in side):,.0f}" for side in (ours, theirs) if side)
        print(f"| {what} | {peer} | {times[0]} | {times[1]} | {spread(ratios)} | {peaks} |", flush=True)


@dataclass(frozen=True)
class Run:
    seconds: float
    mebibytes: float
    output: str = ""

    @property
    def answer(self) -> Any:
        """The JSON that a command printed."""
        return json.loads(self.output)


def call(function: Callable[[], object]) -> Run:
    """A quick call is repeated for a tenth of a second. Its memory is what it adds to this process's."""
    ctypes.CDLL(None).malloc_trim(0)  # or the call would live on what earlier ones freed
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before, calls, start = _high_water(), 0, time.perf_counter()
    while (spent := time.perf_counter() - start) < 0.1 or not calls:
        function()
        calls += 1
    return Run(spent / calls, _high_water() - before)


def command(*words: object, cwd: Path | None = None, sampled: bool = True, **variables: object) -> Run:
    """From start to exit. Its memory is the proportional set size of all its processes, if `sampled`."""
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    arguments, peak, ended, start = [*map(str, words)], 0, threading.Event(), time.perf_counter()

    def watch() -> None:
        nonlocal peak
        while sampled and not ended.wait(min(max((time.perf_counter() - start) / 10, 0.03), 5)):
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_full_info().pss for each in (process, *process.children(True))))

    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(arguments, cwd=cwd, env=environment, stdout=subprocess.PIPE, stderr=log, text=True)
        threading.Thread(target=watch).start()
        try:
            output, _ = process.communicate()
        finally:
            ended.set()
        if process.returncode:
            log.seek(0)
            sys.exit(f"{' '.join(arguments)} failed:\n{log.read()[-4000:]}")
    return Run(time.perf_counter() - start, peak / 2**20, output)


def spread(values: Sequence[float]) -> str:
    if not values:
        return ""
    middle = statistics.median(values)
    digits = 0 if middle >= 100 else 1 if middle >= 10 else 2
    return f"{middle:.{digits}f}" + f" ({min(values):.{digits}f}-{max(values):.{digits}f})" * (len(values) > 1)


def _high_water() -> float:
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
