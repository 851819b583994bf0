"""A system's network in torch: for a GPU, for diarization, and where onnxruntime has no graph."""

import logging
import re

import torch

from xvecflow.config.cpu import why_slow
from xvecflow.diarization.diarizer import Diarizer
from xvecflow.diarization.segmentation.segmenter import load_segmenter
from xvecflow.errors import InputError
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
        described, card, chosen = stored.described, stored.described.card, _choose_device(device)
        # Building a network draws its first weights, which must not move the caller's generator.
        with torch.random.fork_rng(devices=[]):
            if weights is None:
                network = network_of(described, trust_code)
            else:
                network = build_network(described.spec).eval()
                network.load_state_dict(to_tensors(weights))
        self._stored = stored
        self.is_on_cpu = chosen.type == "cpu"
        if self.is_on_cpu and (slow := why_slow(precision)):
            logger.warning("%s", slow)
        chunks = card.min_chunk_size, card.max_chunk_size
        self.extractor = Extractor(
            network, [described.layer], chosen, *chunks, precision == "bfloat16"
        )

    def weights(self) -> Arrays:
        return to_arrays(self.extractor.network.state_dict())

    def diarizer(self) -> Diarizer:
        stored, segmenter = self._stored, None
        if source := stored.diarization.settings.segmentation:
            with torch.random.fork_rng(devices=[]), reading_a_copy():
                segmenter = load_segmenter(source, self.extractor.device)
        return Diarizer(self.extractor, stored.features, stored.diarization.settings, segmenter)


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
