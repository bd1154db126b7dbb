"""`ablate fuse`: Weighted Boxes Fusion of any systems' output files."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..boxes.detections import DetectionSet
from ..boxes.fusion import fuse_all
from ..data.detections_file import align_files, check_output, read_detections, write_detections
from ..errors import InputError


def fuse_files(
    detections: Sequence[str | Path],
    output: str | Path,
    *,
    weights: Sequence[float] | None = None,
    iou: float = 0.55,
    merge_classes: bool = False,
    rescale: bool = False,
) -> dict[str, Any]:
    """Writes the fused boxes to `output`, in the format that its suffix names.

    `rescale` first maps each file's scores linearly onto 0 to 1.
    """
    target = Path(output)
    check_output(target)
    if not detections:
        raise InputError("There is nothing to fuse. Give at least one file of detections.")
    if any(target.resolve() == Path(path).resolve() for path in detections):
        raise InputError(f"-o {output}: that is an input. Write the fused boxes somewhere else.")
    files = [read_detections(path) for path in detections]
    only_shares = any(file.relative for file in files) and all(
        file.relative or not file.detections.flat for file in files
    )
    if only_shares and target.suffix and not target.is_dir():
        raise InputError(
            f"-o {output}: that format is in pixels, but the inputs give only shares of the image. "
            "Name a folder, with no extension, to write YOLO text."
        )
    aligned = align_files(files, merge_classes=merge_classes)
    sets = [_scored(file.path, found, rescale) for file, found in zip(files, aligned.detections, strict=True)]
    fused = fuse_all(sets, weights, iou)
    for stale in ("track", "ellipse"):  # they describe one system's box, not the fused one
        fused.flat.extras.pop(stale, None)
    write_detections(target, aligned.images, aligned.classes, fused)
    return {
        "output": str(output),
        "images": len(fused),
        "boxes": len(fused.flat),
        "input_boxes": [len(found.flat) for found in sets],
        "problems": [asdict(problem) for problem in aligned.problems],
    }


def _scored(path: Path, found: DetectionSet, rescale: bool) -> DetectionSet:
    scores = found.flat.scores.astype(float)
    if not len(scores):
        return found
    if rescale:
        scaled = (scores - scores.min()) / np.ptp(scores) if np.ptp(scores) else np.ones(len(scores))
        return replace(found, flat=found.flat.but(scores=scaled))
    if scores.min() < 0 or scores.max() > 1:
        raise InputError(
            f"{path}: its scores run from {scores.min():g} to {scores.max():g}, but fusion averages scores between 0 "
            "and 1. Use --rescale to map each file's scores onto that range."
        )
    return found
