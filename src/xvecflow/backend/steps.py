"""Steps that x-vectors go through before they are compared. Each maps rows to rows."""

from dataclasses import dataclass

import numpy as np

from xvecflow.backend.statistics import Floats


@dataclass(frozen=True, eq=False)
class Subtract:
    mean: Floats

    def apply(self, vectors: Floats) -> Floats:
        return vectors - self.mean


@dataclass(frozen=True, eq=False)
class Project:
    matrix: Floats
    """A row for each output dimension."""

    def apply(self, vectors: Floats) -> Floats:
        return vectors @ self.matrix.T


@dataclass(frozen=True, eq=False)
class NormalizeLength:
    """Scale each vector to the root of its size."""

    def apply(self, vectors: Floats) -> Floats:
        return scale_to_unit_variance(vectors, np.ones(vectors.shape[1]))


Step = Subtract | Project | NormalizeLength


def apply_steps(steps: tuple[Step, ...], vectors: Floats) -> Floats:
    for step in steps:
        vectors = step.apply(vectors)
    return vectors


def scale_to_unit_variance(vectors: Floats, variances: Floats) -> Floats:
    """Give each row the length that a draw with these variances has on average. Zero stays."""
    lengths = np.sqrt(np.vecdot(vectors**2, 1 / variances) / vectors.shape[1])
    return vectors / np.where(lengths > 0, lengths, 1)[:, None]
