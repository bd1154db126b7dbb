"""What this machine can do, found without torch, so that a plan can hold the precision in its keys."""

import os
import shutil
import subprocess
from functools import cache

from .recipe import Precision


@cache
def _ask_gpus(field: str) -> list[str]:
    """One answer per NVIDIA GPU, hidden or not."""
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader,nounits"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    return answer.stdout.strip().splitlines() if answer.returncode == 0 else []


def gpu_count() -> int:
    return 0 if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") else len(_ask_gpus("name"))


def gpu_bytes() -> float:
    """The memory of the smallest GPU; 0 where that is not known."""
    return min((int(mebibytes) << 20 for mebibytes in _ask_gpus("memory.total") if mebibytes.isdecimal()), default=0)


def interface_of(address: str) -> str | None:
    import psutil

    return next((name for name, own in psutil.net_if_addrs().items() if address in [a.address for a in own]), None)


def device_name(gpu: bool, threads: int) -> str:
    if gpu and (names := _ask_gpus("name")):
        return names[0]
    from llvmlite.binding import get_host_cpu_name

    return f"{get_host_cpu_name()} CPU, {threads} thread{'s' * (threads > 1)}"


@cache
def native_precision(gpu: bool) -> Precision:
    """Mixed precision only where the hardware has it: emulated, it is slower than fp32."""
    if gpu:
        oldest = min(map(float, _ask_gpus("compute_cap")), default=0)
        return "bf16" if oldest >= 8 else "fp16" if oldest >= 7 else "fp32"
    from llvmlite.binding import get_host_cpu_features

    features = get_host_cpu_features()
    return "bf16" if features.get("avx512bf16") or features.get("amx-bf16") else "fp32"
