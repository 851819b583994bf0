"""The arithmetic of Kaldi's `wav-reverberate`, with no temporary as long as the recording."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import scipy.fft

from xvecflow.audio.resample import Samples

_POWER_BLOCK = 1 << 10
_CONVOLUTION_BLOCK = 1 << 17


class Addition(NamedTuple):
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
        heard = mix[start : start + len(sound)]
        heard += sound[: len(heard)] * _gain(power(sound), clean_power * 10 ** (-snr / 10))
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
