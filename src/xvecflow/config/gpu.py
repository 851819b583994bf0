"""Whether this machine has a GPU, found without the seconds that importing torch takes."""

import ctypes
from functools import cache
from importlib import metadata

NO_GPU = (
    "train.device is 'cuda', but this machine has no GPU that torch can use. "
    "Set train.device to 'cpu' or 'auto', or check the driver and CUDA_VISIBLE_DEVICES."
)


def means_gpu(device: str) -> bool:
    return device == "cuda" or (device == "auto" and gpu_count() > 0)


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
