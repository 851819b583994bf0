"""Stretches of a sound that are worth mixing in."""

import numpy as np

from xvecflow.audio.resample import Samples
from xvecflow.augment.clips import SILENCE
from xvecflow.augment.mixing import power

_QUIETEST_SHARE = 1e-3


def looped(sound: Samples, start: int, length: int) -> Samples:
    """Return `length` samples from `start` on, going round as often as it takes."""
    if start + length <= len(sound):
        return sound[start : start + length]
    return np.resize(np.roll(sound, -start), length)


def from_peak(sound: Samples, length: int) -> Samples:
    """The one window that is sure to hold sound."""
    return looped(sound, int(np.abs(sound).argmax()), length)


def is_lull(window: Samples, surroundings: Samples) -> bool:
    """Whether scaling the window to a ratio would only turn up hiss or rounding errors."""
    return power(window) < max(SILENCE**2, _QUIETEST_SHARE * power(surroundings))
