"""Detecting GPUs without importing torch, which takes seconds."""

import ctypes
import os
from functools import cache
from importlib import metadata
from typing import NamedTuple

from xvecflow.errors import InputError

NO_GPU = (
    "train.device is 'cuda', but this machine has no GPU that torch can use. "
    "Set train.device to 'cpu' or 'auto', or check the driver and CUDA_VISIBLE_DEVICES."
)
SLURM_GPUS = "SLURM_GPUS_ON_NODE"

_DRIVER_LIBRARY = "libcuda.so.1"
_INSTALL_PAGE = "https://pytorch.org/get-started/locally/"
# From cuda.h: the attributes that hold the compute capability, and the errors for a stub of the
# library and for no visible device.
_CAPABILITY = (75, 76)
_NO_DEVICE_ERRORS = (34, 100)

Version = tuple[int, int]


class Card(NamedTuple):
    name: str
    capability: Version


class Driver(NamedTuple):
    cuda: Version | None
    """The newest CUDA that it runs."""
    cards: list[Card]
    error: int = 0
    """CUDA's code for why it did not start."""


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
    """Count the cards that jobs are meant to use. Only torch can tell whether it runs on them."""
    try:
        driver = ctypes.CDLL(_DRIVER_LIBRARY)
    except OSError:
        return 0
    count = ctypes.c_int(0)
    if torch_is_cpu_only() or driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return 0
    return count.value


def read_driver() -> Driver | None:
    """Ask NVIDIA's driver what it has, which uses no GPU memory. Return None if there is none."""
    try:
        library = ctypes.CDLL(_DRIVER_LIBRARY)
    except OSError:
        return None

    def ask(function: str, *arguments: int) -> int:
        answer = ctypes.c_int(0)
        failed = getattr(library, function)(ctypes.byref(answer), *arguments)
        return 0 if failed else answer.value

    version = ask("cuDriverGetVersion")
    cuda = (version // 1000, version % 1000 // 10) if version else None
    if error := library.cuInit(0):
        return Driver(cuda, [], 0 if error in _NO_DEVICE_ERRORS else error)
    cards = []
    for ordinal in range(ask("cuDeviceGetCount")):
        device, name = ask("cuDeviceGet", ordinal), ctypes.create_string_buffer(256)
        library.cuDeviceGetName(name, len(name), device)
        major, minor = (ask("cuDeviceGetAttribute", each, device) for each in _CAPABILITY)
        cards.append(Card(name.value.decode(errors="replace"), (major, minor)))
    return Driver(cuda, cards)


def installation_advice(driver_cuda: Version | None, capability: Version | None) -> str:
    """Say which of PyTorch's builds suits a driver and a card, either of which may be unknown.

    cu126 has kernels for compute capabilities 5.0 to 9.0, and cu130 for 7.5 and above. A build
    runs on any driver for the same major version of CUDA, or a later one.
    """
    if capability is None:
        return (
            "Install the cu126 build of torch for a driver before 580 or a card as old as the "
            f"V100, and otherwise cu130 (see {_INSTALL_PAGE})."
        )
    if capability < (5, 0):
        return "No supported build of torch runs on so old a card."
    old_driver = driver_cuda is not None and driver_cuda < (13, 0)
    legacy = capability < (7, 5) or (old_driver and capability < (10, 0))
    build, cuda, release = ("cu126", (12, 0), 525) if legacy else ("cu130", (13, 0), 580)
    if driver_cuda is not None and driver_cuda < cuda:
        return (
            f"Update the driver to {release} or later, and install the {build} build of torch "
            f"(see {_INSTALL_PAGE})."
        )
    return f"Install the {build} build of torch (see {_INSTALL_PAGE})."


def dotted(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


def torch_is_cpu_only() -> bool:
    try:
        return metadata.version("torch").endswith("+cpu")
    except metadata.PackageNotFoundError:
        # Jobs get their torch from a conda environment.
        return False
