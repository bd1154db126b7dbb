"""Runs a bundle, from image to boxes. An ONNX bundle needs neither torch, Ray nor MLflow."""

from collections.abc import Iterable, Iterator
from itertools import tee
from pathlib import Path

import numpy as np
import psutil

from ..boxes.detections import Array, Detections
from ..boxes.fusion import fuse
from ..data.pixels import read_image
from ..errors import InputError
from ..inference.detector import Detector, top_candidates
from ..inference.predict import predict_images
from ..inference.suppress import suppress
from ..privacy import silence_telemetry
from ..protocol import Device
from ..recipe import Predict
from ..store.files import read_tensors
from ..study.trainers import load_trainer
from .bundle import Bundle, Member

Picture = str | Path | Array


class Model:
    """Call it with an image's path, or with [H, W, 3] uint8 RGB pixels. A label is an index into `classes`."""

    def __init__(self, folder: Path, *, trust_code: bool = False, threads: int | None = None) -> None:
        self.bundle = Bundle.read(folder)
        self.classes = self.bundle.classes
        if not trust_code and (plugins := [name for member in self.bundle.members for name in member.plugins]):
            raise InputError(
                f"{folder}: running this bundle imports {', '.join(plugins)}. If you trust that code, put it on "
                "PYTHONPATH and pass --trust-code (trust_code=True in Python)."
            )
        files = {member.file: member for member in self.bundle.members}
        self._detectors = {file: self._load(folder, member, threads) for file, member in files.items()}

    def __call__(self, image: Picture) -> Detections:
        return next(self.stream([image]))

    def stream(self, images: Iterable[Picture]) -> Iterator[Detections]:
        """One result per image, in order. Images are batched, and read only as they are needed."""
        members = self.bundle.members
        streams = [
            predict_images(self._detectors[member.file], pixels, member.input, member.predict)
            for member, pixels in zip(members, tee(map(_pixels_of, images), len(members)), strict=True)
        ]
        for candidates in zip(*streams, strict=True):
            found = [suppress(boxes, member.suppress) for boxes, member in zip(candidates, members, strict=True)]
            iou = self.bundle.fusion_iou
            yield found[0] if iou is None else fuse(found, [member.weight for member in members], iou)

    def _load(self, folder: Path, member: Member, threads: int | None) -> Detector:
        if member.is_onnx:
            return _OnnxDetector(folder / member.file, threads)
        trainer = load_trainer(member.trainer)
        device = Device(threads=threads or psutil.cpu_count(logical=False) or 1)
        weights, _ = read_tensors(folder / member.file)
        return trainer.load(trainer.recipe.model_validate(member.recipe), self.classes, weights, device)


class _OnnxDetector:
    def __init__(self, path: Path, threads: int | None) -> None:
        silence_telemetry()
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or 0
        options.log_severity_level = 3
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # members take turns on the cores
        local = [
            name
            for name in ("CUDAExecutionProvider", "CPUExecutionProvider")
            if name in onnxruntime.get_available_providers()
        ]
        try:
            self._session = onnxruntime.InferenceSession(path.read_bytes(), options, local)
        except Exception as error:  # its error types share no narrower base
            raise InputError(f"{path}: not a usable ONNX model. Copy the bundle again. {error}") from error

    def __call__(self, canvases: Array, settings: Predict) -> list[Detections]:
        boxes, scores = self._session.run(["boxes", "scores"], {"images": canvases})
        return top_candidates(boxes, scores, settings)


def _pixels_of(image: Picture) -> Array:
    if isinstance(image, str | Path):
        return read_image(image)
    pixels = np.asarray(image)
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
        raise InputError(f"An image must be [H, W, 3] uint8 RGB, not {list(pixels.shape)} {pixels.dtype}.")
    return pixels
