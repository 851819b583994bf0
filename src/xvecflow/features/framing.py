"""Kaldi's way of cutting audio into frames, which every kind of feature shares."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from xvecflow.config.features import FeatureSettings

Floats = NDArray[np.float32]

FULL_SCALE = 32768.0
"""Kaldi takes samples on the 16-bit scale."""
EPSILON = float(np.finfo(np.float32).eps)
"""Kaldi's floor under a logarithm."""

# A block's working arrays should stay in the processor's cache.
_BLOCK_VALUES = 1 << 16


@dataclass(frozen=True, slots=True)
class Block:
    rows: slice
    """Which of the recording's frames these are."""
    frames: Floats
    """[frames, samples], with each frame's mean removed if the settings say so."""
    log_energy: Floats


class Framing:
    def __init__(self, settings: FeatureSettings) -> None:
        self._settings = settings
        self._length = settings.frame_samples
        self._shift = settings.shift_samples
        self._first_sample = 0 if settings.snip_edges else self._shift // 2 - self._length // 2
        self._ones = np.ones(self._length, np.float32)
        self.block_frames = max(1, _BLOCK_VALUES // settings.fft_size)

    def count(self, num_samples: int) -> int:
        if self._settings.snip_edges:
            return max(0, 1 + (num_samples - self._length) // self._shift)
        return (num_samples + self._shift // 2) // self._shift

    def stretches(self, samples: Floats, frames_each: int) -> Iterator[tuple[slice, Floats]]:
        """Yield runs of frames, each with the samples under it, mirrored past the audio's ends."""
        size = len(samples)
        total = self.count(size)
        for first in range(0, total, frames_each):
            rows = slice(first, min(first + frames_each, total))
            start = self._first_sample + first * self._shift
            stop = self._first_sample + (rows.stop - 1) * self._shift + self._length
            yield rows, _mirrored(samples, start, stop)

    def blocks(self, samples: Floats) -> Iterator[Block]:
        """Yield the frames a block at a time. Each block overwrites the one before."""
        buffer = np.empty((self.block_frames, self._length), np.float32)
        for rows, stretch in self.stretches(samples, self.block_frames):
            frames = buffer[: rows.stop - rows.start]
            (stride,) = stretch.strides
            frames[:] = as_strided(stretch, frames.shape, (self._shift * stride, stride))
            if self._settings.remove_dc_offset:
                # Unlike a matrix product, this gives a frame the same sum in any block.
                frames -= (np.vecdot(frames, self._ones) / self._length)[:, None]
            yield Block(rows, frames, self.log_energy(frames, FULL_SCALE))

    def log_energy(self, frames: Floats, gain: float) -> Floats:
        floor = max(self._settings.energy_floor, EPSILON)
        result: Floats = np.log(np.maximum(np.vecdot(frames, frames) * gain**2, floor))
        return result

    def log_energies(self, samples: Floats) -> Floats:
        result = np.empty(self.count(len(samples)), np.float32)
        for block in self.blocks(samples):
            result[block.rows] = block.log_energy
        return result


def _mirrored(samples: Floats, start: int, stop: int) -> Floats:
    size = len(samples)
    if start >= 0 and stop <= size:
        return samples[start:stop]
    # Very short audio is mirrored again and again.
    outside = np.r_[start : min(stop, 0), max(start, size) : stop] % (2 * size)
    edges = samples[np.minimum(outside, 2 * size - 1 - outside)]
    before = max(0, -start)
    return np.concatenate([edges[:before], samples[max(start, 0) : stop], edges[before:]])
