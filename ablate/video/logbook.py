"""The CSV files and the events of `ablate queue`, written as they happen."""

import csv
import json
import threading
import time
from collections.abc import Callable, Collection
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from ..data.formulas import defused
from ..errors import InputError
from ..store.files import atomic

COLUMNS = {
    "people": ("camera", "zone", "seconds", "time", "people", "wait_now"),
    "waits": ("camera", "zone", "person", "seconds", "time", "end", "wait", "began", "ended"),
    "crossings": ("camera", "line", "person", "seconds", "time", "direction"),
}
_TEXTS = {
    "alert": "{camera}, {zone}: {rule}. People: {people}.",
    "cleared": "{camera}, {zone}: no longer {rule}. People: {people}.",
    "stream_lost": "{camera}: the stream is lost.",
    "stream_back": "{camera}: the stream is back.",
    "failed": "{camera}: {cause}",
}


class Logbook:
    """For all cameras' threads. With `append`, as for streams, a restart keeps what earlier runs wrote.

    The `replayed` cameras read files from their start, so their earlier rows are always replaced.
    """

    def __init__(
        self, folder: Path, on_event: Callable[[dict[str, Any]], None], *, append: bool, replayed: Collection[str]
    ) -> None:
        self.files = {name: folder / f"{name}.csv" for name in COLUMNS} | {"events": folder / "events.jsonl"}
        self.started: dict[str, float] = {}  # the clock time of each live camera's first frame
        self.events, self._on_event, self._append, self._replayed = 0, on_event, append, replayed
        self._lock, self._stack = threading.Lock(), ExitStack()

    def __enter__(self) -> Self:
        self._refuse_loss()
        self._streams, self._writers = {}, {}
        for name, path in self.files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            if self._append and self._replayed and path.exists():
                self._drop_replayed(name)
            stream = path.open("a" if self._append else "w", 1, "utf-8", newline="")  # flushed line by line
            self._streams[name] = self._stack.enter_context(stream)
            if name in COLUMNS:
                self._writers[name] = csv.DictWriter(stream, COLUMNS[name], lineterminator="\n")
                if not stream.tell():
                    self._writers[name].writeheader()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _refuse_loss(self) -> None:
        for name, path in self.files.items():
            if not path.exists():
                continue
            with path.open(encoding="utf-8", errors="replace") as stream:
                first = stream.readline()
                if first and not first.startswith(",".join(COLUMNS[name]) if name in COLUMNS else '{"camera"'):
                    raise InputError(
                        f"{path}: this file is something else, and would be replaced. Give -o a new folder."
                    )
                if (
                    name in COLUMNS
                    and not self._append
                    and any(row["time"] for row in csv.DictReader(stream, COLUMNS[name]))
                ):
                    raise InputError(f"{path}: it logs a stream, and would be replaced. Give -o a new folder.")

    def _drop_replayed(self, name: str) -> None:
        """Rows with a clock time stay: a stream of that name wrote them."""
        with (
            atomic(self.files[name]) as partial,
            self.files[name].open(encoding="utf-8", errors="replace", newline="") as old,
            partial.open("w", encoding="utf-8", newline="") as new,
        ):
            if name in COLUMNS:
                cameras, clock = set(map(defused, self._replayed)), COLUMNS[name].index("time")
                rows = (row for row in csv.reader(old) if row[clock:] and (row[clock] or row[0] not in cameras))
                csv.writer(new, lineterminator="\n").writerows(rows)
            else:
                starts = tuple(f'{{"camera": {json.dumps(camera)},' for camera in self._replayed)
                new.writelines(line for line in old if not (line.startswith(starts) and '"time": null' in line))

    def write(self, camera: str, table: str, values: dict[str, Any]) -> None:
        rounded = {key: round(value, 3) if isinstance(value, float) else value for key, value in values.items()}
        row: dict[str, Any] = {"camera": camera, **rounded, "time": None}
        if camera in self.started:
            row["time"] = (
                datetime.fromtimestamp(self.started[camera] + row["seconds"]).astimezone().isoformat("T", "seconds")
            )
        with self._lock:
            if table in COLUMNS:
                self._writers[table].writerow({key: defused(v) if isinstance(v, str) else v for key, v in row.items()})
                return
            row["text"] = _TEXTS[row["event"]].format_map(row)
            self._streams["events"].write(json.dumps(row) + "\n")
            self.events += 1
            self._on_event(row)

    def begin(self, camera: str, seconds_ago: float) -> None:
        self.started.setdefault(camera, time.time() - seconds_ago)
