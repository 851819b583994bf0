"""Filterbanks as SpeechBrain's `Fbank` gives them, in decibels."""

import numpy as np
from numpy.typing import NDArray

from xvecflow.arrays import Float32s
from xvecflow.audio.samples import Signal
from xvecflow.config.features import FeatureSettings
from xvecflow.features.framing import Framing

_BLOCK_FRAMES = 2048
_LEAST_POWER = 1e-10
_DYNAMIC_RANGE_DB = 80


class SpeechBrainFeatures:
    def __init__(self, settings: FeatureSettings) -> None:
        self._settings, self._framing = settings, Framing(settings)
        self._window = np.hamming(settings.frame_samples + 1)[:-1]
        self._filters = _mel_filters(settings)

    def __call__(self, samples: Signal) -> tuple[Float32s, Float32s]:
        """Return the features and the raw log energy of every frame."""
        values = np.empty((self._framing.count(len(samples)), self._settings.dim), np.float32)
        if len(values):
            for rows, stretch in self._framing.stretches(samples, _BLOCK_FRAMES, mirror=False):
                frames = self._framing.frames(np.ascontiguousarray(stretch))
                power = abs(np.fft.rfft(frames * self._window)) ** 2
                values[rows] = 10 * np.log10(np.maximum(power @ self._filters, _LEAST_POWER))
            np.maximum(values, values.max() - _DYNAMIC_RANGE_DB, out=values)
        return values, self._framing.log_energies(samples)


def _mel_filters(settings: FeatureSettings) -> NDArray[np.float64]:
    """Return [FFT bins, filters]. Each triangle is symmetric in Hz, as wide as the band below."""
    low, high = np.log1p(np.array([settings.low_freq, settings.highest_frequency]) / 700)
    edges = 700 * np.expm1(np.linspace(low, high, settings.num_mel_bins + 2))
    hertz = np.linspace(0, settings.sample_rate // 2, settings.fft_size // 2 + 1)
    filters: NDArray[np.float64] = 1 - abs(hertz[:, None] - edges[1:-1]) / np.diff(edges)[:-1]
    return filters.clip(min=0)
