"""Checks on decoded samples: silence, non-finite values, level and bandwidth."""

import math
from collections.abc import Collection
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from xvecflow.audio.mixing import CANCELLED
from xvecflow.audio.samples import Samples
from xvecflow.audio.source import UnusableAudio

LOW_RATE = "the audio has less bandwidth than the model expects, as its sample rate is too low"
UPSAMPLED = "the audio has less bandwidth than the model expects, with nothing above 4 kHz"
OVER_FULL_SCALE = "samples lie far outside [-1, 1], so speech detection may be wrong"

_SILENT_RANGE = 2.0**-16  # half a step of 16-bit audio
_RINGING_SECONDS = 0.05
_LOUD_PEAK = 8.0
_OVERFLOWING_PEAK = 1e9

_PROBES, _PROBE_SECONDS = 64, 0.016
_VOICE_BAND, _UPPER_BAND_START = (2000, 3400), 4500
_CLIFF_DB = 40


def check_level(
    samples: Samples, rate: int, original_rate: int, warnings_so_far: Collection[str]
) -> list[str]:
    """Refuse silence and values that no features can be made from, and return any warnings."""
    low, high = finite_range(samples)
    peak = max(-low, high)
    edge = round(_RINGING_SECONDS * rate)
    if original_rate != rate and len(samples) > 3 * edge:
        # The resampler rings at both ends, which would hide that the signal is constant.
        low, high = float(samples[edge:-edge].min()), float(samples[edge:-edge].max())
    return check_range(high - low, peak, warnings_so_far)


def finite_range(samples: Samples) -> tuple[float, float]:
    """Return the lowest and highest sample, refusing values that no features can be made from."""
    low, high = float(samples.min()), float(samples.max())
    if not (math.isfinite(low) and math.isfinite(high)):
        raise UnusableAudio("non-finite: some samples are NaN or infinite")
    if (peak := max(-low, high)) > _OVERFLOWING_PEAK:
        raise UnusableAudio(f"non-finite: samples as large as {peak:.1e} overflow the features")
    return low, high


def check_range(swing: float, peak: float, warnings_so_far: Collection[str]) -> list[str]:
    if swing < _SILENT_RANGE:
        cause = CANCELLED if CANCELLED in warnings_so_far else "the signal is zero or constant"
        raise UnusableAudio(f"silent: {cause}")
    return [OVER_FULL_SCALE] if peak > _LOUD_PEAK else []


class BandwidthProbes:
    """Short stretches spread over a stream of unknown length, for `check_bandwidth`."""

    def __init__(self, rate: int) -> None:
        self._size = self._step = round(_PROBE_SECONDS * rate)
        self._probes: list[Samples] = []
        self._to_skip = 0

    def add(self, block: Samples) -> None:
        while self._to_skip + self._size <= len(block):
            self._probes.append(block[self._to_skip : self._to_skip + self._size].copy())
            if len(self._probes) > 2 * _PROBES:
                self._probes, self._step = self._probes[::2], 2 * self._step
            self._to_skip += self._step
        self._to_skip = max(0, self._to_skip - len(block))

    def joined(self) -> Samples:
        """Return as many as the check takes, so that none of its probes spans a joint."""
        chosen = np.linspace(0, len(self._probes) - 1, min(_PROBES, len(self._probes)), dtype=int)
        return np.concatenate([np.zeros(0, np.float32), *(self._probes[at] for at in chosen)])


def check_bandwidth(samples: Samples, rate: int, original_rate: int, expected: float) -> list[str]:
    if original_rate / 2 < expected:
        return [LOW_RATE]
    top = min(expected, rate / 2)
    if (
        top > _UPPER_BAND_START + 500
        and len(samples) >= rate
        and _cliff(samples, rate, top) > _CLIFF_DB
    ):
        return [UPSAMPLED]
    return []


def _cliff(samples: Samples, rate: int, top: float) -> float:
    """Return by how many dB the spectrum drops between the telephone band and what lies above."""
    window, bands = _probe(rate, top)
    size, (stride,) = len(window), samples.strides
    everywhere = as_strided(samples, (len(samples) - size + 1, size), (stride, stride))
    probes = everywhere[np.arange(_PROBES) * (len(samples) - size) // (_PROBES - 1)]
    probes *= window
    power = (abs(np.fft.rfft(probes, norm="forward")) ** 2).sum(axis=0)
    voice, upper = bands @ power / _PROBES + 1e-30
    return 10 * math.log10(voice / upper)


@lru_cache(maxsize=8)
def _probe(rate: int, top: float) -> tuple[Samples, NDArray[np.float64]]:
    """Return a probe's window, and the weights that average its spectrum over the two bands."""
    size = round(_PROBE_SECONDS * rate)
    hertz = np.fft.rfftfreq(size, 1 / rate)
    limits = (_VOICE_BAND, (_UPPER_BAND_START, top))
    bands = np.array([(hertz >= low) & (hertz <= high) for low, high in limits])
    return np.hanning(size).astype(np.float32), bands / bands.sum(axis=1, keepdims=True)
