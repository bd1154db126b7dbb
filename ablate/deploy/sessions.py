"""An ONNX file as a detector, on the execution provider that the user picks."""

from pathlib import Path
from types import ModuleType
from typing import Any

from ..boxes.detections import Array, Detections
from ..errors import InputError
from ..inference.detector import top_candidates
from ..privacy import silence_telemetry
from ..recipe import Predict

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
_OPTIONS = {CUDA: {"use_tf32": "0"}}  # TF32 moves boxes, which a bundle does only in a precision that it has measured


def import_onnxruntime() -> ModuleType:
    silence_telemetry()
    import onnxruntime

    return onnxruntime


def choose_provider(asked: str | None) -> str:
    """Unasked, only CUDA or the CPU: others may send the images elsewhere, as Azure's does."""
    available = import_onnxruntime().get_available_providers()
    if asked is None:
        return CUDA if CUDA in available else CPU
    by_name = {_short(name): name for name in available}
    if _short(asked) not in by_name:
        raise InputError(
            f'This ONNX Runtime has no provider "{asked}". Choose from: {", ".join(by_name)}; or install the build '
            "that has it in place of onnxruntime, such as onnxruntime-gpu or onnxruntime-openvino."
        )
    return by_name[_short(asked)]


class OnnxDetector:
    def __init__(self, path: Path, provider: str | None, threads: int | None) -> None:
        onnxruntime, wanted = import_onnxruntime(), choose_provider(provider)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or 0
        options.log_severity_level = 3
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # members take turns on the cores
        providers = [(name, _OPTIONS.get(name, {})) for name in dict.fromkeys([wanted, CPU])]
        try:
            self._session: Any = onnxruntime.InferenceSession(path.read_bytes(), options, providers)
        except Exception as error:  # its error types share no narrower base
            raise InputError(f"{path}: not a usable ONNX model. Copy the bundle again. {error}") from error
        has_keypoints = any(output.name == "keypoints" for output in self._session.get_outputs())
        self._outputs = ["boxes", "scores", *["keypoints"] * has_keypoints]
        self.provider: str = self._session.get_providers()[0]
        if provider and self.provider != wanted:
            raise InputError(f"{wanted} did not start. Install the drivers and libraries that it needs, or pick cpu.")

    def __call__(self, canvases: Array, settings: Predict) -> list[Detections]:
        boxes, scores, *keypoints = self._session.run(self._outputs, {"images": canvases})
        return top_candidates(boxes, scores, settings, *keypoints)


def _short(provider: str) -> str:
    return provider.lower().removesuffix("executionprovider")
