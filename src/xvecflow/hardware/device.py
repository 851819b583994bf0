"""Choosing where a network runs, and in what precision it trains."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from xvecflow.config.gpu import NO_GPU, gpu_count
from xvecflow.config.training import Device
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
            # Before anything else uses CUDA, which would take memory on GPU 0.
            torch.cuda.set_device(gpu)
            yield torch.device("cuda", gpu)
        return
    if wanted == "cuda":
        raise InputError(NO_GPU)
    if wanted == "auto" and (gpu_count() or "SLURM_GPUS_ON_NODE" in os.environ):
        logger.warning("There is a GPU, but torch cannot use it: check its build and the driver.")
    # Before any thread starts, so that all inherit it: denormals slow a CPU many times over.
    torch.set_flush_denormal(True)
    try:
        yield torch.device("cpu")
    finally:
        torch.set_flush_denormal(False)


def training_dtype(device: torch.device) -> torch.dtype:
    if device.type != "cuda":
        return torch.float32
    native_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native_bf16 else torch.float16
