"""Scoring by the cosine of the angle between two vectors."""

from dataclasses import dataclass
from typing import Self

from xvecflow.arrays import Float64s
from xvecflow.backend.scorer import Scorer
from xvecflow.backend.statistics import Batches, Counts
from xvecflow.backend.steps import NormalizeLength
from xvecflow.config.backends import BackendSettings


@dataclass(frozen=True, eq=False)
class Cosine(Scorer):
    """Has no parameters, and ignores how many utterances an enrollment has."""

    @classmethod
    def train(cls, settings: BackendSettings, batches: Batches) -> Self:
        return cls()

    def enroll_factors(self, vectors: Float64s, counts: Counts, all_counts: Counts) -> Float64s:
        size: int = vectors.shape[1]
        return NormalizeLength().apply(vectors) / size

    def test_factors(self, vectors: Float64s, all_counts: Counts) -> Float64s:
        return NormalizeLength().apply(vectors)
