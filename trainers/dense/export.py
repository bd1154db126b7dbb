"""A network as one ONNX file."""

import warnings
from pathlib import Path

import torch

from ablate.errors import ExportError

from .pyramid import Pyramid

OPSET = 18
EXAMPLE = (2, 160, 224, 3)


def export_onnx(network: Pyramid, path: Path) -> None:
    if any(getattr(module, "dynamic_img_size", False) for module in network.modules()):
        raise ExportError(
            f"ONNX cannot resample the position embeddings of {network.backbone.name}. "
            "Write `export: false`, or use a Swin or a ConvNet."
        )
    outputs = ["boxes", "scores"] + (["head_boxes", "head_scores"] if getattr(network, "head_branch", None) else [])
    axes = {name: {0: "batch", 1: "head_anchors" if name.startswith("head") else "anchors"} for name in outputs}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():  # the tracer announces its own deprecation
        torch.onnx.export(
            network,
            (torch.zeros(EXAMPLE, dtype=torch.uint8),),
            path,
            input_names=["images"],
            output_names=outputs,
            dynamic_axes={"images": {0: "batch", 1: "height", 2: "width"}, **axes},
            opset_version=OPSET,
            dynamo=False,
        )
