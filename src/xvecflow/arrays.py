"""Names for numpy's arrays in annotations."""

import numpy as np
from numpy.typing import NDArray

Float32s = NDArray[np.float32]
Float64s = NDArray[np.float64]
Indexes = NDArray[np.int64]
