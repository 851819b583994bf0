"""Changes of sample rate, by soxr at the quality that librosa uses."""

from collections.abc import Iterable, Iterator

import numpy as np
import soxr
from numpy.typing import NDArray

Samples = NDArray[np.float32]

_QUALITY = "HQ"


def resample(samples: Samples, from_rate: float, to_rate: float) -> Samples:
    """Resample one channel. With equal rates the input itself is returned."""
    if from_rate == to_rate:
        return samples
    result: Samples = soxr.resample(samples, from_rate, to_rate, _QUALITY)
    return result


def resample_blocks(
    blocks: Iterable[Samples], from_rate: float, to_rate: float
) -> Iterator[Samples]:
    """Resample one channel that arrives in pieces, as if it were whole."""
    if from_rate == to_rate:
        yield from blocks
        return
    stream = soxr.ResampleStream(from_rate, to_rate, 1, "float32", _QUALITY)
    for block in blocks:
        yield stream.resample_chunk(block)
    yield stream.resample_chunk(np.empty(0, np.float32), last=True)
