"""Decodes a source in a thread of its own, so that decoding overlaps with inference."""

import math
import threading
import time
from collections import deque
from collections.abc import Iterator
from typing import Self

from .sources import Source
from .tracker import Frame

BUFFER_BYTES = 64 << 20  # of decoded frames
MAX_FRAMES = 256
MAX_LAG = 2.0  # seconds by which the work may trail a stream
POLL = 0.2  # seconds between looks at `stop`


class ReadAhead:
    """The source's items. A file waits for room in the buffer; a stream's oldest frames are `skipped` to make it."""

    def __init__(self, source: Source, stop: threading.Event, *, pixels: bool) -> None:
        self.source, self.skipped, self._stop = source, 0, stop
        self._items: deque[Frame | Exception | None] = deque()
        self._changed, self._closed = threading.Condition(), threading.Event()
        self._thread = threading.Thread(target=self._decode, args=(pixels,), daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._thread.join(2 * self.source.reading.stall + 1)  # a thread that is inside FFmpeg at exit can abort Python

    def __iter__(self) -> Iterator[Frame | None]:
        while not self._stop.is_set():
            with self._changed:
                if not self._changed.wait_for(lambda: self._items, POLL):
                    continue
                item = self._items.popleft()
                self._changed.notify()
            if isinstance(item, StopIteration):
                return
            if isinstance(item, Exception):
                raise item
            yield item

    def _decode(self, pixels: bool) -> None:
        last: Exception = StopIteration()
        started = None
        try:
            for frame in self.source.frames(pixels, self._closed):
                if self._closed.is_set() or (frame and frame.seconds >= self.source.reading.until):
                    break
                started = started or time.monotonic()
                with self._changed:
                    if frame:
                        self._make_room(frame, started)
                    self._items.append(frame)
                    self._changed.notify()
        except Exception as error:
            last = error
        with self._changed:
            self._items.append(last)
            self._changed.notify()

    def _make_room(self, frame: Frame, started: float) -> None:
        room = max(4, min(MAX_FRAMES, BUFFER_BYTES // max(3 * math.prod(frame.size), 1)))
        while self._items and not self._closed.is_set():
            oldest, full, now = self._items[0], len(self._items) >= room, time.monotonic() - started
            on_time = frame.seconds < now + POLL  # frames that come in a burst are early, and can wait
            if (
                self.source.is_live
                and isinstance(oldest, Frame)
                and on_time
                and (full or now - oldest.seconds > MAX_LAG)
            ):
                self._items.popleft()
                self.skipped += 1
            elif full:
                self._changed.wait(POLL)
            else:
                return
