"""Names for numpy's arrays in annotations, and length normalisation."""

import numpy as np
from numpy.typing import NDArray

Float32s = NDArray[np.float32]
Float64s = NDArray[np.float64]
Indexes = NDArray[np.int64]


def unit_length(vectors: Float32s) -> Float32s:
    """Scale each row to a length of 1. A row of zeros stays as it is."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return (vectors / np.where(lengths > 0, lengths, 1)).astype(np.float32, copy=False)
