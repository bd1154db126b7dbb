"""`ablate track` and `ablate queue`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from .output import JsonFlag, err, out, print_json, printable, say
from .predict import Provider
from .tables import figure, new_table

Seconds = Annotated[float | None, typer.Option(min=0.001, help="Stop after this much video.")]
Threads = Annotated[int | None, typer.Option(min=1, help="CPU threads for the model. Without it, one per core.")]
Results = Annotated[str, typer.Option(metavar="DIR", help="Whose MLflow holds a models:/ name.")]
TrustCode = Annotated[bool, typer.Option("--trust-code", help="Import the module:Name code that the model names.")]


def track(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="MOTChallenge text.")],
    source: Annotated[
        str | None,
        typer.Argument(help="A video, a folder of frames, or a stream's address. Optional with --detections."),
    ] = None,
    model: Annotated[str | None, typer.Option(help="A bundle, here or in s3://; or models:/NAME@champion.")] = None,
    detections: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Boxes to track, in place of a model.")
    ] = None,
    preset: Annotated[
        Literal["tuned", "sort"] | None,
        typer.Option(help="sort is SORT as published. Without it, the bundle's settings."),
    ] = None,
    settings: Annotated[Path | None, typer.Option(metavar="FILE", help="A study's tracker.yaml.")] = None,
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting, such as max_gap=2. Repeatable.")
    ] = None,
    classes: Annotated[list[str] | None, typer.Option("--class", help="Track only this class. Repeatable.")] = None,
    video: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write an annotated video.")] = None,
    fps: Annotated[
        float | None, typer.Option(help="The frame rate, where the source states none or a wrong one.")
    ] = None,
    seconds: Seconds = None,
    stall: Annotated[float, typer.Option(help="Seconds of silence after which a stream is opened again.")] = 5.0,
    retry: Annotated[float, typer.Option(help="Seconds of silence after which it is given up.")] = 120.0,
    provider: Provider = None,
    threads: Threads = None,
    results: Results = "results",
    trust_code: TrustCode = False,
    as_json: JsonFlag = False,
) -> None:
    """Follow people through a video or a stream, and write their tracks.

    Example: ablate track hall.mp4 --model results/quick/model -o tracks.txt --video tracks.mp4
    """
    with _progress() as on_frame:
        from ..api import tracking
        from ..study.study import parse_overrides

        result = tracking.track(
            source,
            output,
            model=model,
            detections=detections,
            settings=settings,
            set=parse_overrides(assignments or []) | ({"preset": preset} if preset else {}),
            classes=classes or (),
            video=video,
            fps=fps,
            seconds=seconds,
            stall=stall,
            retry=retry,
            on_frame=on_frame,
            **{"provider": provider, "threads": threads, "results": results, "trust_code": trust_code},
        )
    _warn(result)
    if as_json:
        print_json(result)
    else:
        text = "{tracks:,} tracks, {boxes:,} boxes in {frames:,} frames ({frames_per_second:,.0f} frames/s): {output}"
        out.print(printable(text.format(**result)), soft_wrap=True)
    _exit(result)


def queue(
    cameras: Annotated[
        Path, typer.Argument(metavar="CAMERAS.yaml", help="Cameras, with their zones, lines and rules.")
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="DIR", help="[default: results/queues/<the file's name>]")
    ] = None,
    preview: Annotated[bool, typer.Option("--preview", help="Only draw the zones and lines over a frame.")] = False,
    at: Annotated[float, typer.Option(min=0, help="The second that --preview shows.")] = 0.0,
    seconds: Seconds = None,
    provider: Provider = None,
    threads: Threads = None,
    results: Results = "results",
    trust_code: TrustCode = False,
    as_json: JsonFlag = False,
) -> None:
    """Count the people in zones and across lines, estimate waits, and raise alerts.

    Example: ablate queue cameras.yaml --preview && ablate queue cameras.yaml
    """
    from ..api import queues

    if preview:
        pictures = queues.preview_zones(cameras, output, at=at)
        lines = "\n".join(f"{name}: {path}" for name, path in pictures.items())
        return print_json({"previews": pictures}) if as_json else out.print(printable(lines), soft_wrap=True)
    with _progress() as on_frame:
        result = queues.queue(
            cameras,
            output,
            seconds=seconds,
            on_event=lambda event: say(f"{event['time'] or format(event['seconds'], '.1f') + ' s'}  {event['text']}"),
            on_frame=on_frame,
            **{"provider": provider, "threads": threads, "results": results, "trust_code": trust_code},
        )
    for camera in result["cameras"]:
        _warn(
            camera | {"problems": camera["problems"][:-1], "gaps": []}, f"{camera['camera']}: "
        )  # the rest were events
    if (webhook := result["webhook"]) and webhook["failed"]:
        say(f"Warning: {webhook['address']} did not take {webhook['failed']:,} of the events. All are in events.jsonl.")
    if as_json:
        print_json(result)
    else:
        _print_queues(result)
    _exit(result)


@contextmanager
def _progress() -> Iterator[Callable[[int, int], None]]:
    with err.status("Starting") as status:
        yield lambda done, total: status.update(f"{done:,} frames" + f" of {total:,}" * (total >= done > 0))


def _warn(report: dict[str, Any], prefix: str = "") -> None:
    gaps = [
        f"No frames from {gap['start']:.1f} s to {figure(gap['end'], '.1f') or 'the end'}." for gap in report["gaps"]
    ]
    skipped = [f"Skipped {report['skipped_frames']:,} frames to keep up with the stream."] * bool(
        report["skipped_frames"]
    )
    for line in [*report["problems"][:5], *gaps[:5], *skipped, *report["notes"]]:
        say(f"Warning: {prefix}{line}")


def _exit(result: dict[str, Any]) -> None:
    if result["interrupted"] or not result["complete"]:
        raise typer.Exit(130 if result["interrupted"] else 1)


def _print_queues(result: dict[str, Any]) -> None:
    zones = new_table("camera", "zone", ">people", ">most", ">visits", ">whole", ">mean wait", ">median", ">wait now")
    notes = []
    for zone in result["zones"]:
        people, wait, names = zone["people"], zone["wait"], [printable(zone[key]) for key in ("camera", "zone")]
        counts = map(str, (people["max"], wait["visits"], wait["whole_visits"]))
        waits = ("unknown" if wait[key] is None else f"{wait[key]:.1f} s" for key in ("mean", "median", "now"))
        zones.add_row(*names, figure(people["mean"], ".1f"), *counts, *waits)
        if wait["method"] == "little":
            notes.append(f"{', '.join(names)}: too few long waits were seen whole, so the mean is by Little's law.")
        if wait["doors"]:
            notes.append(f"{', '.join(names)}: people who appear or vanish inside are taken to come or go (`doors`).")
    lines = new_table("camera", "line", ">forward", ">backward")
    for line in result["lines"]:
        lines.add_row(*(printable(str(line[key])) for key in ("camera", "line", "forward", "backward")))
    for table in (table for table in (zones, lines) if table.rows):
        out.print(table, "")
    ending = f"{result['events']:,} events. The CSV files and events.jsonl lie beside {result['files']['chart']}"
    out.print(printable("\n".join([*notes, ending])), soft_wrap=True)


COMMANDS: list[Callable[..., None]] = [track, queue]
