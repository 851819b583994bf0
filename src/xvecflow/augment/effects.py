"""Signal processing for augmentation: additive noise, reverberation, telephone lines and codecs.

Mixing and reverberation follow Kaldi's `wav-reverberate`. Every output has the length and power
of its input, and is aligned with it.
"""

import io
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import scipy.fft
import soundfile

from xvecflow.audio.samples import Samples, resample
from xvecflow.config.augment import Codec

_POWER_BLOCK = 1 << 10
_CONVOLUTION_BLOCK = 1 << 17

TELEPHONE_RATE = 8000
# Telephone lines differ, so the band edges are drawn from around the nominal 300 to 3,400 Hz.
_LOW_EDGES = (150.0, 400.0)
_HIGH_EDGES = (3200.0, 3700.0)
_FILTER_TAPS = 129
# Codecs clip at full scale, and are coarse far below it.
_PEAK = 0.7
_LOWEST_OCTAVE, _OCTAVES, _MOST_DECIBELS = 62.5, 8, 6


class Addition(NamedTuple):
    """A sound to add to a recording, from the sample `start` on."""

    sound: Samples
    start: int
    snr: float
    """In dB: the whole recording's power over that of `sound`, any part past the end included."""


def power(samples: Samples) -> float:
    """The mean square. Short sums keep float32 accurate, and BLAS to one thread."""
    whole = len(samples) // _POWER_BLOCK * _POWER_BLOCK
    blocks, rest = samples[:whole].reshape(-1, _POWER_BLOCK), samples[whole:]
    total = np.vecdot(blocks, blocks).sum(dtype=np.float64) + np.vecdot(rest, rest)
    return float(total) / max(len(samples), 1)


def add_sounds(clean: Samples, additions: Iterable[Addition]) -> Samples:
    """Return the mix, scaled to the power of `clean`."""
    clean_power = power(clean)
    mix = clean.copy()
    for sound, start, snr in additions:
        span = mix[start : start + len(sound)]
        span += sound[: len(span)] * _gain(power(sound), clean_power * 10 ** (-snr / 10))
    mix *= _gain(power(mix), clean_power)
    return mix


def reverberate(clean: Samples, response: Samples) -> Samples:
    """Convolve, with the response's peak as time zero, and scale to the power of `clean`."""
    wet = np.zeros_like(clean)
    if not len(clean):
        return wet
    delay = int(np.abs(response).argmax())
    blocks = math.ceil(len(clean) / max(_CONVOLUTION_BLOCK, 2 * len(response)))
    step = math.ceil(len(clean) / blocks)
    size = scipy.fft.next_fast_len(step + len(response) - 1, real=True)
    spectrum = scipy.fft.rfft(response / abs(response[delay]), size)
    for at in range(0, len(clean), step):
        block = scipy.fft.irfft(scipy.fft.rfft(clean[at : at + step], size) * spectrum, size)
        start = at - delay
        block = block[max(-start, 0) : len(clean) - start]
        wet[max(start, 0) :][: len(block)] += block
    return match_power(wet, clean)


def match_power(changed: Samples, clean: Samples) -> Samples:
    """Scale `changed`, in place, to the power of `clean`."""
    changed *= _gain(power(changed), power(clean))
    return changed


def _gain(present_power: float, wanted_power: float) -> np.float32:
    return np.float32(math.sqrt(wanted_power / present_power) if present_power > 0 else 0)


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


def recolour(clean: Samples, sample_rate: int, random: np.random.Generator) -> Samples:
    """Simulate another microphone: a random gain at each octave, interpolated between them."""
    octaves = np.log2(_LOWEST_OCTAVE) + np.arange(_OCTAVES)
    gains = random.uniform(-_MOST_DECIBELS, _MOST_DECIBELS, _OCTAVES)
    size = scipy.fft.next_fast_len(len(clean) + sample_rate // 10, real=True)
    pitches = np.log2(scipy.fft.rfftfreq(size, 1 / sample_rate).clip(1))
    spectrum = scipy.fft.rfft(clean, size) * 10 ** (np.interp(pitches, octaves, gains) / 20)
    return match_power(scipy.fft.irfft(spectrum, size)[: len(clean)].astype(np.float32), clean)


def _band_pass(low: float, high: float) -> Samples:
    """A windowed sinc. scipy.signal would design the same, but takes a second to import."""
    times = np.arange(_FILTER_TAPS) - _FILTER_TAPS // 2
    below, within = (
        share * np.sinc(share * times) for share in np.array([low, high]) * 2 / TELEPHONE_RATE
    )
    response: Samples = ((within - below) * np.hamming(_FILTER_TAPS)).astype(np.float32)
    return response


def _round_trip(samples: Samples, encoding: _Encoding, random: np.random.Generator) -> Samples:
    """Encode and decode in memory."""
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
    resampled = resample(decoded, rate, sample_rate)[: len(clean)]
    restored[: len(resampled)] = resampled
    return match_power(restored, clean)
