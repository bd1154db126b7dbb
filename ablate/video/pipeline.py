"""From a source to tracks: decode, detect, track."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, takewhile
from typing import Any

import cv2
import numpy as np

from ..boxes.detections import Array, Detections
from ..errors import InputError
from .buffer import ReadAhead
from .recorded import Recorded
from .sources import Source
from .tracker import Frame, Tracker

KEPT_GAPS = 1000

Detect = Callable[[Iterable[Array]], Iterator[Detections]]  # from RGB pictures, reading only a batch ahead
Gap = dict[str, Any]  # `start` and `end` in seconds; `end` is None while it lasts
Tracked = Iterator[tuple[Frame, Detections]]


class Pipeline:
    """Read `segments` once. Afterwards `report` says how it went."""

    def __init__(
        self, source: Source, detector: Detect | Recorded, tracker: Tracker, labels: Sequence[int] | None = None
    ) -> None:
        self.source, self.detector, self.tracker, self.labels = source, detector, tracker, labels
        self.stop = threading.Event()
        self.gaps: deque[Gap] = deque(maxlen=KEPT_GAPS)
        self.notes = list(detector.notes) if isinstance(detector, Recorded) else []
        self.frames, self.last = 0, Frame(0, 0.0)
        self._skipped, self._best_score = 0, -np.inf
        if not (source.has_pixels or isinstance(detector, Recorded)):
            raise InputError(f"{source.name}: holds neither frames nor a video for the model to look at.")

    def segments(self, *, keep_pixels: bool = False, on_gap: Callable[[Gap], None] | None = None) -> Iterator[Tracked]:
        """Each is a run of frames without a gap, to be read to its end. `on_gap` hears a gap begin, and end."""
        pixels = keep_pixels or not isinstance(self.detector, Recorded)
        self.tracker.warm_up()
        with ReadAhead(self.source, self.stop, pixels=pixels) as reader:
            items, lost = iter(reader), False

            def is_frame(item: Frame | None) -> bool:
                nonlocal lost
                lost, self._skipped = item is None, reader.skipped
                return not lost

            for first in filter(None, items):
                if lost:
                    self.gaps[-1]["end"], lost = round(first.seconds, 3), False
                    if on_gap:
                        on_gap(self.gaps[-1])
                frames = chain([first], filter(None, takewhile(is_frame, items)))
                yield self.tracker.follow_frames(self._detected(frames, keep_pixels))
                if lost:
                    self.gaps.append({"start": round(self.last.seconds, 3), "end": None})
                    if on_gap:
                        on_gap(self.gaps[-1])

    def report(self) -> dict[str, Any]:
        source, tracker, notes = self.source, self.tracker, list(self.notes)
        if -np.inf < self._best_score < tracker.min_score:
            notes.append(f"No box scored {tracker.min_score:g}, which it takes to start a track. Lower min_score.")
        whole = not (source.problems or source.is_live or self.stop.is_set()) and source.reading.until == np.inf
        if whole and isinstance(self.detector, Recorded) and self.detector.last > self.last.number:
            notes.append(
                f"The detections reach frame {self.detector.last:,}, but the source ends at {self.last.number:,}."
            )
        return {
            "source": source.name,
            "frames": self.frames,
            "seconds": round(self.last.seconds + source.step, 3) if self.frames else 0.0,
            "fps": source.fps,
            "complete": not source.problems,
            "problems": list(source.problems),
            "gaps": list(self.gaps),
            "skipped_frames": self._skipped,
            "notes": notes,
            "settings": tracker.settings.model_dump(mode="json", exclude_none=True)
            | ({"min_score": tracker.min_score} if np.isfinite(tracker.min_score) else {}),
        }

    def _detected(self, frames: Iterator[Frame], keep_pixels: bool) -> Tracked:
        pairs: Tracked
        if isinstance(detector := self.detector, Recorded):
            pairs = ((frame, detector.at(frame)) for frame in frames)
        else:
            shown: deque[Frame] = deque()

            def pictures() -> Iterator[Array]:
                for frame in frames:
                    shown.append(frame if keep_pixels else replace(frame, pixels=None))
                    yield cv2.cvtColor(frame.pixels, cv2.COLOR_BGR2RGB)

            pairs = ((shown.popleft(), found) for found in detector(pictures()))
        for frame, found in pairs:
            wanted = found if self.labels is None else found[np.isin(found.labels, self.labels)]
            self.frames, self.last = self.frames + 1, Frame(frame.number, frame.seconds, frame.size)
            self._best_score = max(self._best_score, wanted.scores.max(initial=-np.inf))
            yield frame, wanted
