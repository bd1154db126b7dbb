"""The process that trains: its device, threads, seeds and process group."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

import cv2
import numpy as np
import torch
from torch import Tensor, distributed

from ablate.protocol import Device, Job, Rank

# glibc's M_TRIM_THRESHOLD, M_TOP_PAD (which keeps a thread's own heaps) and M_MMAP_THRESHOLD, in bytes
_MALLOC_OPTIONS = {-1: 1 << 30, -2: 64 << 20, -3: 32 << 20}


def claim_device(device: Device, rank: int = 0) -> torch.device:
    """Sets the threads, and picks a GPU whenever one is present and not declined."""
    torch.set_num_threads(device.threads)
    if device.gpu or (device.gpu is None and torch.cuda.is_available()):
        torch.cuda.set_device(rank % max(torch.cuda.device_count(), 1))  # Ray shows each rank only its own GPU
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


def seed_torch(*keys: int) -> None:
    torch.manual_seed(int(np.random.SeedSequence(keys).generate_state(1)[0]))


@contextmanager
def training_process(job: Job) -> Iterator[torch.device]:
    """Resets what an earlier training may have left in this process, and joins the other ranks."""
    device = claim_device(job.device, job.rank.index)
    cv2.setNumThreads(1)  # the loader's threads each take a batch
    seed_torch(job.seed)  # the same on every rank, which all build the same network
    with torch.enable_grad(), _freed_memory_kept(), _process_group(job.rank, device):
        try:
            yield device
        finally:
            if device.type == "cuda":
                torch.cuda.empty_cache()


@contextmanager
def true_fp32(device: torch.device) -> Iterator[None]:
    """Turns off the GPU's TF32 convolutions, whose boxes differ from an exported model's."""
    if device.type != "cuda":
        yield
        return
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def mean_over_ranks(value: Tensor) -> Tensor:
    """Every rank must call this at the same point. No gradient flows through it."""
    if not distributed.is_initialized():
        return value.detach()
    total = value.detach().float().clone()
    distributed.all_reduce(total)
    return total / distributed.get_world_size()


@contextmanager
def _freed_memory_kept() -> Iterator[None]:
    """glibc would hand each step's tensors back to the system, and the next step would fault every page in again."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    for option, value in _MALLOC_OPTIONS.items():
        libc.mallopt(option, value)
    try:
        yield
    finally:
        libc.malloc_trim(0)


@contextmanager
def _process_group(rank: Rank, device: torch.device) -> Iterator[None]:
    if rank.count == 1:
        yield
        return
    backend = "nccl" if device.type == "cuda" else "gloo"
    address = urlsplit(rank.rendezvous)
    if address.scheme == "tcp" and address.hostname and address.port:  # left to itself, it listens on every interface
        listener = None if rank.listener is None else os.dup(rank.listener)  # the store closes its own
        store = distributed.TCPStore(
            address.hostname, address.port, rank.count, rank.index == 0, master_listen_fd=listener
        )
        distributed.init_process_group(backend, store=store, rank=rank.index, world_size=rank.count)
    else:
        distributed.init_process_group(backend, rank.rendezvous, rank=rank.index, world_size=rank.count)
    try:
        yield
    finally:
        distributed.destroy_process_group()
