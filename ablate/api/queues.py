"""`ablate queue`: people, waits, crossings and events for the cameras of one file."""

import math
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ..errors import InputError
from ..recipe import Track
from ..report.queues import write_chart
from ..store.files import write_json
from ..video.drawing import draw_layout
from ..video.layout import Camera, in_pixels
from ..video.logbook import Logbook
from ..video.pipeline import Gap, Pipeline
from ..video.queues import CameraCount
from ..video.sources import Reading, Source, open_source
from ..video.webhook import Webhook
from .cameras import Cameras, read_cameras
from .tracking import open_model, pipeline_of, run_together

CHART_EVERY = 60.0  # seconds

Event = dict[str, Any]


def queue(
    cameras: str | Path,
    output: str | Path | None = None,
    *,
    seconds: float | None = None,
    on_event: Callable[[Event], None] = lambda event: None,
    on_frame: Callable[[int, int], None] = lambda done, total: None,
    **options: Any,
) -> dict[str, Any]:
    """Counts until every source ends, for `seconds`, or until Ctrl-C. `options` are `load_model`'s."""
    read, folder = read_cameras(Path(cameras)), _folder(cameras, output)
    with _at(read, "webhook"):
        webhook = Webhook(read.file.webhook) if read.file.webhook else None
    load, pipelines = cache(partial(open_model, **options)), {}
    for name, camera in read.cameras.items():
        with _at(read, "cameras", name):
            source = _source(camera, math.inf if seconds is None else seconds, patient=len(read.cameras) > 1)
            pipelines[name] = _pipeline(camera, source, load)

    def announce(event: Event) -> None:
        if webhook:
            webhook.post(event)
        on_event(event)

    replayed = [name for name, each in pipelines.items() if not each.source.is_live]
    with Logbook(folder, announce, append=len(replayed) < len(pipelines), replayed=replayed) as log:
        counts = {
            name: CameraCount(read.cameras[name], read.file.interval, partial(log.write, name)) for name in pipelines
        }
        chart, drawn = folder / "chart.html", time.monotonic()

        def tick() -> None:
            nonlocal drawn
            on_frame(sum(each.frames for each in pipelines.values()), sum(e.source.length for e in pipelines.values()))
            if time.monotonic() - drawn > CHART_EVERY:
                write_chart(chart, counts)
                drawn = time.monotonic()

        jobs = {pipelines[name]: partial(_watch, name, pipelines[name], counts[name], log) for name in pipelines}
        try:
            interrupted = run_together(jobs, tick)
        finally:
            delivery = webhook and webhook.close()
    write_chart(chart, counts)
    summary = {
        "zones": [{"camera": name} | zone.summary() for name, count in counts.items() for zone in count.zones],
        "lines": [
            {"camera": name, "line": line, **crossed}
            for name, count in counts.items()
            for line, crossed in count.crossings.items()
        ],
        "cameras": [{"camera": name} | pipeline.report() for name, pipeline in pipelines.items()],
        "events": log.events,
        "webhook": delivery,
        "complete": not any(pipeline.source.problems for pipeline in pipelines.values()),
        "interrupted": interrupted,
        "files": {name: str(path) for name, path in (log.files | {"chart": chart}).items()},
    }
    write_json(folder / "queues.json", summary)
    return summary


def preview_zones(cameras: str | Path, output: str | Path | None = None, *, at: float = 0.0) -> dict[str, str]:
    """Draws each camera's zones and lines over its frame at `at` seconds, or its last. Returns the pictures' paths."""
    read, folder, pictures = read_cameras(Path(cameras)), _folder(cameras, output), {}
    for number, (name, camera) in enumerate(read.cameras.items(), 1):
        with _at(read, "cameras", name):
            source, frame = _source(camera, math.inf, patient=False), None
            for frame in filter(None, source.frames(True, threading.Event())):
                if frame.seconds >= at:
                    break
            if not all(source.size) or (source.has_pixels and frame is None):
                raise InputError("there is no frame to draw on. Give the camera a `source` that has one, or a `size`.")
        pixels = np.full((*source.size[::-1], 3), 90, np.uint8) if not frame or frame.pixels is None else frame.pixels
        zones = {title: in_pixels(zone.polygon, source.size) for title, zone in camera.zones.items()}
        lines = {title: in_pixels(ends, source.size) for title, ends in camera.lines.items()}
        folder.mkdir(parents=True, exist_ok=True)
        plain = re.sub(r"\W+", "_", name)[:40]
        pictures[name] = str(folder / f"zones-{number}-{plain}.jpg")
        cv2.imencode(".jpg", draw_layout(pixels, zones, lines))[1].tofile(pictures[name])
    return pictures


def _folder(cameras: str | Path, output: str | Path | None) -> Path:
    return Path(output) if output else Path("results", "queues", Path(cameras).stem)


@contextmanager
def _at(read: Cameras, *location: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise read.document.error(location, str(error)) from None


def _source(camera: Camera, until: float, *, patient: bool) -> Source:
    limits = {"until": until, "stall": camera.stall, "retry": camera.retry}
    reading = Reading(fps=camera.fps, size=camera.size, patient=patient, **limits)
    return open_source(camera.source, reading) if camera.source else Source(camera.detections or "", reading)


def _pipeline(camera: Camera, source: Source, load: Callable[[str], Any]) -> Pipeline:
    if not (camera.model or camera.detections):
        raise InputError("the camera needs a `model`, its own or one at the top of the file, or `detections`.")
    detector = Path(camera.detections) if camera.detections else load(camera.model or "")
    pipeline = pipeline_of(source, detector, camera.track or Track(), camera.classes or (), one_class=True)
    if not (source.fps or source.is_live):
        raise InputError("nothing states the frame rate, and every wait depends on it. Add `fps` to the camera.")
    if not (source.has_pixels or all(source.size)):
        raise InputError("nothing states the frames' size. Add `size: [width, height]` to the camera.")
    return pipeline


def _watch(name: str, pipeline: Pipeline, count: CameraCount, log: Logbook) -> None:
    """What goes wrong with one camera, once it has begun, does not stop the others."""
    source = pipeline.source

    def tell(event: str, seconds: float, **more: str) -> None:
        log.write(name, "events", {"event": event, "seconds": seconds, **more})

    def on_gap(gap: Gap) -> None:
        tell(*(("stream_lost", gap["start"]) if gap["end"] is None else ("stream_back", gap["end"])))

    try:
        for segment in pipeline.segments(on_gap=on_gap):
            first = next(segment)
            if source.is_live:
                log.begin(name, pipeline.last.seconds)
            pipeline.notes += [note for note in _out_of_view(count.camera, first[0].size) if note not in pipeline.notes]
            count.follow(chain([first], segment))
    except InputError as error:
        if not (pipeline.frames or source.reading.patient):
            raise
        source.problems.append(str(error))
    if source.problems:
        tell("failed", pipeline.last.seconds, cause=source.problems[-1])


def _out_of_view(camera: Camera, size: tuple[int, int]) -> Iterator[str]:
    for title, points in [*((title, zone.polygon) for title, zone in camera.zones.items()), *camera.lines.items()]:
        if (in_pixels(points, size) > 1.05 * np.array(size)).any():
            yield f'"{title}" reaches past the frame, which is {size[0]} x {size[1]}. Check it with --preview.'
