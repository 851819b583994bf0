"""Kaldi's way of cutting audio into frames, which every kind of feature shares."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from xvecflow.arrays import Float32s
from xvecflow.audio.samples import Signal
from xvecflow.config.features import FeatureSettings

FULL_SCALE = 32768.0
"""Kaldi takes samples on the 16-bit scale."""
EPSILON = float(np.finfo(np.float32).eps)
"""Kaldi's floor under a logarithm."""

# Most utterances are one block, and a long recording is never copied whole.
_BLOCK_SAMPLES = 1 << 18
# Where a frame's mean holds more of its energy than this, subtracting energies loses digits.
_LARGE_OFFSET_SHARE = 0.9


@dataclass(frozen=True, slots=True)
class Block:
    rows: slice
    """Which of the recording's frames these are."""
    samples: Float32s
    """The samples that those frames cover, contiguous in memory."""
    offsets: Float32s
    """The DC offset to subtract from each frame, or zero if the settings keep it."""
    log_energy: Float32s


def first_sample(settings: FeatureSettings) -> int:
    """Where the first frame begins. It may reach back before the audio does."""
    if settings.kind == "speechbrain_fbank":
        return -(settings.frame_samples // 2)
    if settings.snip_edges and settings.kind != "waveform":
        return 0
    return settings.shift_samples // 2 - settings.frame_samples // 2


class Framing:
    def __init__(self, settings: FeatureSettings) -> None:
        self._settings = settings
        self._length = settings.frame_samples
        self._shift = settings.shift_samples
        self._first_sample = first_sample(settings)
        self._ones = np.ones(self._length, np.float32)

    def count(self, num_samples: int) -> int:
        if self._settings.kind == "waveform":
            return -(-num_samples // self._shift)
        if self._settings.kind == "speechbrain_fbank":
            return 1 + (num_samples - self._length % 2) // self._shift if num_samples else 0
        if self._settings.snip_edges:
            return max(0, 1 + (num_samples - self._length) // self._shift)
        return (num_samples + self._shift // 2) // self._shift

    def centres(self, num_samples: int) -> NDArray[np.float64]:
        """Return the middle of each frame, in seconds."""
        starts = self._first_sample + self._shift * np.arange(self.count(num_samples))
        return (starts + self._length / 2) / self._settings.sample_rate

    def stretches(
        self, samples: Signal, frames_each: int, mirror: bool = True
    ) -> Iterator[tuple[slice, Float32s]]:
        """Yield runs of frames, each with the samples under it.

        Past the audio's ends they are mirrored, or without `mirror` zero.
        """
        size = len(samples)
        total = self.count(size)
        for first in range(0, total, frames_each):
            rows = slice(first, min(first + frames_each, total))
            start = self._first_sample + first * self._shift
            stop = self._first_sample + (rows.stop - 1) * self._shift + self._length
            yield rows, (_mirrored if mirror else _padded)(samples, start, stop)

    def frames(self, stretch: Float32s) -> Float32s:
        """Return an overlapping view, [frames, samples], of a contiguous stretch."""
        shape = (1 + (len(stretch) - self._length) // self._shift, self._length)
        strides = (self._shift * stretch.itemsize, stretch.itemsize)
        return np.ndarray(shape, np.float32, stretch, strides=strides)

    def blocks(self, samples: Signal) -> Iterator[Block]:
        for rows, stretch in self.stretches(samples, max(1, _BLOCK_SAMPLES // self._shift)):
            stretch = np.ascontiguousarray(stretch)
            offsets, energy = self._offsets_and_energy(self.frames(stretch))
            yield Block(rows, stretch, offsets, self._log(energy * FULL_SCALE**2))

    def _offsets_and_energy(self, frames: Float32s) -> tuple[Float32s, Float32s]:
        # Unlike a matrix product, vecdot gives a frame the same sum in any block.
        energy = np.vecdot(frames, frames)
        if not self._settings.remove_dc_offset:
            return np.zeros_like(energy), energy
        sums = np.vecdot(frames, self._ones)
        means = sums / self._length
        in_mean = sums * means
        (inexact,) = np.nonzero(in_mean > _LARGE_OFFSET_SHARE * energy)
        energy -= in_mean
        if len(inexact):
            centred = frames[inexact]
            centred -= means[inexact, None]
            energy[inexact] = np.vecdot(centred, centred)
        return means, energy

    def log_energy(self, frames: Float32s) -> Float32s:
        """`frames` are on the 16-bit scale."""
        return self._log(np.vecdot(frames, frames))

    def _log(self, energy: Float32s) -> Float32s:
        result: Float32s = np.log(np.maximum(energy, max(self._settings.energy_floor, EPSILON)))
        return result

    def log_energies(self, samples: Signal) -> Float32s:
        result = np.empty(self.count(len(samples)), np.float32)
        for block in self.blocks(samples):
            result[block.rows] = block.log_energy
        return result


def _padded(samples: Signal, start: int, stop: int) -> Float32s:
    inside, before = samples[max(start, 0) : stop], max(0, -start)
    return np.pad(inside, (before, stop - start - before - len(inside)))


def _mirrored(samples: Signal, start: int, stop: int) -> Float32s:
    size = len(samples)
    if start >= 0 and stop <= size:
        return samples[start:stop]
    # Very short audio is mirrored again and again.
    outside = np.concatenate([np.arange(start, min(stop, 0)), np.arange(max(start, size), stop)])
    outside %= 2 * size
    mirrored = np.minimum(outside, 2 * size - 1 - outside)
    # One slice for all, since a streamed signal is slow to go back.
    first = min(max(start, 0), int(mirrored.min()))
    near = samples[first : max(stop, int(mirrored.max()) + 1)]
    edges, before = near[mirrored - first], max(0, -start)
    inside = near[max(start, 0) - first : max(stop - first, 0)]
    return np.concatenate([edges[:before], inside, edges[before:]])
