"""`ablate fuse`."""

from pathlib import Path
from typing import Annotated

import typer

from ..errors import InputError
from .evaluate import MergeClassesFlag
from .output import JsonFlag, err, out, print_json
from .problems import warn


def fuse(
    detections: Annotated[
        list[Path], typer.Argument(metavar="DETECTIONS...", help="COCO JSON, CSV, MOT text, or folders of YOLO text.")
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help=".json (COCO), .csv, .txt (MOT), or a folder (YOLO).")
    ],
    weights: Annotated[str | None, typer.Option(metavar="2,1", help="One for each input. [default: equal]")] = None,
    iou: Annotated[float, typer.Option(help="The overlap above which boxes are fused. Raise it for crowds.")] = 0.55,
    merge_classes: MergeClassesFlag = False,
    rescale: Annotated[bool, typer.Option("--rescale", help="First map each input's scores onto 0 to 1.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Combine several systems' detections by Weighted Boxes Fusion.

    Example: ablate fuse large.json small.json --weights 2,1 -o fused.json
    """
    try:
        numbers = None if weights is None else [float(weight) for weight in weights.split(",")]
    except ValueError as error:
        raise InputError(f"--weights {weights}: write numbers with commas between them, such as 2,1.") from error
    with err.status("Fusing"):
        from ..api.fuse import fuse_files

        result = fuse_files(detections, output, weights=numbers, iou=iou, merge_classes=merge_classes, rescale=rescale)
    warn(result["problems"])
    if as_json:
        print_json(result)
        return
    boxes = f"{sum(result['input_boxes']):,} boxes fused into {result['boxes']:,}"
    out.print(f"{boxes}, in {result['images']:,} images: {output}", soft_wrap=True)
