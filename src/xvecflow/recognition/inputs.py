"""What a caller may give as audio, and its way to checked mono samples."""

import logging
import os
from collections.abc import Iterator
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xvecflow.audio import limits
from xvecflow.audio.checks import check_bandwidth, check_level
from xvecflow.audio.decoder import BLOCK_VALUES
from xvecflow.audio.loader import AudioLoader
from xvecflow.audio.recording import decode_whole
from xvecflow.audio.resample import Samples
from xvecflow.audio.source import AudioSource, UnusableAudio
from xvecflow.config.features import FeatureSettings
from xvecflow.errors import InputError

logger = logging.getLogger(__name__)

FilePath = str | os.PathLike[str]
Audio = FilePath | NDArray[Any] | tuple[NDArray[Any], int] | tuple[int, NDArray[Any]] | AudioSource
"""A file, samples whose `sample_rate` is given beside them, or a pair of samples and their rate."""

_MOST_CHANNELS = 64


class Loaded(NamedTuple):
    name: str
    """What messages call it."""
    samples: Samples


def is_pair(audio: object) -> bool:
    return isinstance(audio, tuple) and len(audio) == 2 and any(isinstance(x, Real) for x in audio)


def load(audio: Audio, sample_rate: int | None, features: FeatureSettings) -> Loaded:
    """A file and a pair have rates of their own, so `sample_rate` is only for a bare array."""
    if isinstance(audio, str | os.PathLike):
        audio = AudioSource(os.fsdecode(audio))
    name = audio.location if isinstance(audio, AudioSource) else "the array"
    try:
        if isinstance(audio, AudioSource):
            loaded = AudioLoader(features.sample_rate, features.highest_frequency).load(audio)
            samples, warnings = loaded.samples, list(loaded.warnings)
        else:
            array: object
            rate: object
            array, rate = audio if is_pair(audio) else (audio, sample_rate)
            if is_pair(audio) and isinstance(array, Real):  # in scipy.io.wavfile's order
                array, rate = rate, array
            samples, warnings = _from_array(_ArrayDecoder(array, rate), features)
    except UnusableAudio as reason:
        raise InputError(f"{name}: {reason}.") from reason
    for warning in warnings:
        logger.warning("%s: %s.", name, warning)
    return Loaded(name, samples)


def _from_array(decoder: "_ArrayDecoder", features: FeatureSettings) -> tuple[Samples, list[str]]:
    rate = features.sample_rate
    recording = decode_whole(decoder, None, rate)
    if not recording.length:
        raise UnusableAudio("empty: no samples")
    samples = recording.samples
    return samples, [
        *recording.warnings,
        *check_level(samples, rate, recording),
        *check_bandwidth(samples, rate, decoder.rate, features.highest_frequency),
    ]


class _ArrayDecoder:
    """Lets an array be mixed and resampled by the code that does so for files."""

    seekable = True

    def __init__(self, given: object, rate: object) -> None:
        self._array = array = _as_columns(given)
        if rate is None:
            raise UnusableAudio(
                "has no sample rate. Add sample_rate=16000, or give a pair (samples, 16000)"
            )
        if not isinstance(rate, Real) or not float(rate).is_integer():
            raise UnusableAudio(f"its sample rate should be a whole number of Hz, not {rate!r}")
        self.rate, self.channels = int(float(rate)), array.shape[1]
        self.frames: int | None = len(array)
        self.warnings: list[str] = []
        limits.check_rate(self.rate)
        limits.check_length(len(array), self.rate)

    def blocks(self, start: int, stop: int | None) -> Iterator[Samples]:
        array, step = self._array[start:stop], BLOCK_VALUES // self.channels
        full_scale = 2.0 ** (8 * array.itemsize - 1) if array.dtype.kind == "i" else 1.0
        for first in range(0, len(array), step):
            yield array[first : first + step].astype(np.float32) / full_scale

    def close(self) -> None:
        pass


def _as_columns(given: object) -> NDArray[Any]:
    if not hasattr(given, "__array__"):
        raise InputError(
            f"Audio should be a path, an array or (array, rate), not a {type(given).__name__}."
        )
    array = np.asarray(given)
    if array.dtype.kind != "f" and (array.dtype.kind, array.itemsize) not in (("i", 2), ("i", 4)):
        raise UnusableAudio(f"is of {array.dtype}. Give floats in [-1, 1], int16 or int32")
    if not array.size:
        raise UnusableAudio("empty: no samples")
    if array.ndim not in (1, 2) or (array.ndim == 2 and array.shape[1] > _MOST_CHANNELS):
        raise UnusableAudio(
            f"has the shape {list(array.shape)}. Give [samples] or [samples, channels]"
            + "; for channels first, add .T" * (array.ndim == 2)
        )
    return array.reshape(len(array), -1)
