"""What this machine can do, found without torch, so that a plan can hold the precision in its keys."""

import os
import shutil
import subprocess
from functools import cache

from .recipe import Precision


@cache
def _ask_gpus(field: str) -> list[str]:
    """One answer per NVIDIA GPU; empty where there is none, or all are hidden."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    return answer.stdout.strip().splitlines() if answer.returncode == 0 else []


def gpu_capabilities() -> list[float]:
    return [float(capability) for capability in _ask_gpus("compute_cap")]


def device_name(gpu: bool, threads: int) -> str:
    if gpu and (names := _ask_gpus("name")):
        return names[0]
    from llvmlite.binding import get_host_cpu_name

    return f"{get_host_cpu_name()} CPU, {threads} thread{'s' * (threads > 1)}"


@cache
def native_precision(gpu: bool) -> Precision:
    """Mixed precision only where the hardware has it: emulated, it is slower than fp32."""
    if gpu:
        oldest = min(gpu_capabilities(), default=0)
        return "bf16" if oldest >= 8 else "fp16" if oldest >= 7 else "fp32"
    from llvmlite.binding import get_host_cpu_features

    features = get_host_cpu_features()
    return "bf16" if features.get("avx512bf16") or features.get("amx-bf16") else "fp32"
