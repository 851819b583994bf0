"""The part of a system that needs torch."""

import re
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from xvecflow.diarization.recording import Diarizer
from xvecflow.errors import InputError
from xvecflow.exchange.importing import network_of
from xvecflow.extraction.extractor import Extractor
from xvecflow.features.front_end import FrontEnd
from xvecflow.formats.rttm import Turn
from xvecflow.recognition.inputs import Loaded
from xvecflow.recognition.stored import StoredSystem


class Engine:
    def __init__(self, folder: Path, stored: StoredSystem, device: str, trust_code: bool) -> None:
        described, card, chosen = stored.described, stored.described.card, _choose_device(device)
        # Building a network draws its first weights, which must not move the caller's generator.
        with torch.random.fork_rng(devices=[]):
            network = network_of(described, trust_code)
        if not all(each.isfinite().all() for each in network.state_dict().values()):
            raise InputError(f"{folder}: has weights that are not finite. Train it again.")
        self._stored, self._front_end = stored, FrontEnd(described.features)
        self._extractor = Extractor(
            network, [described.layer], chosen, card.min_chunk_size, card.max_chunk_size
        )

    def embed(self, audio: Loaded) -> NDArray[np.float32]:
        (by_layer,) = self._extractor.extract([self._front_end(audio.samples).values])
        (xvector,) = by_layer.values()
        if not np.isfinite(xvector).all():
            raise InputError(f"{audio.name}: its x-vector is not finite. Check the audio's level.")
        return xvector

    def diarize(self, audio: Loaded, speakers: int | None, threshold: float | None) -> list[Turn]:
        own = self._stored.diarization
        if speakers is None and threshold is None:
            threshold = own.threshold
        diarizer = Diarizer(self._extractor, self._front_end.settings, own.settings)
        return diarizer.turns(audio.samples, self._stored.backend, speakers, threshold)


def _choose_device(wanted: str) -> torch.device:
    """Unlike a job, this claims no GPU: it must neither wait nor write to the working directory."""
    if wanted == "auto":
        wanted = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]?))?", str(wanted)):
        raise InputError(f"The device should be auto, cpu, cuda or cuda:N, not '{wanted}'.")
    device = torch.device(wanted)
    gpus = torch.cuda.device_count() if device.type == "cuda" and torch.cuda.is_available() else 0
    if device.type == "cuda" and (device.index or 0) >= gpus:
        raise InputError(
            f"The device is {wanted}, but torch can use {gpus} GPUs here. "
            "Choose cpu, or check the driver and CUDA_VISIBLE_DEVICES."
        )
    return device
