"""Choosing where a network runs and in what precision it trains, and why a GPU cannot be used."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from xvecflow.config.cpu import why_slow
from xvecflow.config.gpu import (
    NO_GPU,
    SLURM_GPUS,
    Version,
    dotted,
    gpu_count,
    installation_advice,
    read_driver,
)
from xvecflow.config.training import CpuPrecision, Device
from xvecflow.errors import InputError
from xvecflow.hardware.gpu_claims import claim_gpus
from xvecflow.hardware.heap import keep_freed_memory

logger = logging.getLogger(__name__)

LARGEST_ACTIVATION = 1 << 30


@contextmanager
def open_device(wanted: Device, gpu: int | None = None) -> Iterator[torch.device]:
    """Yield the CPU, or a GPU that no other job has. Pass `gpu` if one is already claimed."""
    keep_freed_memory(LARGEST_ACTIVATION, max_total=LARGEST_ACTIVATION)
    if wanted != "cpu" and torch.cuda.is_available():
        with ExitStack() as claim:
            if gpu is None:
                gpu = claim.enter_context(claim_gpus(1, torch.cuda.device_count()))[0].ordinal
            _refuse(why_no_kernels(gpu))
            # Before anything else uses CUDA, which would take memory on GPU 0.
            torch.cuda.set_device(gpu)
            yield torch.device("cuda", gpu)
        return
    # Under `auto`, a job that was planned for a GPU would take weeks on a CPU, and hold the card.
    if wanted == "cuda" or (wanted == "auto" and (gpu_count() or SLURM_GPUS in os.environ)):
        _refuse(why_no_gpu())
        if wanted == "cuda":
            raise InputError(NO_GPU)
        logger.warning("Slurm gave this job a GPU, but no driver shows one. Using the CPU.")
    # Before any thread starts, so that all inherit it: denormals slow a CPU many times over.
    torch.set_flush_denormal(True)
    try:
        yield torch.device("cpu")
    finally:
        torch.set_flush_denormal(False)


def require_usable_gpus(count: int) -> None:
    """Raise InputError unless torch can run on the first `count` GPUs, or as many as there are."""
    if not torch.cuda.is_available():
        _refuse(why_no_gpu())
        raise InputError(NO_GPU)
    for gpu in range(min(count, torch.cuda.device_count())):
        _refuse(why_no_kernels(gpu))


def why_no_gpu() -> str | None:
    """Given that torch sees no GPU, return the cause and the fix, or None if there is no card."""
    driver = read_driver()
    if driver and driver.error:
        return (
            f"NVIDIA's driver does not start (CUDA error {driver.error}). "
            "See whether nvidia-smi works; after a driver's update, restart the machine."
        )
    card = driver.cards[0] if driver and driver.cards else None
    if not card and not gpu_count():
        return None
    driver_cuda, built_for = driver.cuda if driver else None, torch.version.cuda
    if not built_for:
        cause = "it was built without CUDA"
    elif driver_cuda and driver_cuda[0] < int(built_for.partition(".")[0]):
        cause = f"it was built for CUDA {built_for}, and the driver runs only {dotted(driver_cuda)}"
    else:
        cause = f"its CUDA {built_for} does not start"
    return (
        f"torch {torch.__version__} cannot use the {card.name if card else 'GPU'}: {cause}. "
        + installation_advice(driver_cuda, card.capability if card else None)
    )


def why_no_kernels(gpu: int) -> str | None:
    """Return the cause and the fix if this build of torch has no code for a GPU that it sees."""
    architectures = [] if torch.version.hip else torch.cuda.get_arch_list()
    if not architectures:
        return None
    capability = torch.cuda.get_device_capability(gpu)
    if any(_runs_on(each, capability) for each in architectures):
        return None
    driver = read_driver()
    problem = (
        f"torch {torch.__version__} cannot use the {torch.cuda.get_device_name(gpu)}: it has no "
        f"kernels for compute capability {dotted(capability)}. "
        + installation_advice(driver.cuda if driver else None, capability)
    )
    several = torch.cuda.device_count() > 1
    return f"{problem} CUDA_VISIBLE_DEVICES can hide a card." if several else problem


def _runs_on(architecture: str, capability: Version) -> bool:
    """Machine code (sm_86) runs on later cards of its major version, and PTX on any later card."""
    found = re.fullmatch(r"(sm|compute)_(\d+)(\d)[a-z]?", architecture)
    if not found:
        return True
    built = int(found[2]), int(found[3])
    return built <= capability and (found[1] == "compute" or built[0] == capability[0])


def _refuse(problem: str | None) -> None:
    if problem:
        raise InputError(f"{problem} To do without a GPU, set train.device to 'cpu'.")


def warn_if_slow(device: torch.device, cpu_precision: CpuPrecision) -> None:
    if device.type == "cpu" and (slow := why_slow(cpu_precision)):
        logger.warning("train.cpu_precision: %s", slow)


def training_dtype(device: torch.device, cpu_precision: CpuPrecision = "float32") -> torch.dtype:
    if device.type != "cuda":
        return torch.bfloat16 if cpu_precision == "bfloat16" else torch.float32
    native_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native_bf16 else torch.float16
