"""One byte a value: 256 even steps between each column's extremes, per utterance."""

import numpy as np
from numpy.typing import NDArray


def quantise(values: NDArray[np.float32]) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    """Return the bytes, and the scale: a row of lowest values above a row of steps."""
    low = values.min(axis=0)
    step = (values.max(axis=0) - low) / np.float32(255)
    levels = values - low
    levels /= np.where(step > 0, step, np.float32(1))
    return np.rint(levels, out=levels).astype(np.uint8), np.stack([low, step])


def expand(levels: NDArray[np.uint8], scale: NDArray[np.float32]) -> NDArray[np.float32]:
    values: NDArray[np.float32] = levels * scale[1]
    values += scale[0]
    return values
