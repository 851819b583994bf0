"""Scoring against many enrolled speakers, whose half of the work is done beforehand."""

import hashlib
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xvecflow.arrays import Float64s
from xvecflow.backend.backend import Backend
from xvecflow.backend.cohort import CohortScores
from xvecflow.backend.statistics import checked
from xvecflow.backend.steps import apply_steps

# Galleries store prepared rows. Raise this if their layout or any scorer's factors change.
_REVISION = 1
_TERMS = 2


class Prepared(NamedTuple):
    """Enrollments that each have the same number of recordings."""

    factors: NDArray[np.floating[Any]]
    scale: NDArray[np.floating[Any]]
    """One over the deviation of each one's cohort scores, or 1. For a zero vector it is 0."""
    mean: NDArray[np.floating[Any]]
    """The mean of each one's cohort scores."""

    @classmethod
    def of_rows(cls, rows: NDArray[np.floating[Any]]) -> "Prepared":
        return cls(rows[:, :-_TERMS], rows[:, -2].copy(), rows[:, -1].copy())


class Tests(NamedTuple):
    vectors: Float64s
    """After the back end's steps."""
    is_zero: NDArray[np.bool_]
    cohort_scores: CohortScores | None


class Search:
    """Gives the scores of `Backend.score_matrix`. No enrollment's row depends on the others."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.key = _key(backend)
        """A hash of all that prepared rows depend on, besides the x-vectors."""
        if backend.cohort:
            self._members, _ = self._transformed(backend.cohort.vectors)
            self._member_factors = self._enroll_factors(self._members, 1)

    def prepare(self, xvectors: NDArray[Any], count: int) -> Float64s:
        """Return a row for each mean of `count` x-vectors, which `Prepared.of_rows` takes."""
        vectors, is_zero = self._transformed(xvectors)
        factors = self._enroll_factors(vectors, count)
        mean, deviation = np.zeros(len(factors)), np.ones(len(factors))
        if cohort := self.backend.cohort:
            members = self._test_factors(self._members, count)
            mean, deviation = cohort.score_statistics(factors, members)
        return np.column_stack([factors, ~is_zero / deviation, mean])

    def tests(self, xvectors: NDArray[Any]) -> Tests:
        vectors, is_zero = self._transformed(xvectors)
        if not (cohort := self.backend.cohort):
            return Tests(vectors, is_zero, None)
        factors = self._test_factors(vectors, 1)
        return Tests(vectors, is_zero, cohort.score_statistics(factors, self._member_factors))

    def scores(self, enrolled: Prepared, count: int, tests: Tests) -> Float64s:
        """Return a row for each enrollment and a column for each test."""
        factors = self._test_factors(tests.vectors, count).astype(enrolled.factors.dtype)
        scores: Float64s = (enrolled.factors @ factors.T).astype(np.float64)
        if tests.cohort_scores:
            own = (scores - enrolled.mean[:, None]) * enrolled.scale[:, None]
            scores = (own + tests.cohort_scores.standardise(scores, np.arange(len(factors)))) / 2
        scores[enrolled.scale == 0] = 0
        scores[:, tests.is_zero] = 0
        return scores

    @property
    def row_size(self) -> int:
        vectors, _ = self._transformed(np.ones((1, self.backend.dim)))
        return int(self._enroll_factors(vectors, 1).shape[1]) + _TERMS

    def _transformed(self, xvectors: NDArray[Any]) -> tuple[Float64s, NDArray[np.bool_]]:
        raw = checked(xvectors, self.backend.dim)
        vectors = apply_steps(self.backend.steps, raw)
        return vectors, ~np.asarray(raw.any(axis=1) & vectors.any(axis=1))

    def _enroll_factors(self, vectors: Float64s, count: int) -> Float64s:
        counts = np.full(len(vectors), count, dtype=np.int64)
        return self.backend.scorer.enroll_factors(vectors, counts, counts[:1])

    def _test_factors(self, vectors: Float64s, count: int) -> Float64s:
        return self.backend.scorer.test_factors(vectors, np.array([count], dtype=np.int64))


def _key(backend: Backend) -> str:
    hashed = hashlib.sha256(str(_REVISION).encode())
    for part in (*backend.steps, backend.scorer, *([backend.cohort] if backend.cohort else [])):
        hashed.update(type(part).__name__.encode())
        for field in fields(part):
            hashed.update(np.ascontiguousarray(getattr(part, field.name)).tobytes())
    return hashed.hexdigest()[:16]
