"""Scoring by the cosine of the angle between two vectors."""

from dataclasses import dataclass

from xvecflow.arrays import Float64s
from xvecflow.backend.statistics import Counts
from xvecflow.backend.steps import NormalizeLength


@dataclass(frozen=True, eq=False)
class Cosine:
    """Has the interface of `Plda`, though a cosine takes no account of the counts."""

    def enroll_factors(self, vectors: Float64s, counts: Counts, all_counts: Counts) -> Float64s:
        size: int = vectors.shape[1]
        return NormalizeLength().apply(vectors) / size

    def test_factors(self, vectors: Float64s, all_counts: Counts) -> Float64s:
        return NormalizeLength().apply(vectors)
