"""The job that turns one shard of a source's audio into features."""

import logging
from pathlib import Path

from xvecflow.audio.loader import AudioLoader
from xvecflow.audio.source import UnusableAudio
from xvecflow.config.features import FeatureSettings
from xvecflow.corpus.utterances import Utterance, read_utterances
from xvecflow.features.front_end import FrontEnd
from xvecflow.features.store import Encoding, Entry, write_shard

logger = logging.getLogger(__name__)


def compute_features(
    table: Path,
    output: Path,
    source: str,
    features: FeatureSettings,
    encoding: Encoding,
    min_speech_frames: int,
    shard: int = 1,
    shards: int = 1,
) -> None:
    """Decode one shard of an utterance table, and store the features of its speech."""
    loader = AudioLoader(features.sample_rate, features.highest_frequency)
    front_end = FrontEnd(features)
    with write_shard(output, source, features.dim, encoding) as writer:
        for utterance in share_of(read_utterances(table), shard, shards):
            try:
                audio = loader.load(utterance.audio)
                seconds = len(audio.samples) / features.sample_rate
                computed = front_end(audio.samples)
                _require_speech(len(computed.values), len(computed.speech), min_speech_frames)
            except UnusableAudio as reason:
                logger.info("skipped %s: %s", utterance.id, reason)
                writer.skipped[utterance.id] = str(reason)
                continue
            writer.add(Entry(utterance.id, utterance.speaker, seconds), computed.values)
            for warning in audio.warnings:
                writer.warnings.setdefault(warning, []).append(utterance.id)
    logger.info("stored %d utterances and skipped %d", len(writer.entries), len(writer.skipped))


def share_of(utterances: list[Utterance], shard: int, shards: int) -> list[Utterance]:
    """Return a shard's utterances, counting shards from 1.

    Segments of one recording stay together, so that the loader decodes it once.
    """
    ordered = sorted(utterances, key=lambda each: (each.audio.location, each.audio.start, each.id))
    return ordered[len(ordered) * (shard - 1) // shards : len(ordered) * shard // shards]


def _require_speech(speech_frames: int, frames: int, least: int) -> None:
    if frames < least:
        raise UnusableAudio(f"too short: {frames} frames, and min_speech_frames is {least}")
    if speech_frames == 0:
        raise UnusableAudio("silent: no frame is loud enough to count as speech")
    if speech_frames < least:
        raise UnusableAudio(
            f"too short: {speech_frames} frames of speech, and min_speech_frames is {least}"
        )
