"""How much audio and speech a source holds, estimated from a sample of its files."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from xvecflow.audio.loader import AudioLoader
from xvecflow.audio.source import AudioSource, UnusableAudio
from xvecflow.config.features import FeatureSettings
from xvecflow.corpus.datasets.facts import USUAL_SECONDS, Facts
from xvecflow.features.front_end import FrontEnd

# For a download that states no size.
_USUAL_UTTERANCES = 2000
_DECODED = 24
_MOST_DECODED_SECONDS = 30.0


class Amount(NamedTuple):
    utterances: int
    seconds: float
    frames: float
    """Of speech."""


def measure(facts: Facts, features: FeatureSettings) -> Amount:
    loader = AudioLoader(features.sample_rate)
    utterances = facts.utterances or _USUAL_UTTERANCES
    sample = facts.sample
    if facts.seconds or any(audio.is_command for audio in sample):
        sample = sample[:_DECODED]
    lengths = {}
    for audio in sample:
        with suppress(UnusableAudio):
            lengths[audio] = loader.duration(audio)
    seconds = facts.seconds or _total_seconds(lengths, utterances, facts.file_bytes)
    share = _speech_share(lengths, loader, FrontEnd(features))
    return Amount(utterances, seconds, seconds * share * 1000 / features.frame_shift)


def _total_seconds(lengths: dict[AudioSource, float], count: int, file_bytes: int | None) -> float:
    if not lengths:
        return count * USUAL_SECONDS
    if file_bytes:
        # Seconds per byte vary far less than seconds per file.
        sampled_bytes = sum(Path(audio.location).stat().st_size for audio in lengths)
        return sum(lengths.values()) * file_bytes / sampled_bytes
    return sum(lengths.values()) * count / len(lengths)


def _speech_share(
    lengths: dict[AudioSource, float], loader: AudioLoader, front_end: FrontEnd
) -> float:
    speech = frames = 0
    for audio, seconds in list(lengths.items())[:_DECODED]:
        excerpt = replace(audio, end=audio.start + min(seconds, _MOST_DECODED_SECONDS))
        with suppress(UnusableAudio):
            decisions = front_end.speech(loader.load(excerpt).samples)
            speech, frames = speech + int(decisions.sum()), frames + len(decisions)
    return speech / frames if speech else 1.0
