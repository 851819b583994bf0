"""The transforms that x-vectors go through before they are scored. Each maps rows to rows."""

from dataclasses import dataclass

import numpy as np

from xvecflow.arrays import Float64s


@dataclass(frozen=True, eq=False)
class Subtract:
    mean: Float64s

    def apply(self, vectors: Float64s) -> Float64s:
        return vectors - self.mean


@dataclass(frozen=True, eq=False)
class Project:
    matrix: Float64s
    """A row for each output dimension."""

    def apply(self, vectors: Float64s) -> Float64s:
        return vectors @ self.matrix.T


@dataclass(frozen=True, eq=False)
class NormalizeLength:
    """Scale each vector to the length sqrt(dim), as Kaldi does."""

    def apply(self, vectors: Float64s) -> Float64s:
        return scale_to_unit_variance(vectors, np.ones(vectors.shape[1]))


Step = Subtract | Project | NormalizeLength


def apply_steps(steps: tuple[Step, ...], vectors: Float64s) -> Float64s:
    for step in steps:
        vectors = step.apply(vectors)
    return vectors


def scale_to_unit_variance(vectors: Float64s, variances: Float64s) -> Float64s:
    """Scale each non-zero row so that the mean of its squares over `variances` is 1."""
    lengths = np.sqrt(np.vecdot(vectors**2, 1 / variances) / vectors.shape[1])
    return vectors / np.where(lengths > 0, lengths, 1)[:, None]
