"""Kaldi's files of one vector, one matrix or one PLDA model."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from xvecflow.formats.atomic import write_bytes
from xvecflow.formats.kaldi_stream import BINARY_MARK, KaldiReader, cut_or_damaged, encode

Doubles = NDArray[np.float64]


def read_vector(path: Path) -> Doubles:
    return KaldiReader(path, "a vector").array(1)


def read_matrix(path: Path) -> Doubles:
    return KaldiReader(path, "an uncompressed matrix").array(2)


def read_plda(path: Path) -> tuple[Doubles, Doubles, Doubles]:
    """Return the mean, the transform and the variances between speakers."""
    reader = KaldiReader(path, "a PLDA model")
    reader.expect("<Plda>")
    mean, transform, psi = reader.array(1), reader.array(2), reader.array(1)
    reader.expect("</Plda>")
    if transform.shape != (len(psi), len(mean)) or psi.min() < 0:
        raise cut_or_damaged(path, "its parts do not fit together")
    return mean, transform, psi


def write_array(path: Path, array: Doubles) -> None:
    write_bytes(path, BINARY_MARK + encode(array))


def write_plda(path: Path, mean: Doubles, transform: Doubles, psi: Doubles) -> None:
    write_bytes(path, BINARY_MARK + encode("<Plda>", mean, transform, psi, "</Plda>"))
