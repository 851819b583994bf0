"""MFCCs and filterbanks, as Kaldi's `compute-mfcc-feats` and `compute-fbank-feats` give them."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from xvecflow.config.features import FeatureSettings
from xvecflow.features.framing import EPSILON, FULL_SCALE, Floats, Framing

Doubles = NDArray[np.float64]


class KaldiFeatures:
    def __init__(self, settings: FeatureSettings) -> None:
        self._settings = settings
        self._framing = Framing(settings)
        self._window = (_window(settings) * FULL_SCALE).astype(np.float32)
        # The FFT below divides by its size. Doubled rows add up the real and imaginary squares.
        filters = _mel_filters(settings) * settings.fft_size**2
        self._filters = filters.repeat(2, axis=0).astype(np.float32)
        self._projection = _projection(settings).astype(np.float32)

    def __call__(self, samples: Floats) -> tuple[Floats, Floats]:
        """Return the features and the raw log energy of every frame."""
        settings, framing = self._settings, self._framing
        total = framing.count(len(samples))
        values = np.empty((total, settings.dim), np.float32)
        log_energy = np.empty(total, np.float32)
        padded = np.zeros((min(total, framing.block_frames), settings.fft_size), np.float32)
        for block in framing.blocks(samples):
            windowed = padded[: len(block.frames)]
            _preemphasise(block.frames, settings.preemphasis_coefficient)
            np.multiply(block.frames, self._window, out=windowed[:, : len(self._window)])
            np.matmul(self._log_mel(windowed), self._projection, out=values[block.rows])
            log_energy[block.rows] = block.log_energy
            if settings.has_energy:
                values[block.rows, -1 if settings.htk_compat else 0] = (
                    block.log_energy if settings.raw_energy else framing.log_energy(windowed, 1.0)
                )
        return values, log_energy

    def _log_mel(self, windowed: Floats) -> Floats:
        # With no norm, numpy transforms in double precision, at several times the cost.
        parts = np.fft.rfft(windowed, norm="forward").view(np.float32)
        np.square(parts, out=parts)
        result: Floats = np.log(np.maximum(parts @ self._filters, EPSILON))
        return result


def _preemphasise(frames: Floats, coefficient: float) -> None:
    # One pass over the block as a whole is fastest, and only the first column needs mending.
    first = frames[:, 0] - coefficient * frames[:, 0]
    flat = frames.reshape(-1)
    flat[1:] -= coefficient * flat[:-1]
    frames[:, 0] = first


def _window(settings: FeatureSettings) -> Doubles:
    size = settings.frame_samples
    windows: dict[str, Doubles] = {
        "povey": np.hanning(size) ** 0.85,
        "hamming": np.hamming(size),
        "hanning": np.hanning(size),
        "sine": np.sin(np.linspace(0, np.pi, size)),
        "blackman": np.blackman(size),
        "rectangular": np.ones(size),
    }
    return windows[settings.window_type]


def _mel(hertz: ArrayLike) -> Doubles:
    return 1127 * np.log1p(np.asarray(hertz, np.float64) / 700)


def _mel_filters(settings: FeatureSettings) -> Doubles:
    """Return [FFT bins, filters]: triangles that are evenly spaced, and straight, in mel."""
    edges = np.linspace(
        _mel(settings.low_freq), _mel(settings.highest_frequency), settings.num_mel_bins + 2
    )
    bins = _mel(np.fft.rfftfreq(settings.fft_size, 1 / settings.sample_rate))
    filters: Doubles = np.maximum(0, 1 - abs(bins[:, None] - edges[1:-1]) / (edges[1] - edges[0]))
    filters[-1] = 0
    return filters


def _projection(settings: FeatureSettings) -> Doubles:
    """Return [filters, features], which takes log mel energies to all features but the energy."""
    bins = settings.num_mel_bins
    if settings.kind == "fbank":
        return np.eye(bins, settings.dim, k=int(settings.has_energy and not settings.htk_compat))
    order = np.arange(settings.dim)
    cosines: Doubles = np.sqrt(2 / bins) * np.cos(
        np.outer(np.arange(bins) + 0.5, order) * np.pi / bins
    )
    if lifter := settings.cepstral_lifter:
        cosines *= 1 + lifter / 2 * np.sin(np.pi * order / lifter)
    if settings.htk_compat:
        return np.roll(cosines, -1, axis=1)
    cosines[:, 0] /= np.sqrt(2)
    return cosines
