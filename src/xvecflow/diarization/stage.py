"""The job that embeds the windows of one shard, and clusters them for trials."""

import logging
import time
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import numpy as np

from xvecflow.backend.backend import Backend
from xvecflow.config.diarization import DiarizationSettings
from xvecflow.config.model_card import read_card, read_features
from xvecflow.config.training import Device
from xvecflow.diarization.recording import Diarizer
from xvecflow.diarization.shards import SystemKey, write_candidates, write_windows
from xvecflow.errors import InputError
from xvecflow.extraction.extractor import Extractor
from xvecflow.features.store import Shard
from xvecflow.network.device import open_device
from xvecflow.network.weights import load_network

logger = logging.getLogger(__name__)


def diarize_shard(
    weights: Path,
    features: Path,
    windows: Path,
    candidates: Path,
    layers: list[str],
    settings: DiarizationSettings,
    backends: Sequence[str] = (),
    backend_files: Sequence[Path] = (),
    device: Device = "auto",
) -> None:
    """`backend_files` runs through the `backends` of each layer in turn.

    With none, nothing is clustered and `candidates` stays empty.
    """
    model, shard = weights.parent, Shard(features)
    keys = (SystemKey(*pair) for pair in product(layers, backends))
    systems = dict(zip(keys, map(Backend.load, backend_files), strict=True))
    with open_device(device) as opened:
        card, network = read_card(model), load_network(model, trust_code=True)
        extractor = Extractor(network, layers, opened, card.min_chunk_size, card.max_chunk_size)
        diarizer, started = Diarizer(extractor, read_features(model), settings), time.perf_counter()
        found = {
            utterance: diarizer.analyse(shard.values(entry), systems)
            for entry, utterance in enumerate(shard.utterances)
        }
    rate = shard.frames.sum() / (time.perf_counter() - started)
    logger.info("%d utterances on %s, %.0f frames a second", len(found), opened, rate)
    logger.info("frame layers are %s", "shared" if diarizer.pieces.shares else "run per window")
    if not all(np.isfinite(x).all() for each in found.values() for x in each.windows.values()):
        raise InputError(f"{weights}: gives x-vectors that are not finite. Lower train.lr.")
    write_windows(windows, diarizer.spacing, {name: each.windows for name, each in found.items()})
    by_utterance = {name: each.candidates for name, each in found.items()}
    write_candidates(candidates, by_utterance, shard.seconds.tolist())
