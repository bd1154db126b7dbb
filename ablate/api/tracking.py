"""`ablate track`: from a video, frames or a stream to MOTChallenge text."""

import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from ..boxes.detections import Detections
from ..data.clips import USUAL_FPS
from ..data.dataset import Category
from ..data.readers.labels import class_key
from ..errors import InputError, suggest
from ..recipe import Track
from ..study.document import MAX_BYTES, Document, parse_document
from ..study.schema import validate
from ..video import tracker as core
from ..video.addresses import shown
from ..video.drawing import AnnotatedVideo
from ..video.pipeline import Pipeline
from ..video.recorded import Recorded
from ..video.settings import laid_over, resolve_track, with_threshold
from ..video.sources import Reading, Source, open_source

if TYPE_CHECKING:
    from ..deploy.model import Model

TrackSettings = Mapping[str, Any] | str | Path  # keys of `track`, or a YAML file of them


class Tracker(core.Tracker):
    """`Tracker(fps=25, max_gap=2)`: the settings are the keys of a study's `track` section."""

    def __init__(self, fps: float = USUAL_FPS, **settings: Any) -> None:
        super().__init__(track_settings(settings), fps)


def track(
    source: str | Path | None,
    output: str | Path,
    *,
    model: "str | Path | Model | None" = None,
    detections: str | Path | None = None,
    settings: TrackSettings | None = None,
    set: Mapping[str, Any] | None = None,
    classes: Sequence[str] = (),
    video: str | Path | None = None,
    fps: float | None = None,
    seconds: float | None = None,
    stall: float = Reading.stall,
    retry: float = Reading.retry,
    on_frame: Callable[[int, int], None] = lambda done, total: None,
    **options: Any,
) -> dict[str, Any]:
    """Writes the tracks as they are made. `options` are `load_model`'s; `source` may be None with `detections`.

    The tracker's settings are the bundle's, under `settings`, under `set`. After Ctrl-C it returns what it has.
    """
    if (model is None) == (detections is None):
        raise InputError("Give a model (--model) or a file of detections (--detections), and not both.")
    if Path(output).suffix.lower() != ".txt" and Path(output).suffix:
        raise InputError(f"-o {output}: tracks are written as MOTChallenge text. Name a .txt file.")
    chosen = laid_over(track_settings(settings or {}), track_settings(set or {}, "--set"))
    reading = Reading(fps=fps, until=math.inf if seconds is None else seconds, stall=stall, retry=retry)
    opened = Source(str(detections), reading) if source is None else open_source(str(source), reading)
    _refuse_overwriting(opened, [detections], [output, video])
    annotated = AnnotatedVideo(Path(video)) if video else None
    if annotated and not opened.has_pixels:
        raise InputError(f"--video {video}: there are no frames to draw on. Give the video or its frames as SOURCE.")
    detector = Path(detections) if detections else open_model(model, **options)
    pipeline, ids, boxes = pipeline_of(opened, detector, chosen, classes), _Ids(), 0

    def write() -> None:
        nonlocal boxes
        file: TextIO | None = None  # opened at the first frame, so that a refused source spares an earlier result
        with ExitStack() as stack:
            if annotated:
                stack.callback(annotated.close)
            for segment in pipeline.segments(keep_pixels=bool(annotated)):
                for frame, tracks in segment:
                    if file is None:
                        Path(output).parent.mkdir(parents=True, exist_ok=True)
                        file = stack.enter_context(Path(output).open("w", 1, "ascii", newline=""))
                    file.write(_mot_lines(frame.number, tracks))
                    boxes += len(tracks)
                    ids.see(frame, tracks.extras["track"].tolist())
                    if annotated and frame.pixels is not None:
                        annotated.write(frame.pixels, tracks, 1 / opened.step)

    started = time.perf_counter()
    interrupted = run_together({pipeline: write}, lambda: on_frame(pipeline.frames, opened.length))
    report = pipeline.report()
    if not (pipeline.frames or interrupted):
        raise InputError(" ".join([f"{opened.name}: holds no frame.", *report["problems"][:1]]))
    if not opened.fps and report["settings"]["preset"] != "sort":
        report["notes"].append(f"Nothing states the frame rate, so it is taken as {USUAL_FPS:g}. Give it with --fps.")
    written = {"output": str(output), "video": video and str(video), "tracks": ids.count, "boxes": boxes}
    speed = pipeline.frames / (time.perf_counter() - started)
    return written | report | {"frames_per_second": speed, "interrupted": interrupted}


def track_settings(given: TrackSettings, place: str = "track") -> Track:
    """A key may carry its section, as in a study: `track.iou`."""
    document = read_document(Path(given)) if isinstance(given, str | Path) else Document(place, dict(given))
    if not isinstance(values := document.value, dict):
        raise InputError(f"{document.source}: tracker settings are keys and values, such as `max_gap: 2`.")
    return validate(Track, {key.removeprefix("track."): values[key] for key in values}, lambda at: document.place(*at))


def read_document(path: Path) -> Document:
    if not path.is_file():
        raise InputError(f"{shown(str(path))}: no such file.")
    with path.open("rb") as stream:
        return parse_document(stream.read(MAX_BYTES + 1), str(path))


def open_model(model: Any, **options: Any) -> "Model":
    from .prediction import load_model

    return load_model(model, **options) if isinstance(model, str | Path) else model


def pipeline_of(
    source: Source, detector: "Path | Model", settings: Track, classes: Sequence[str], *, one_class: bool = False
) -> Pipeline:
    """With `one_class`, a detector of several classes must be told which to keep."""
    if isinstance(detector, Path):
        recorded = Recorded(detector, source)
        labels = _labels(classes, recorded.file.classes, one_class)
        if classes and not recorded.file.classes:
            recorded.notes.append(f"{detector} names no classes, so all its boxes are tracked.")
        return Pipeline(source, recorded, core.Tracker(settings), labels)
    bundle = detector.bundle
    resolved = resolve_track(laid_over(bundle.track, settings))
    tracker = core.Tracker(with_threshold(resolved, bundle.card.get("thresholds", {}).get("f1")))
    return Pipeline(source, detector.stream, tracker, _labels(classes, bundle.classes, one_class))


def run_together(jobs: Mapping[Pipeline, Callable[[], None]], tick: Callable[[], None]) -> bool:
    """A thread each, so that Ctrl-C can stop them between frames. Returns whether it did."""
    errors: list[Exception] = []

    def stop() -> None:
        for pipeline in jobs:
            pipeline.stop.set()

    def guarded(job: Callable[[], None], done: threading.Event) -> None:
        try:
            job()
        except Exception as error:
            errors.append(error)
            stop()
        finally:
            done.set()

    endings, interrupted = [threading.Event() for _ in jobs], False
    for job, done in zip(jobs.values(), endings, strict=True):
        threading.Thread(target=guarded, args=(job, done), daemon=True).start()
    try:
        for done in endings:
            while not done.wait(0.25):
                tick()
    except KeyboardInterrupt:
        interrupted = True
    finally:
        if not all(done.is_set() for done in endings):
            stop()
        for done in endings:
            done.wait()
    if errors:
        raise errors[0]
    return interrupted


class _Ids:
    """Counts tracks without keeping every id."""

    FORGOTTEN = 60.0  # seconds; far more than any `max_gap`

    def __init__(self) -> None:
        self.count, self._seen = 0, dict[int, float]()

    def see(self, frame: core.Frame, ids: list[int]) -> None:
        before = len(self._seen)
        self._seen |= dict.fromkeys(ids, frame.seconds)
        self.count += len(self._seen) - before
        if frame.number % 1000 == 0:
            self._seen = {track: seen for track, seen in self._seen.items() if frame.seconds - seen < self.FORGOTTEN}


def _mot_lines(frame: int, tracks: Detections) -> str:
    rows = zip(tracks.extras["track"].tolist(), tracks.boxes.tolist(), tracks.scores.tolist(), strict=True)
    return "".join(  # pixels count from 1
        f"{frame},{track},{x1 + 1:.2f},{y1 + 1:.2f},{x2 - x1:.2f},{y2 - y1:.2f},{score:.4g},-1,-1,-1\n"
        for track, (x1, y1, x2, y2), score in sorted(rows)
    )


def _labels(names: Sequence[str], classes: Sequence[Category], one_class: bool) -> list[int] | None:
    known = {class_key(category.name): label for label, category in enumerate(classes)}
    if one_class and not names and len(known) > 1:
        if "person" not in known:
            raise InputError(
                f"the detector has {len(known)} classes. Name those to count, as `classes: [{min(known)}]`."
            )
        names = ["person"]
    for name in (name for name in names if known and class_key(name) not in known):
        raise InputError(f'the detector has no class "{name}". {suggest(name, known)}')
    return [known[class_key(name)] for name in names] if names and known else None


def _refuse_overwriting(source: Source, read: list[Any], written: list[Any]) -> None:
    taken = {Path(path).resolve() for path in [*read, *source.files] if path}
    for path in filter(None, written):
        if Path(path).resolve() in taken or Path(path).name in ("gt.txt", "det.txt"):
            raise InputError(f"{path}: that is an input, or is named like one. Write somewhere else.")
        taken.add(Path(path).resolve())
