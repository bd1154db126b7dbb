"""`ablate init`: a commented study file, fitted to a data set."""

import json
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from ..data.checks import trainable
from ..data.load import load_dataset
from ..errors import InputError
from ..inference.defaults import resolve_shared
from ..recipe import Recipe

STEPS = 1000  # of a batch of 4; about what a pretrained network needs on a small data set
CROWDED_BOXES = 10  # per image


def init(data: str | Path, output: str | Path = "study.yaml") -> dict[str, Any]:
    """Writes a study that asks a first few questions of this data. It never overwrites a file."""
    path = Path(output)
    if path.exists():
        raise InputError(f"{path}: exists already. Choose another name with -o, or delete it.")
    dataset = trainable(load_dataset(data))
    train, extras = dataset.split("train"), dataset.truth.flat.extras
    size = resolve_shared(Recipe(), train).input.size
    assert size
    larger = [32 * round(1.5 * side / 32) for side in size]
    name = re.sub(r"\W+", "_", Path(data).resolve().stem).strip("_")[:60] or "study"
    located = os.path.relpath(data, path.resolve().parent) if Path(data).exists() else str(data)
    crowded = np.median(train.objects.counts) >= CROWDED_BOXES
    ideas = {
        "input.crop: [none, visibility]": True,
        "model.arch: [compact, atss]": True,
        "model.backbone: [resnet18, resnet50]": True,
        "loss.repulsion: [false, true]": crowded,
        "model.heads: [none, labels]": dataset.heads is not None,
        "model.heads: [none, keypoints]": dataset.heads is None and "keypoints" in extras,
        "model.masks: [false, true]": "mask" in extras,
        "input.target: [full, visible]": "visible" in extras,
    }
    lines = [
        f"# {len(train):,} training and {len(dataset.split('val')):,} validation images. "
        f"{len(train.objects.flat):,} training boxes (up to {train.objects.counts.max():,} in one image).",
        "# `ablate plan` on this file shows what would run, and `ablate run` runs it.",
        f"name: {name}_study",
        f"data: {json.dumps(Path(located).as_posix(), ensure_ascii=False)}  # relative to this file",
        "base:  # what every trial shares; any key left out is chosen from the data",
        "  model.backbone: resnet18  # any timm model",
        f"  train.epochs: {int(np.clip(round(4 * STEPS / len(train)), 12, 24))}",
        "design: factorial  # every combination; with many factors, write screening",
        "factors:  # the first level of each is its baseline",
        f"  input.size: [{list(size)}, {larger}]  # the first suits this data's objects",
        "  # Inference-only factors cost no training:",
        "  suppress.method: [nms, soft_nms]",
        f"  suppress.iou: {[0.5, 0.65] if crowded else [0.5, 0.4]}",
        "  predict.flip: [false, true]",
        "  # Each of these doubles the trainings:",
        *(f"  # {idea}" for idea, suits in ideas.items() if suits),
        "seeds: 3  # with one, no training factor can be called better or worse",
        "metric: ap",
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n", "utf-8")
    return {"study": str(path), "name": f"{name}_study"}
