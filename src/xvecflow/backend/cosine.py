"""Scoring by the cosine of the angle between two vectors."""

from dataclasses import dataclass

from xvecflow.backend.statistics import Counts, Floats
from xvecflow.backend.steps import NormalizeLength


@dataclass(frozen=True, eq=False)
class Cosine:
    """Has the interface of `Plda`, though a cosine takes no account of the counts."""

    def enroll_factors(self, vectors: Floats, counts: Counts, all_counts: Counts) -> Floats:
        size: int = vectors.shape[1]
        return NormalizeLength().apply(vectors) / size

    def test_factors(self, vectors: Floats, all_counts: Counts) -> Floats:
        return NormalizeLength().apply(vectors)
