"""`ablate data`."""

from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from ..errors import InputError
from .output import JsonFlag, out, print_json, printable
from .tables import figure, new_table

SHOWN = 5  # problems of one kind
SHOWN_CLASSES = 20
SPREADS = {
    "image_width": ("image width", ",.0f"),
    "image_height": ("image height", ",.0f"),
    "objects_per_image": ("objects per image", ",.0f"),
    "box_width": ("box width", ",.1f"),
    "box_height": ("box height", ",.1f"),
    "box_aspect": ("box height / width", ".2f"),
}


def data(
    path: Annotated[Path, typer.Argument(help="A data set's folder or label file, or `scenes`.", metavar="PATH")],
    group: Annotated[
        str | None, typer.Option(help="A pattern that takes each image's group from its path, such as 'C?_P??'.")
    ] = None,
    missing_labels: Annotated[
        Literal["empty", "skip"] | None, typer.Option(help="What an image with no YOLO label file is.")
    ] = None,
    sheet: Annotated[Path | None, typer.Option(help="Where to write the contact sheet (.jpg or .png).")] = None,
    coco: Annotated[Path | None, typer.Option(help="Also write the data set as COCO, into this new folder.")] = None,
    every: Annotated[bool, typer.Option("--all", help="List every problem and class, not the first few.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Describe a data set, and list its problems.

    Example: ablate data path/to/dataset --sheet boxes.jpg
    """
    from pydantic import ValidationError

    from ..api.data import describe_data
    from ..data.sources import Source

    try:
        source = Source(path=path, group=group, missing_labels=missing_labels)
    except ValidationError as error:
        raise InputError(f"--group: {error.errors()[0]['msg'].removeprefix('Value error, ')}.") from error
    result = describe_data([source], sheet=sheet, coco=coco)
    if as_json:
        print_json(result)
        return
    _print_counts(result, every)
    _print_difficulty(result)
    _print_problems(result["problems"], every)
    for key, title in (
        ("not_trainable", "Not ready to train on"),
        ("contact_sheet", "Contact sheet"),
        ("coco", "COCO"),
    ):
        if result[key]:
            _line(f"{title}: {result[key]}")


def _line(text: str = "") -> None:
    out.print(printable(text), soft_wrap=True)


def _print_counts(result: dict[str, Any], every: bool) -> None:
    _line(
        f"{result['format']}: {result['images']:,} images ({result['empty_images']:,} empty, "
        f"{result['missing_images']:,} missing), {result['boxes']:,} boxes ({result['ignore_regions']:,} ignore "
        f"regions, {result['dropped_boxes']:,} left out)"
    )
    if extras := result["extras"] + ["heads"] * bool(result["heads"]):
        _line(f"Also labelled: {', '.join(extras)}")
    for title, parts in (("split", result["splits"]), ("camera", result["cameras"])):
        table = new_table(title, ">images", ">boxes", ">objects", ">groups")
        for name, counts in parts.items():
            table.add_row(printable(name), *(f"{count:,}" for count in counts.values()))
        if parts:
            out.print("", table)
    classes = sorted(result["classes"], key=lambda one: -one["objects"])
    table = new_table("class", ">id", ">objects")
    for one in classes if every else classes[:SHOWN_CLASSES]:
        table.add_row(printable(one["name"]), str(one["id"]), f"{one['objects']:,}")
    if len(classes) > table.row_count:
        table.add_row(f"and {len(classes) - table.row_count:,} more")
    out.print("", table)


def _print_difficulty(result: dict[str, Any]) -> None:
    if not result["objects"]:
        return
    table = new_table("", ">min", ">5%", ">median", ">95%", ">max")
    for key, (title, spec) in SPREADS.items():
        if result[key]:
            table.add_row(title, *(figure(value, spec) for value in result[key].values()))
    out.print("", table, "")
    _line("Sizes: " + ", ".join(f"{share:.0%} {name}" for name, share in result["size_shares"].items()))
    loose, tight = result["crowding"].values()
    if loose is not None:
        _line(f"Crowding: {loose:.0%} of objects overlap a neighbour by IoU over 0.3, and {tight:.0%} by over 0.5")
    if result["occluded_share"] is not None:
        _line(f"Occlusion: {result['occluded_share']:.0%} of objects are over 30% hidden")
    table = new_table(">longer side", ">objects under 8 px", ">matched by stock RetinaNet anchors")
    for row in result["anchor_coverage"]:
        table.add_row(str(row["size"]), f"{row['under_8_px']:.0%}", f"{row['matched']:.0%}")
    if table.row_count:
        out.print("", table)


def _print_problems(problems: list[dict[str, Any]], every: bool) -> None:
    kinds = defaultdict(list)
    for problem in problems:
        kinds[problem["kind"]].append(problem)
    _line()
    _line(f"Problems: {len(problems):,}" if problems else "No problems found.")
    for kind, found in kinds.items():
        _line(f"{kind.replace('_', ' ')} ({len(found):,})")
        for problem in found if every else found[:SHOWN]:
            place = problem["file"] + (f":{problem['line']}" if problem["line"] else "")
            _line(f"  {place}: {problem['message']}")
        if not every and len(found) > SHOWN:
            _line(f"  and {len(found) - SHOWN:,} more; --all lists them")
    _line()
