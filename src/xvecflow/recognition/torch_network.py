"""A system's network in torch: for a GPU, for diarization, and where onnxruntime has no graph."""

import logging
import re
from functools import cached_property

import torch

from xvecflow.diarization.diarizer import Diarizer
from xvecflow.diarization.segmentation.segmenter import load_segmenter
from xvecflow.errors import InputError
from xvecflow.extraction.choice import on_torch
from xvecflow.extraction.extractor import Extractor
from xvecflow.formats.arrays import Arrays
from xvecflow.hardware.device import why_no_gpu, why_no_kernels
from xvecflow.models.pretrained.import_description import reading_a_copy
from xvecflow.models.weights import build_network, to_arrays, to_tensors
from xvecflow.recognition.stored import StoredSystem
from xvecflow.system.importing import network_of

logger = logging.getLogger(__name__)

_CHECK_THE_DRIVER = "Choose cpu, or check the driver and CUDA_VISIBLE_DEVICES."


class TorchNetwork:
    def __init__(
        self,
        stored: StoredSystem,
        device: str,
        trust_code: bool,
        precision: str,
        weights: Arrays | None,
    ) -> None:
        described, chosen = stored.described, _choose_device(device)
        # Building a network draws its first weights, which must not move the caller's generator.
        with torch.random.fork_rng(devices=[]):
            if weights is None:
                network = network_of(described, trust_code)
            else:
                network = build_network(described.spec).eval()
                network.load_state_dict(to_tensors(weights))
        self._stored, self._network, self._precision = stored, network, precision
        self._device, self.is_on_cpu = chosen, chosen.type == "cpu"

    @cached_property
    def extractor(self) -> Extractor:
        return self._extractor_in(self._precision)

    def _extractor_in(self, precision: str) -> Extractor:
        layer, card = self._stored.described.layer, self._stored.described.card
        return on_torch(self._network, [layer], card.chunk_sizes, precision, self._device)

    def weights(self) -> Arrays:
        return to_arrays(self._network.state_dict())

    def diarizer(self, threads: int | None) -> Diarizer:
        stored, segmenter = self._stored, None
        if source := stored.diarization.settings.segmentation:
            with torch.random.fork_rng(devices=[]), reading_a_copy():
                segmenter = load_segmenter(source, self._device)
        extractor = self._extractor_in("float32") if self._precision == "int8" else self.extractor
        return Diarizer(extractor, stored.features, stored.diarization.settings, segmenter, threads)


def _choose_device(wanted: str) -> torch.device:
    """Return the device. Unlike a job, the API takes no lock on a GPU: it must neither wait nor
    write to the working directory."""
    if wanted == "auto":
        wanted = "cuda" if torch.cuda.is_available() else "cpu"
        if wanted == "cuda" and (problem := why_no_kernels(torch.cuda.current_device())):
            logger.warning("Using the CPU, because %s", problem)
            wanted = "cpu"
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]?))?", str(wanted)):
        raise InputError(f"The device should be auto, cpu, cuda or cuda:N, not '{wanted}'.")
    device = torch.device(wanted)
    gpus = torch.cuda.device_count() if device.type == "cuda" and torch.cuda.is_available() else 0
    if device.type == "cuda" and (device.index or 0) >= gpus:
        raise InputError(
            f"The device is {wanted}, but torch can use {gpus} GPUs here. "
            + ((not gpus and why_no_gpu()) or _CHECK_THE_DRIVER)
        )
    if device.type == "cuda":
        number = torch.cuda.current_device() if device.index is None else device.index
        if problem := why_no_kernels(number):
            raise InputError(f"{problem} To do without a GPU, choose the device cpu.")
    return device
