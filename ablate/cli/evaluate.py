"""`ablate eval`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from .output import JsonFlag, err, out, print_json, printable
from .problems import warn
from .tables import figure, new_table

MergeClassesFlag = Annotated[bool, typer.Option("--merge-classes", help="Treat all classes as one.")]
SHOWN_CLASSES = 20


def evaluate(
    truth: Annotated[Path, typer.Argument(metavar="TRUTH", help="A data set's folder or label file.")],
    detections: Annotated[
        Path, typer.Argument(metavar="DETECTIONS", help="COCO JSON, CSV, MOT text, or a folder of YOLO text.")
    ],
    baseline: Annotated[
        Path | None, typer.Argument(metavar="BASELINE", help="Other detections to compare with, with an interval.")
    ] = None,
    split: Annotated[str | None, typer.Option(help="Score only this split, such as val.")] = None,
    merge_classes: MergeClassesFlag = False,
    box: Annotated[
        Literal["full", "visible"], typer.Option(help="Which box is the truth, where there are two.")
    ] = "full",
    metric: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="What to compare, such as mmr or ap50/person. Repeatable. [default: ap]"),
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(help="The score for F1, counts and errors. [default: the best on these images]")
    ] = None,
    tracks: Annotated[
        bool, typer.Option("--tracks", help="Score a tracker's output: MOTA, IDF1 and HOTA, as TrackEval does.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Score any system's detections, or compare two systems.

    Example: ablate eval path/to/dataset new.json old.json --split val
    """
    with err.status("Scoring"):
        from ..api import evaluate as api

        result = api.evaluate(
            truth,
            detections,
            baseline,
            split=split,
            merge_classes=merge_classes,
            box=box,
            metrics=metric or (),
            tracks=tracks,
            threshold=threshold,
        )
    warn(result["problems"])
    if as_json:
        print_json(result)
        return
    if "sequences" in result:
        _print_tracks(result)
        _print_differences(result.get("differences", {}))
        return
    out.print(
        f"{result['images']:,} images, {result['objects']:,} objects, {result['detections']:,} detections (no cap)"
    )
    _print_figures(result, metric or [])
    _print_classes(result["classes"])
    _print_errors(result)
    _print_differences(result.get("differences", {}))


def _label(name: str) -> str:
    from ..metrics.catalog import metric_named

    return printable(" of ".join([metric_named(name).label, *name.split("/", 1)[1:]]))


def _sides(result: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return {">detections": result} | ({">baseline": result["baseline"]} if "baseline" in result else {})


def _print_figures(result: dict[str, Any], asked: list[str]) -> None:
    from ..metrics.catalog import METRICS

    sides = _sides(result)
    table = new_table("metric", *sides, "score threshold")
    for name in (name for name in dict.fromkeys([*METRICS, *asked]) if name in result):
        thresholds = ", ".join(f"{side['thresholds'][name]:g}" for side in sides.values() if name in side["thresholds"])
        table.add_row(_label(name), *(figure(side.get(name), ".4f") for side in sides.values()), thresholds)
    out.print("", table)


def _print_tracks(result: dict[str, Any]) -> None:
    from ..metrics.catalog import METRICS

    rows = {title.removeprefix(">").replace("detections", "tracks"): side for title, side in _sides(result).items()}
    out.print(f"{result['images']:,} frames, {result['objects']:,} objects, {result['boxes']:,} tracked boxes")
    table = new_table("metric", *(f">{title}" for title in rows))
    for name in (name for name in METRICS if name in result):
        table.add_row(_label(name), *(figure(side.get(name), ".4f") for side in rows.values()))
    for name, words in {"missed": "Missed", "false": "False boxes", "switches": "Switches of id"}.items():
        table.add_row(words, *(f"{side[name]:,}" for side in rows.values()))
    out.print("", table)
    if result["sequences"][1:]:
        table = new_table("sequence, from", ">frames", ">HOTA", ">IDF1", ">MOTA")
        for one in result["sequences"][:SHOWN_CLASSES]:
            figures = (figure(one.get(name)) for name in ("hota", "idf1", "mota"))
            table.add_row(printable(one["first_image"]), f"{one['images']:,}", *figures)
        out.print("", table)


def _print_classes(classes: list[dict[str, Any]]) -> None:
    if len(classes) < 2:
        return
    table = new_table("class", ">objects", ">AP", ">AP50", ">AR")
    for one in sorted(classes, key=lambda one: -one["objects"])[:SHOWN_CLASSES]:
        table.add_row(
            printable(one["name"]), f"{one['objects']:,}", *(figure(one[key]) for key in ("ap", "ap50", "ar"))
        )
    if len(classes) > SHOWN_CLASSES:
        table.add_row(f"and {len(classes) - SHOWN_CLASSES:,} more in --json")
    out.print("", table)


def _print_errors(result: dict[str, Any]) -> None:
    from ..metrics.diagnosis import ERROR_KINDS

    sides = _sides(result)
    table = new_table("errors at F1's threshold", *sides)
    for kind, words in ERROR_KINDS.items():
        table.add_row(words, *(f"{side['errors'][kind]:,}" for side in sides.values()))
    out.print("", table)


def _print_differences(differences: dict[str, dict[str, Any]]) -> None:
    if not differences:
        return
    table = new_table("against the baseline", ">difference", ">95% interval", "verdict")
    for name, one in differences.items():
        interval = "too few images" if one["low"] is None else f"{one['low']:+.4f} to {one['high']:+.4f}"
        table.add_row(_label(name), f"{one['delta']:+.4f}", interval, one["verdict"])
    out.print("", table, "The interval covers the sampling of images, not the noise of training.")
