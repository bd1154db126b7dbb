"""`ablate predict`."""

from pathlib import Path
from typing import Annotated

import typer

from .output import JsonFlag, err, out, print_json, say


def predict(
    model: Annotated[Path, typer.Argument(help="A bundle: the folder that `ablate run` exported.")],
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="An image, a folder of images, or a video.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help=".json (COCO), .csv or .txt (MOT).")],
    min_score: Annotated[float, typer.Option(min=0, max=1, help="Leave out weaker boxes. Keep all for scoring.")] = 0.0,
    trust_code: Annotated[bool, typer.Option("--trust-code", help="Import the module:Name code it names.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Run an exported model, and write its boxes.

    Example: ablate predict results/demo/model photos/ -o boxes.json
    """
    from ..api import prediction

    with err.status("Loading the model") as status:
        result = prediction.predict(
            model,
            source,
            output,
            min_score=min_score,
            trust_code=trust_code,
            on_image=lambda count: status.update(f"{count:,} images"),
        )
    for problem in result["problems"]:
        say(f"Skipped: {problem}")
    if as_json:
        print_json(result)
        return
    speed = f"{result['images_per_second']:.1f} images/s"
    out.print(f"{result['boxes']:,} boxes in {result['images']:,} images ({speed}): {output}", soft_wrap=True)
