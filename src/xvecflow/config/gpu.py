"""Detecting GPUs without importing torch, which takes seconds."""

import ctypes
import os
from functools import cache
from importlib import metadata

from xvecflow.errors import InputError

NO_GPU = (
    "train.device is 'cuda', but this machine has no GPU that torch can use. "
    "Set train.device to 'cpu' or 'auto', or check the driver and CUDA_VISIBLE_DEVICES."
)


def uses_gpu(device: str) -> bool:
    return device == "cuda" or (device == "auto" and gpu_count() > 0)


def jobs_per_gpu() -> int:
    """How many local jobs may share a GPU, which small networks leave mostly idle."""
    asked = os.environ.get("XVECFLOW_JOBS_PER_GPU") or "1"
    if not asked.isdecimal() or int(asked) < 1:
        raise InputError(f"XVECFLOW_JOBS_PER_GPU is '{asked}'. Set it to a whole number from 1.")
    return int(asked)


@cache
def gpu_count() -> int:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int(0)
    if torch_is_cpu_only() or driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return 0
    return count.value


def torch_is_cpu_only() -> bool:
    try:
        return metadata.version("torch").endswith("+cpu")
    except metadata.PackageNotFoundError:
        # Jobs get their torch from a conda environment.
        return False
