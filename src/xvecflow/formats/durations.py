"""The seconds of audio on the two sides of each trial of a score file."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from xvecflow.formats.arrays import read_arrays, write_arrays
from xvecflow.formats.versioned import Format

DURATIONS_FORMAT = Format("durations", 1)


def write_durations(path: Path, enroll: ArrayLike, test: ArrayLike) -> None:
    write_arrays(path, DURATIONS_FORMAT, {"seconds": np.array([enroll, test], dtype=np.float32)})


def read_durations(path: Path) -> NDArray[np.float64]:
    """Return a row for the enrollment side, and one for the test side."""
    return read_arrays(path, DURATIONS_FORMAT)[0]["seconds"].astype(np.float64)
