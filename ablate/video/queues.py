"""One camera's zones, lines and rules, followed through its tracks."""

import math
import statistics
from collections import Counter, deque
from collections.abc import Callable, Iterable
from typing import Any

from ..boxes.detections import Detections
from .crossings import Crossing, LineWatch, Visit, ZoneWatch
from .layout import Camera, Rule, Zone, in_pixels
from .people import Gone, People
from .tracker import Frame
from .waits import Waits

SMOOTHING = 2.0  # seconds, over which rules see the median count
CHART_POINTS = 1000  # a history keeps from half as many to this many

Emit = Callable[[str, dict[str, Any]], None]  # a row of `people`, `waits`, `crossings` or `events`


class History:
    """A chart's points, in bounded memory: each stands for twice as many samples whenever there are too many."""

    def __init__(self) -> None:
        self.points: list[tuple[float, float, float | None, int]] = []  # seconds, people, wait, and the segment
        self._stride, self._pending = 1, 0

    def add(self, seconds: float, people: float, wait: float | None, segment: int) -> None:
        if self._pending and self.points[-1][3] == segment:
            start, mean, _, _ = self.points[-1]
            self.points[-1] = start, mean + (people - mean) / (self._pending + 1), wait, segment
        else:
            self.points.append((seconds, people, wait, segment))
            self._pending = 0
        self._pending = (self._pending + 1) % self._stride
        if len(self.points) >= CHART_POINTS and not self._pending:
            pairs = zip(self.points[::2], self.points[1::2], strict=False)
            self.points, self._stride = [(a[0], (a[1] + b[1]) / 2, b[2], a[3]) for a, b in pairs], 2 * self._stride


class Alarm:
    def __init__(self, rule: Rule) -> None:
        self.rule, self.raised = rule, False
        self.since: float | None = None  # when things began to call for the other state

    def changes(self, value: float, now: float) -> bool:
        rule = self.rule
        limit = rule.clear_at if self.raised and rule.clear_at is not None else rule.limit
        if (rule.sign * (value - limit) > 0) == self.raised:
            self.since = None
            return False
        self.since = now if self.since is None else self.since
        if now - self.since < (rule.clear_after if self.raised else rule.lasting):
            return False
        self.raised, self.since = not self.raised, None
        return True


class ZoneCount:
    def __init__(self, name: str, zone: Zone, interval: float, emit: Emit) -> None:
        self.name, self.zone, self._interval, self._emit = name, zone, interval, emit
        self.waits, self.history = Waits(zone.doors), History()
        self._alarms = [Alarm(rule) for rule in zone.rules]
        self._recent: deque[tuple[float, int]] = deque()
        self._row: list[tuple[float, int]] = []  # the frames of the present interval: seconds, and people
        self._segment = self._people = self._most = self._alerts = 0
        self._seconds = self._person_seconds = 0.0

    def count(self, people: int, now: float, longest_stay: Callable[[], float]) -> None:
        if self._row and self._slot(now) != self._slot(self._row[0][0]):
            self._write_row()
        elapsed = now - self._recent[-1][0] if self._recent else 0.0
        self._seconds, self._person_seconds = self._seconds + elapsed, self._person_seconds + people * elapsed
        self.waits.occupied(elapsed * bool(people))
        self._row.append((now, people))
        self._recent.append((now, people))
        while now - self._recent[0][0] > SMOOTHING:
            self._recent.popleft()
        self._people = statistics.median_low([count for _, count in self._recent])
        for alarm in self._alarms:
            wait, rule = self._wait_now(), alarm.rule
            # Until someone has left there is no estimate, and a till that nobody staffs must still raise the alarm.
            value = self._people if rule.wait_over is None else longest_stay() if wait is None else wait
            if alarm.changes(value, now):
                self._alerts += alarm.raised
                kind, name = "alert" if alarm.raised else "cleared", rule.name or rule.wording
                event = {"event": kind, "seconds": now, "zone": self.name, "rule": name, "people": self._people}
                self._emit("events", event | {"wait_now": wait})

    def record(self, visits: Iterable[Visit]) -> None:
        for visit in (visit for visit in visits if visit.end - visit.start >= self.zone.min_wait):
            self.waits.add(visit)
            times = {"seconds": visit.start, "end": visit.end, "wait": visit.end - visit.start}
            self._emit(
                "waits",
                {"zone": self.name, "person": visit.person, **times, "began": visit.began, "ended": visit.ended},
            )

    def pause(self) -> None:
        """At a gap, or at the end. An alert stays raised, but no rule counts time in which nothing was seen."""
        if self._row:
            self._write_row()
        self._recent.clear()
        self._segment += 1
        for alarm in self._alarms:
            alarm.since = None

    def summary(self) -> dict[str, Any]:
        mean = round(self._person_seconds / self._seconds, 3) if self._seconds else None
        return {
            "zone": self.name,
            "people": {"mean": mean, "max": self._most, "last": self._people},
            "wait": self.waits.summary() | {"now": self._wait_now()},
            "alerts": self._alerts,
        }

    def _slot(self, seconds: float) -> int:
        return math.floor(seconds / self._interval + 1e-6)

    def _wait_now(self) -> float | None:
        wait = self.waits.for_newcomer(self._people)
        return wait and round(wait, 1)

    def _write_row(self) -> None:
        seconds, people = self._row[0][0], statistics.median_low([count for _, count in self._row])
        self._row, self._most, wait = [], max(self._most, people), self._wait_now()
        self.history.add(seconds, people, wait, self._segment)
        self._emit("people", {"zone": self.name, "seconds": seconds, "people": people, "wait_now": wait})


class CameraCount:
    def __init__(self, camera: Camera, interval: float, emit: Emit) -> None:
        self.camera, self._emit = camera, emit
        self.zones = [ZoneCount(name, zone, interval, emit) for name, zone in camera.zones.items()]
        self.crossings: dict[str, Counter[str]] = {name: Counter(forward=0, backward=0) for name in camera.lines}

    def follow(self, segment: Iterable[tuple[Frame, Detections]]) -> None:
        """Frames without a gap. Whoever is in sight at either end gives a lower bound of their wait."""
        people = People(self.camera.anchor == "feet", self.camera.rejoin)
        zones: dict[ZoneCount, ZoneWatch] = {}
        lines: dict[str, LineWatch] = {}

        def release(gone: Gone) -> None:
            for count, zone in zones.items():
                count.record(zone.release(gone))
            for name, line in lines.items():
                self._record(name, line.release(gone))

        try:
            for frame, tracks in segment:
                if not (zones or lines):
                    zones = {z: ZoneWatch(in_pixels(z.zone.polygon, frame.size), z.zone.settle) for z in self.zones}
                    lines = {name: LineWatch(in_pixels(ends, frame.size)) for name, ends in self.camera.lines.items()}
                present, gone = people.update(frame, tracks, doors=any(count.waits.may_have_door for count in zones))
                release(gone)
                for count, zone in zones.items():
                    inside, visits = zone.update(present, frame.seconds)
                    count.record(visits)
                    count.count(inside, frame.seconds, zone.longest_stay)
                for name, line in lines.items():
                    self._record(name, line.update(present, frame.seconds))
        finally:
            release(people.end())
            for count in zones:
                count.pause()

    def _record(self, line: str, crossings: Iterable[Crossing]) -> None:
        for one in crossings:
            self.crossings[line][one.direction] += 1
            self._emit(
                "crossings", {"line": line, "person": one.person, "seconds": one.seconds, "direction": one.direction}
            )
