"""The job that embeds the windows of one shard, and clusters them for trials."""

import logging
import time
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

import numpy as np

from xvecflow.backend.backend import Backend
from xvecflow.config.diarization import DiarizationSettings
from xvecflow.config.model_card import read_card, read_features
from xvecflow.config.training import Device
from xvecflow.diarization.diarizer import Diarizer
from xvecflow.diarization.local_speakers import LocalFrames
from xvecflow.diarization.segmentation.activity import read_activities
from xvecflow.diarization.shards import (
    SystemKey,
    write_candidates,
    write_local_speakers,
    write_windows,
)
from xvecflow.errors import InputError
from xvecflow.extraction.extractor import Extractor
from xvecflow.features.speech_times import read_speech_times
from xvecflow.features.store import Shard
from xvecflow.hardware.device import open_device
from xvecflow.models.weights import load_network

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
    activity: Path | None = None,
    speech: Path | None = None,
) -> None:
    """Embed a shard's windows, and find each back end's candidates for trials.

    `backend_files` runs through the `backends` of each layer in turn. With none, nothing is
    clustered and `candidates` stays empty. Given a segmentation's `activity` and the times of the
    frames in `speech`, local speakers take the place of windows.
    """
    model, shard = weights.parent, Shard(features)
    keys = (SystemKey(*pair) for pair in product(layers, backends))
    systems = dict(zip(keys, map(Backend.load, backend_files), strict=True))
    with open_device(device) as opened:
        card, network = read_card(model), load_network(model, trust_code=True)
        extractor = Extractor(network, layers, opened, *card.chunk_sizes)
        diarizer, started = Diarizer(extractor, read_features(model), settings), time.perf_counter()
        found, activities, parts, seconds = {}, {}, {}, []
        for entry, utterance, local in _entries(shard, activity, speech, settings.window):
            if local is None:
                found[utterance] = diarizer.analyse(shard.values(entry), systems)
            else:
                found[utterance] = diarizer.analyse_local(shard.values(entry), local, systems)
                activities[utterance], parts[utterance] = local.activity, local.parts
            seconds.append(float(shard.seconds[entry]))
    rate = shard.frames.sum() / (time.perf_counter() - started)
    logger.info("%d utterances on %s, %.0f frames a second", len(found), opened, rate)
    logger.info("frame layers are %s", "shared" if diarizer.pieces.shares else "run per window")
    if not all(np.isfinite(x).all() for each in found.values() for x in each.windows.values()):
        raise InputError(f"{weights}: gives x-vectors that are not finite. Lower train.lr.")
    vectors = {name: each.windows for name, each in found.items()}
    if activity:
        write_local_speakers(windows, activities, parts, vectors)
    else:
        write_windows(windows, diarizer.spacing, vectors)
    by_utterance = {name: each.candidates for name, each in found.items()}
    write_candidates(candidates, by_utterance, seconds)


def _entries(
    shard: Shard, activity: Path | None, speech: Path | None, window: float
) -> Iterator[tuple[int, str, LocalFrames | None]]:
    """Yield the shard's utterances, except those in which a segmentation model finds nobody."""
    if activity is None:
        yield from ((entry, utterance, None) for entry, utterance in enumerate(shard.utterances))
        return
    if speech is None:
        raise InputError(f"{activity}: needs the times of the frames. Give --speech too.")
    activities, times, silent = read_activities(activity), read_speech_times(speech), []
    for entry, utterance in enumerate(shard.utterances):
        if utterance not in activities:
            raise InputError(
                f"{activity}: lacks '{utterance}', whose audio could not be read then. "
                "Delete that file, and repeat the command."
            )
        local = LocalFrames(activities[utterance], times[utterance], window)
        if len(local.parts):
            yield entry, utterance, local
        else:
            silent.append(utterance)
    if silent:
        logger.warning(
            "The segmentation model finds no speech in %d of %d utterances, such as %s.",
            *(len(silent), len(shard), silent[0]),
        )
