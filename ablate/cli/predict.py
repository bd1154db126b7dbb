"""`ablate predict`."""

from pathlib import Path
from typing import Annotated

import typer

from .output import JsonFlag, err, out, print_json, printable, say

Provider = Annotated[
    str | None, typer.Option(help="ONNX Runtime's: cpu, cuda, tensorrt, openvino... Without it, cuda or else cpu.")
]


def predict(
    model: Annotated[str, typer.Argument(help="A bundle's folder, here or in s3://; or models:/NAME@champion.")],
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="An image, a folder of images, or a video.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help=".json (COCO), .csv or .txt (MOT).")],
    min_score: Annotated[float, typer.Option(min=0, max=1, help="Leave out weaker boxes. Keep all for scoring.")] = 0.0,
    counted: Annotated[bool, typer.Option("--counted", help="Only boxes that reach the counting threshold.")] = False,
    draw: Annotated[Path | None, typer.Option(metavar="PATH", help="Draw them, into a new folder or .mp4.")] = None,
    provider: Provider = None,
    batch_size: Annotated[int | None, typer.Option(min=1, help="Images per call. Without it, by their size.")] = None,
    threads: Annotated[int | None, typer.Option(min=1, help="CPU threads. Without it, one per core.")] = None,
    results: Annotated[str, typer.Option(metavar="DIR", help="Whose MLflow holds a models:/ name.")] = "results",
    trust_code: Annotated[bool, typer.Option("--trust-code", help="Import the module:Name code it names.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Run an exported model, and write its boxes, with any keypoints.

    Example: ablate predict results/demo/model photos/ -o boxes.json
    """
    from ..api import prediction

    with err.status("Loading the model") as status:
        result = prediction.predict(
            model,
            source,
            output,
            min_score=min_score,
            counted=counted,
            draw=draw,
            on_image=lambda count: status.update(f"{count:,} images"),
            provider=provider,
            batch_size=batch_size,
            threads=threads,
            results=results,
            trust_code=trust_code,
        )
    for problem in result["problems"]:
        say(f"Skipped: {problem}")
    if as_json:
        print_json(result)
        return
    text = (
        "{boxes:,} boxes in {images:,} images: {output}\n"
        "{counted:,} of them score {count_threshold:.3g} or more, and count.\n"
        "{ms_per_image:.1f} ms per image on {provider}; {images_per_second:.1f} images/s with decoding."
    ) + "\nPictures: {drawn}" * bool(draw)
    out.print(printable(text.format(**result)), soft_wrap=True)
