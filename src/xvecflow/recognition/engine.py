"""The part of a system that needs torch."""

import hashlib
import logging
import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from xvecflow.diarization.clustering.labels import SpeakerCount
from xvecflow.diarization.diarizer import Diarizer
from xvecflow.diarization.segmentation.segmenter import load_segmenter
from xvecflow.errors import InputError
from xvecflow.extraction.extractor import Extractor
from xvecflow.features.front_end import FrontEnd
from xvecflow.formats.digests import digest
from xvecflow.formats.rttm import Turn
from xvecflow.hardware.device import why_no_gpu, why_no_kernels
from xvecflow.models.pretrained.import_description import reading_a_copy
from xvecflow.recognition.speech import SpeechBlock
from xvecflow.recognition.stored import StoredSystem
from xvecflow.system.importing import network_of

logger = logging.getLogger(__name__)

_CHECK_THE_DRIVER = "Choose cpu, or check the driver and CUDA_VISIBLE_DEVICES."


class Engine:
    def __init__(self, folder: Path, stored: StoredSystem, device: str, trust_code: bool) -> None:
        described, card, chosen = stored.described, stored.described.card, _choose_device(device)
        # Building a network draws its first weights, which must not move the caller's generator.
        with torch.random.fork_rng(devices=[]):
            network = network_of(described, trust_code)
        if not all(each.isfinite().all() for each in network.state_dict().values()):
            raise InputError(f"{folder}: has weights that are not finite. Train it again.")
        self._stored, self._front_end = stored, FrontEnd(stored.features)
        self._extractor = Extractor(
            network, [described.layer], chosen, card.min_chunk_size, card.max_chunk_size
        )

    def embed(self, speech: Iterable[SpeechBlock], name: str) -> NDArray[np.float32]:
        """Return the x-vector of the speech. Blocks of long audio are averaged by their length."""
        xvectors: list[NDArray[np.float32]] = []
        lengths = []
        for block, frames in speech:
            values = self._front_end(block.samples, frames).values
            xvectors += next(self._extractor.extract([values])).values()
            lengths.append(len(values))
        xvector: NDArray[np.float32] = np.average(xvectors, 0, lengths).astype(np.float32)
        if not np.isfinite(xvector).all():
            raise InputError(f"{name}: its x-vector is not finite. Check the audio's level.")
        return xvector

    @cached_property
    def model_key(self) -> str:
        """A hash of what makes x-vectors comparable: the weights' values, the features and the
        layer. Galleries store it, so it must not change between releases.

        The speech detector is no part of it, since a call may replace that. Neither is the
        classifier, which no x-vector passes through, and which an imported model may lack.
        """
        tensors = self._extractor.network.state_dict()
        weights = sorted(
            hashlib.sha256(
                tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data
            ).hexdigest()
            for name, tensor in tensors.items()
            if not name.startswith("classifier.") and not name.endswith("num_batches_tracked")
        )
        described = self._stored.described
        layer = described.spec.find(described.layer)
        return digest(weights, described.features.changed("vad"), layer)

    @cached_property
    def diarizer(self) -> Diarizer:
        stored, segmenter = self._stored, None
        if source := stored.diarization.settings.segmentation:
            with torch.random.fork_rng(devices=[]), reading_a_copy():
                segmenter = load_segmenter(source, self._extractor.device)
        return Diarizer(self._extractor, stored.features, stored.diarization.settings, segmenter)

    def diarize(
        self, speech: Iterable[SpeechBlock], count: SpeakerCount, threshold: float | None
    ) -> list[Turn]:
        if count.known is None and threshold is None:
            threshold = self._stored.diarization.threshold
        diarizer = self.diarizer
        embedded = (
            diarizer.embed_block(block.samples, block.offset, frames) for block, frames in speech
        )
        return diarizer.turns(
            [each for each in embedded if each], self._stored.backend, count, threshold
        )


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
