"""The chart of `ablate queue`: each zone's people, and a newcomer's wait, over time."""

from collections.abc import Mapping
from itertools import groupby
from pathlib import Path

from ..store.files import atomic
from ..video.queues import CameraCount, ZoneCount
from .charts import Axis, Plot, Series, extent
from .page import environment


def write_chart(path: Path, cameras: Mapping[str, CameraCount]) -> None:
    zones = [(f"{name}: {zone.name}", _plots(zone)) for name, count in cameras.items() for zone in count.zones]
    lines = [(f"{name}: {line}", ways) for name, count in cameras.items() for line, ways in count.crossings.items()]
    page = environment().get_template("queues.jinja").render(zones=zones, lines=lines)
    with atomic(path) as partial:
        partial.write_bytes(page.encode(errors="replace"))


def _plots(zone: ZoneCount) -> list[Plot]:
    points = list(zone.history.points)
    span = points[-1][0] if points else 0
    unit, length = ("Seconds", 1) if span < 300 else ("Minutes", 60) if span < 18_000 else ("Hours", 3600)
    time, plots = Axis.linear([0, span / length], unit), []
    for column, title, style in ((1, "People", "c0"), (2, "A newcomer's wait (s)", "c1")):
        runs = (list(run) for _, run in groupby(points, lambda point: point[3]))  # a gap breaks the line
        known = ([(p[0] / length, value) for p in run if (value := p[column]) is not None] for run in runs)
        series = [Series(run, f"thin {style}", title) for run in known if run]
        rules = [rule for rule in zone.zone.rules if (rule.wait_over is None) == (column == 1)]
        limits = [Series([(time.low, r.limit), (time.high, r.limit)], "limit", r.name or r.wording) for r in rules]
        if series:
            plots.append(Plot(title, time, Axis.linear([0, *extent(series + limits, 1)], min_step=1), limits + series))
    return plots
