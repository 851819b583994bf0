"""What a telephone line or a lossy codec does to speech. Results stay aligned with the input."""

import io
from typing import NamedTuple

import numpy as np
import soundfile

from xvecflow.audio.resample import Samples, resample
from xvecflow.augment.mixing import match_power, reverberate
from xvecflow.config.augment import Codec

TELEPHONE_RATE = 8000
# Lines differ, so the edges are drawn from around the nominal 300 to 3,400 Hz.
_LOW_EDGES = (150.0, 400.0)
_HIGH_EDGES = (3200.0, 3700.0)
_FILTER_TAPS = 129
# Codecs clip at full scale, and are coarse far below it.
_PEAK = 0.7


class _Encoding(NamedTuple):
    container: str
    subtype: str
    rate: int
    compression: tuple[float, float] | None = None
    """The range of libsndfile's compression level, where the bit rate can be chosen."""


_G711 = _Encoding("WAV", "ULAW", TELEPHONE_RATE)
_ENCODINGS: dict[Codec, _Encoding] = {
    "gsm": _Encoding("WAV", "GSM610", TELEPHONE_RATE),
    "opus": _Encoding("OGG", "OPUS", 16_000, (0.96, 1.0)),
    "mp3": _Encoding("MP3", "MPEG_LAYER_III", 16_000, (0.8, 0.99)),
}


def telephone(clean: Samples, sample_rate: int, random: np.random.Generator) -> Samples:
    """Keep the telephone band, and quantise it to G.711's eight bits."""
    low, high = random.uniform(*_LOW_EDGES), random.uniform(*_HIGH_EDGES)
    band = reverberate(resample(clean, sample_rate, TELEPHONE_RATE), _band_pass(low, high))
    return _restore(_round_trip(band, _G711, random), TELEPHONE_RATE, clean, sample_rate)


def transcode(
    clean: Samples, codec: Codec, sample_rate: int, random: np.random.Generator
) -> Samples:
    encoding = _ENCODINGS[codec]
    decoded = _round_trip(resample(clean, sample_rate, encoding.rate), encoding, random)
    return _restore(decoded, encoding.rate, clean, sample_rate)


def _band_pass(low: float, high: float) -> Samples:
    """A windowed sinc. scipy.signal would design the same, but takes a second to import."""
    times = np.arange(_FILTER_TAPS) - _FILTER_TAPS // 2
    below, within = (
        share * np.sinc(share * times) for share in np.array([low, high]) * 2 / TELEPHONE_RATE
    )
    response: Samples = ((within - below) * np.hamming(_FILTER_TAPS)).astype(np.float32)
    return response


def _round_trip(samples: Samples, encoding: _Encoding, random: np.random.Generator) -> Samples:
    peak = max(samples.max(initial=0), -samples.min(initial=0))
    if not peak:
        return samples
    level = random.uniform(*encoding.compression) if encoding.compression else None
    coded = io.BytesIO()
    with soundfile.SoundFile(
        coded,
        "w",
        encoding.rate,
        channels=1,
        subtype=encoding.subtype,
        format=encoding.container,
        compression_level=level,
    ) as file:
        # In pieces: libsndfile's Ogg writer puts a whole call's samples on the stack.
        for start in range(0, len(samples), encoding.rate):
            file.write(samples[start : start + encoding.rate] * np.float32(_PEAK / peak))
    coded.seek(0)
    with soundfile.SoundFile(coded) as file:
        decoded: Samples = file.read(file.frames, dtype="float32")
    return decoded


def _restore(decoded: Samples, rate: int, clean: Samples, sample_rate: int) -> Samples:
    """Give the decoded samples the input's rate, length and power."""
    restored = np.zeros_like(clean)
    heard = resample(decoded, rate, sample_rate)[: len(clean)]
    restored[: len(heard)] = heard
    return match_power(restored, clean)
