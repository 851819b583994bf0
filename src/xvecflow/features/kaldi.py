"""MFCCs and filterbanks, as Kaldi's `compute-mfcc-feats` and `compute-fbank-feats` give them."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from xvecflow.arrays import Float32s, Float64s
from xvecflow.audio.samples import Signal
from xvecflow.config.features import FeatureSettings
from xvecflow.features.framing import EPSILON, FULL_SCALE, Block, Framing

# Enough to spread the cost of each call, and few enough to stay in the processor's cache.
_BATCH_VALUES = 1 << 18
_BANDS = 4


class KaldiFeatures:
    def __init__(self, settings: FeatureSettings) -> None:
        self._settings = settings
        self._framing = Framing(settings)
        self._batch_frames = max(1, _BATCH_VALUES // settings.fft_size)
        self._window = np.zeros(settings.fft_size, np.float32)
        self._window[: settings.frame_samples] = _window(settings) * settings.sample_scale
        self._to_16_bits = np.float32(FULL_SCALE / settings.sample_scale)
        # The FFT below divides by its size. Doubled rows add up the real and imaginary squares.
        filters = _mel_filters(settings) * settings.fft_size**2
        self._bands = _bands(filters.repeat(2, axis=0).astype(np.float32))
        self._projection = _projection(settings).astype(np.float32)

    def __call__(self, samples: Signal) -> tuple[Float32s, Float32s]:
        """Return the features and the raw log energy of every frame."""
        settings = self._settings
        total = self._framing.count(len(samples))
        values = np.empty((total, settings.dim), np.float32)
        log_energy = np.empty(total, np.float32)
        for block in self._framing.blocks(samples):
            mel = np.empty((len(block.offsets), settings.num_mel_bins), np.float32)
            energy = block.log_energy.copy()
            for rows, windowed in self._windowed(block):
                self._filter(windowed, out=mel[rows])
                if settings.has_energy and not settings.raw_energy:
                    energy[rows] = self._framing.log_energy(windowed * self._to_16_bits)
            np.log(np.maximum(mel, EPSILON, out=mel), out=mel)
            np.matmul(mel, self._projection, out=values[block.rows])
            log_energy[block.rows] = block.log_energy
            if settings.has_energy:
                values[block.rows, -1 if settings.htk_compat else 0] = energy
        return values, log_energy

    def _windowed(self, block: Block) -> Iterator[tuple[slice, Float32s]]:
        """Yield batches of frames, padded for the FFT. Each overwrites the one before."""
        settings, total = self._settings, len(block.offsets)
        frames, offsets = self._framing.frames(block.samples), block.offsets[:, None]
        padded = np.zeros((min(total, self._batch_frames), settings.fft_size), np.float32)
        for first in range(0, total, self._batch_frames):
            rows, batch = slice(first, first + self._batch_frames), padded[: total - first]
            np.subtract(frames[rows], offsets[rows], out=batch[:, : frames.shape[1]])
            _preemphasise(batch, settings.preemphasis_coefficient)
            batch *= self._window
            yield rows, batch

    def _filter(self, windowed: Float32s, out: Float32s) -> None:
        # With no norm, numpy transforms in double precision, at several times the cost.
        parts = np.fft.rfft(windowed, norm="forward").view(np.float32)
        np.square(parts, out=parts)
        for rows, columns, weights in self._bands:
            np.matmul(parts[:, rows], weights, out=out[:, columns])


def _preemphasise(frames: Float32s, coefficient: float) -> None:
    # One pass over the batch as a whole is fastest, and only the first column needs mending.
    first = frames[:, 0] - coefficient * frames[:, 0]
    flat = frames.reshape(-1)
    flat[1:] -= coefficient * flat[:-1]
    frames[:, 0] = first


def _bands(filters: Float32s) -> list[tuple[slice, slice, Float32s]]:
    """Cut the matrix, which is mostly zeros, into the rows and columns of a few dense parts."""
    # Matrix products are fastest in multiples of eight columns.
    width = 8 * math.ceil(filters.shape[1] / (8 * _BANDS))
    bands = []
    for first in range(0, filters.shape[1], width):
        columns = slice(first, first + width)
        used = np.flatnonzero(filters[:, columns].any(axis=1))
        rows = slice(used[0], used[-1] + 1) if len(used) else slice(0)
        bands.append((rows, columns, filters[rows, columns].copy()))
    return bands


def _window(settings: FeatureSettings) -> Float64s:
    size = settings.frame_samples
    windows: dict[str, Float64s] = {
        "povey": np.hanning(size) ** 0.85,
        "hamming": np.hamming(size),
        "hanning": np.hanning(size),
        "sine": np.sin(np.linspace(0, np.pi, size)),
        "blackman": np.blackman(size),
        "rectangular": np.ones(size),
    }
    return windows[settings.window_type]


def _mel(hertz: ArrayLike) -> Float64s:
    return 1127 * np.log1p(np.asarray(hertz, np.float64) / 700)


def _mel_filters(settings: FeatureSettings) -> Float64s:
    """Return [FFT bins, filters]: triangles that are evenly spaced, and straight, in mel."""
    edges = np.linspace(
        _mel(settings.low_freq), _mel(settings.highest_frequency), settings.num_mel_bins + 2
    )
    bins = _mel(np.fft.rfftfreq(settings.fft_size, 1 / settings.sample_rate))
    filters: Float64s = np.maximum(0, 1 - abs(bins[:, None] - edges[1:-1]) / (edges[1] - edges[0]))
    filters[-1] = 0
    return filters


def _projection(settings: FeatureSettings) -> Float64s:
    """Return [filters, features], which takes log mel energies to all features but the energy."""
    bins = settings.num_mel_bins
    if settings.kind == "fbank":
        return np.eye(bins, settings.dim, k=int(settings.has_energy and not settings.htk_compat))
    order = np.arange(settings.dim)
    cosines: Float64s = np.sqrt(2 / bins) * np.cos(
        np.outer(np.arange(bins) + 0.5, order) * np.pi / bins
    )
    if lifter := settings.cepstral_lifter:
        cosines *= 1 + lifter / 2 * np.sin(np.pi * order / lifter)
    if settings.htk_compat:
        return np.roll(cosines, -1, axis=1)
    cosines[:, 0] /= np.sqrt(2)
    return cosines
