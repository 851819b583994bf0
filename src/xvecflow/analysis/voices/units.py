"""From x-vectors to units, a block at a time, so that a million are never held twice."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from xvecflow.arrays import Float32s, Indexes
from xvecflow.backend.backend import Backend
from xvecflow.diarization.clustering.labels import blocks, directions
from xvecflow.errors import InputError
from xvecflow.formats.vector_tables import read_vectors

_ROWS_PER_BLOCK = 2048


def empty_units(backend: Backend, count: int) -> Float32s:
    size = directions(backend, np.zeros((1, backend.dim), np.float32)).shape[1]
    return np.zeros((count, size), np.float32)


def units_of(backend: Backend, xvectors: Float32s) -> Float32s:
    """Return the units of some x-vectors. That of a vector with no direction is zero."""
    units = empty_units(backend, len(xvectors))
    for block in blocks(len(xvectors), _ROWS_PER_BLOCK):
        raw = xvectors[block]
        units[block] = directions(backend, raw) * raw.any(axis=1, keepdims=True)
    return units


def read_units(backend: Backend, path: Path, ids: Sequence[str], out: Float32s) -> None:
    """Fill the rows of `out` whose ids have an x-vector in a file. The file may hold others too."""
    found = _wanted(path, ids, backend.dim)
    while block := list(islice(found, _ROWS_PER_BLOCK)):
        rows, vectors = zip(*block, strict=True)
        xvectors = np.array(vectors)
        if (wrong := ~(abs(xvectors) <= np.finfo(np.float32).max).all(axis=1)).any():
            name = ids[rows[wrong.argmax()]]
            raise InputError(f"{path}: the x-vector of '{name}' is not finite. Extract it again.")
        out[list(rows)] = units_of(backend, xvectors)


def _wanted(path: Path, ids: Sequence[str], dim: int) -> Iterator[tuple[int, NDArray[np.float32]]]:
    rows, name = {name: row for row, name in enumerate(ids)}, None
    is_read = np.zeros(len(ids), bool)
    for name, vector in read_vectors(path):
        if len(vector) != dim:
            raise InputError(
                f"{path}: has x-vectors of {len(vector)} values, and the system's have {dim}. "
                "Name those of its model and layer."
            )
        if (row := rows.get(name)) is not None:
            if is_read[row]:
                raise InputError(f"{path}: has the id '{name}' twice. Remove one.")
            is_read[row] = True
            yield row, vector
    if not is_read.any():
        theirs = "It is empty" if name is None else f"Its ids look like '{name}'"
        raise InputError(
            f"{path}: has no x-vector for '{ids[0]}' or the rest of its dataset. {theirs}. "
            "Give a file for each dataset, in the same order."
        )


def drop_empty_rows(units: Float32s) -> tuple[Float32s, Indexes]:
    """Move the rows that are not zero to the front, in place. Return them, and where they were."""
    parts = blocks(len(units), _ROWS_PER_BLOCK)
    kept = np.flatnonzero(np.concatenate([units[block].any(axis=1) for block in parts]))
    if len(kept) < len(units):
        for block in blocks(len(kept), _ROWS_PER_BLOCK):
            units[block] = units[kept[block]]
    return units[: len(kept)], kept
