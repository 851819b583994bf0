"""Mono samples: resampling them with soxr, and reading hours of them without holding them all."""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from xvecflow.audio.source import UnusableAudio

Samples = NDArray[np.float32]

_QUALITY = "HQ"

_BLOCK = 1 << 18


def resample(samples: Samples, from_rate: float, to_rate: float) -> Samples:
    """Resample one channel. With equal rates the input itself is returned."""
    if from_rate == to_rate:
        return samples
    # Imported here, so that training from stored features does not need it.
    import soxr

    result: Samples = soxr.resample(samples, from_rate, to_rate, _QUALITY)
    return result


def resample_blocks(
    blocks: Iterable[Samples], from_rate: float, to_rate: float
) -> Iterator[Samples]:
    """Resample one channel that arrives in pieces, as if it were whole."""
    if from_rate == to_rate:
        yield from blocks
        return
    import soxr

    stream = soxr.ResampleStream(from_rate, to_rate, 1, "float32", _QUALITY)
    for block in blocks:
        yield stream.resample_chunk(block)
    yield stream.resample_chunk(np.empty(0, np.float32), last=True)


class Signal(Protocol):
    """Mono samples that are read in slices: an array, or a recording too long to hold."""

    def __len__(self) -> int: ...

    def __getitem__(self, stretch: slice, /) -> Samples: ...


def at_rate(signal: Signal, from_rate: int, to_rate: int) -> Signal:
    """Resample an array at once, and any other signal as it is read."""
    if from_rate == to_rate:
        return signal
    if isinstance(signal, np.ndarray):
        return resample(signal, from_rate, to_rate)

    def blocks() -> Iterator[Samples]:
        slices = (signal[at : at + _BLOCK] for at in range(0, len(signal), _BLOCK))
        return resample_blocks(slices, from_rate, to_rate)

    return StreamedSignal(blocks, len(signal) * to_rate // from_rate)


class StreamedSignal:
    """A signal that holds only its latest slice. Reading backwards starts `blocks` again."""

    def __init__(self, blocks: Callable[[], Iterator[Samples]], length: int) -> None:
        self._start_blocks, self._length = blocks, length
        self._blocks = blocks()
        self._held: Samples = np.zeros(0, np.float32)
        self._offset = 0

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, stretch: slice, /) -> Samples:
        start, stop, _ = stretch.indices(self._length)
        if stop <= start:
            return self._held[:0]
        if start < self._offset:
            self._blocks, self._held, self._offset = self._start_blocks(), self._held[:0], 0
        held, end = [self._held], self._offset + len(self._held)
        while end < stop:
            if (block := next(self._blocks, None)) is None:
                raise UnusableAudio("unreadable: it became shorter while it was being read")
            if end <= start:
                held, self._offset = [], end
            held.append(block)
            end += len(block)
        self._held = np.concatenate(held) if len(held) > 1 else held[0]
        self._held, self._offset = self._held[start - self._offset :], start
        return self._held[: stop - start]
