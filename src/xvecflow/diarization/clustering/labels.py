"""What all clustering methods share: bounds on the speaker count, and operations on labels."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from xvecflow.arrays import Float64s
from xvecflow.backend.backend import Backend
from xvecflow.backend.steps import NormalizeLength, apply_steps

Vectors = NDArray[np.float32]
Labels = NDArray[np.int64]


class SpeakerCount(NamedTuple):
    """Bounds on the number of speakers. If they are equal, the number is known."""

    least: int = 1
    most: int | None = None

    @classmethod
    def of(cls, exactly: int | None, least: int | None = None, most: int | None = None) -> Self:
        return cls(exactly or least or 1, exactly or most)

    @property
    def known(self) -> int | None:
        return self.most if self.least == self.most else None

    def clip(self, estimate: int) -> int:
        return max(self.least, min(estimate, self.most or estimate))


def in_order(labels: NDArray[np.integer[Any]]) -> Labels:
    """Renumber from 0, in order of appearance."""
    _, firsts, distinct = np.unique(labels, return_index=True, return_inverse=True)
    renumbered: Labels = firsts.argsort().argsort()[distinct]
    return renumbered


def members_of(labels: Labels) -> list[Labels]:
    """Return the rows of each label, in order."""
    return np.split(labels.argsort(kind="stable"), np.cumsum(np.bincount(labels))[:-1])


def means_of(vectors: Vectors, labels: Labels) -> Vectors:
    return np.array([vectors[rows].mean(axis=0) for rows in members_of(labels)])


def blocks(size: int, most: int) -> Iterator[slice]:
    """Cut `size` rows into the fewest even blocks of at most `most`."""
    count = -(-size // most)
    return (slice(size * n // count, size * (n + 1) // count) for n in range(count))


def directions(backend: Backend, vectors: Vectors) -> Float64s:
    """Apply the back end's steps, and scale to unit length. A zero vector stays zero."""
    prepared = apply_steps(backend.steps, vectors.astype(np.float64))
    units: Float64s = NormalizeLength().apply(prepared) / np.sqrt(prepared.shape[1])
    return units
