"""Times our code and its peer in turns, so that a busy machine slows both alike."""

import argparse
import statistics
import time
from collections.abc import Callable


class Table:
    """Prints one Markdown row for each comparison: the median time of each side, and its range."""

    def __init__(self, description: str | None) -> None:
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("--repeats", type=int, default=3)
        parser.add_argument("--cpu-time", action="store_true", help="count CPU time over all threads, not wall time")
        options = parser.parse_args()
        self.repeats, self.clock = options.repeats, time.process_time if options.cpu_time else time.perf_counter
        print("| What | Peer | ablate, ms | Peer, ms | Times as fast |\n|---|---|---|---|---|")

    def compare(self, what: str, peer: str, ours: Callable[[], object], theirs: Callable[[], object]) -> None:
        """Call both once beforehand: that compiles the kernels, and is the place to check that they agree."""
        own, other = zip(*[(self._time(ours), self._time(theirs)) for _ in range(self.repeats)], strict=True)
        ratios = [peer_time / own_time for own_time, peer_time in zip(own, other, strict=True)]
        print(f"| {what} | {peer} | {_spread(own)} | {_spread(other)} | {_spread(ratios)} |", flush=True)

    def alone(self, what: str, ours: Callable[[], object]) -> None:
        ours()
        print(f"| {what} | | {_spread([self._time(ours) for _ in range(self.repeats)])} | | |", flush=True)

    def _time(self, function: Callable[[], object]) -> float:
        """Milliseconds per call. A quick call is repeated for a tenth of a second."""
        calls, start = 0, self.clock()
        while (spent := self.clock() - start) < 0.1 or not calls:
            function()
            calls += 1
        return 1000 * spent / calls


def _spread(values: list[float] | tuple[float, ...]) -> str:
    middle = statistics.median(values)
    digits = 0 if middle >= 100 else 1 if middle >= 10 else 2
    return f"{middle:.{digits}f} ({min(values):.{digits}f}-{max(values):.{digits}f})"
