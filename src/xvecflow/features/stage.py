"""The job that turns one shard of a source's audio into features."""

import errno
import logging
from pathlib import Path

from xvecflow.audio.loader import AudioLoader
from xvecflow.audio.source import UnusableAudio
from xvecflow.config.features import FeatureSettings
from xvecflow.corpus.datasets.fingerprint import ChangeCheck
from xvecflow.corpus.utterances import Utterance, read_utterances
from xvecflow.errors import InputError
from xvecflow.features.front_end import FrontEnd
from xvecflow.features.store import Encoding, Entry, write_shard
from xvecflow.speech.regions import Regions, read_regions

logger = logging.getLogger(__name__)

# Faults of the machine, which say nothing about the audio.
_PASSING = (errno.EIO, errno.ESTALE, errno.ENOSPC, errno.EMFILE, errno.ENOTCONN, errno.ETIMEDOUT)


def compute_features(
    table: Path,
    output: Path,
    source: str,
    features: FeatureSettings,
    encoding: Encoding,
    min_speech_frames: int,
    shard: int = 1,
    shards: int = 1,
    speech: Path | None = None,
) -> None:
    """Decode one shard of an utterance table, and store the features of its speech.

    `speech` holds the shard's regions of speech, unless the energy detector is to find them.
    """
    regions = read_regions(speech) if speech else None
    loader = AudioLoader(features.sample_rate, features.highest_frequency)
    front_end = FrontEnd(features)
    utterances = share_of(read_utterances(table), shard, shards)
    unchanged = ChangeCheck(table, utterances)
    with write_shard(output, source, features.dim, encoding) as writer:
        for utterance in utterances:
            try:
                samples, warnings = loader.stream(utterance.audio)
                seconds = len(samples) / features.sample_rate
                decisions = None
                if regions is not None:
                    _require_regions(regions[utterance.id])
                    decisions = front_end.speech(samples, regions[utterance.id])
                computed = front_end(samples, decisions)
                _require_speech(len(computed.values), len(computed.speech), min_speech_frames)
            except UnusableAudio as reason:
                refuse_passing_fault(utterance, reason)
                logger.info("skipped %s: %s", utterance.id, reason)
                writer.skipped[utterance.id] = str(reason)
                continue
            finally:
                unchanged.check(utterance.audio)
            writer.add(Entry(utterance.id, utterance.speaker, seconds), computed.values)
            for warning in warnings:
                writer.warnings.setdefault(warning, []).append(utterance.id)
    logger.info("stored %d utterances and skipped %d", len(writer.entries), len(writer.skipped))


def refuse_passing_fault(utterance: Utterance, reason: UnusableAudio) -> None:
    if isinstance(reason.__cause__, OSError) and reason.__cause__.errno in _PASSING:
        raise InputError(
            f"{utterance.audio.location}: {reason}. Check the disk or the mount, and repeat the "
            "command."
        ) from reason


def share_of(utterances: list[Utterance], shard: int, shards: int) -> list[Utterance]:
    """Return a shard's utterances, counting shards from 1.

    Segments of one recording stay together, so that the loader decodes it once. Paths do not
    decide the order: the audio may be moved between one shard and the next.
    """
    recordings: dict[str, list[Utterance]] = {}
    for utterance in utterances:
        recordings.setdefault(utterance.audio.location, []).append(utterance)
    ordered = [utterance for segments in recordings.values() for utterance in segments]
    return ordered[len(ordered) * (shard - 1) // shards : len(ordered) * shard // shards]


def _require_regions(regions: Regions) -> None:
    if not len(regions):
        raise UnusableAudio("no speech: none was detected or marked")


def _require_speech(speech_frames: int, frames: int, least: int) -> None:
    if frames < least:
        raise UnusableAudio(f"too short: {frames} frames, and min_speech_frames is {least}")
    if speech_frames == 0:
        raise UnusableAudio("silent: no frame is loud enough to count as speech")
    if speech_frames < least:
        raise UnusableAudio(
            f"too short: {speech_frames} frames of speech, and min_speech_frames is {least}"
        )
