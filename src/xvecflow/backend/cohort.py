"""S-norm: standardising a score by how each side of the trial scores against a cohort."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xvecflow.arrays import Float64s
from xvecflow.backend.statistics import Batches, Counts, blocks
from xvecflow.config.backends import BackendSettings

MIN_MEMBERS = 10

_CELLS_PER_BLOCK = 1 << 21
# Avoids a division by zero when all members get the same score.
_MIN_DEVIATION = 1e-6


class CohortScores(NamedTuple):
    """The mean and standard deviation of each vector's scores against the cohort."""

    mean: Float64s
    deviation: Float64s

    def standardise(self, scores: Float64s, rows: NDArray[np.intp]) -> Float64s:
        return (scores - self.mean[rows]) / self.deviation[rows]


@dataclass(frozen=True, eq=False)
class Cohort:
    vectors: NDArray[np.float32]
    """A raw x-vector for each member."""
    top: Counts
    """One number: how many of a vector's best cohort scores are used (adaptive S-norm)."""

    def score_statistics(self, factors: Float64s, members: Float64s) -> CohortScores:
        """Score `factors` against `members`, the cohort's factors for the other side of a trial."""
        mean, deviation = np.empty((2, len(factors)))
        rows, others = max(1, _CELLS_PER_BLOCK // len(members)), len(members) - self.top.item()
        for start in range(0, len(factors), rows):
            block = slice(start, start + rows)
            scores = factors[block] @ members.T
            scores.partition(others, axis=1)
            best = scores[:, others:]
            mean[block], deviation[block] = best.mean(axis=1), best.std(axis=1)
        return CohortScores(mean, np.maximum(deviation, _MIN_DEVIATION))


def gather_cohort(
    settings: BackendSettings, batches: Batches, dim: int
) -> tuple[Cohort | None, tuple[str, ...]]:
    """Return the cohort, or None and a warning if it is too small to use."""
    by_speaker = settings.cohort_of == "speakers"
    names = sorted({name for name, _ in _members(batches, dim, by_speaker)})
    # Falling back to these few speakers' utterances would make S-norm add errors.
    if len(names) < MIN_MEMBERS:
        kind = "speakers" if by_speaker and any(speaker for speaker, _ in names) else "utterances"
        return None, (f"The cohort has only {len(names)} {kind}, so scores are not normalised.",)

    size = min(len(names), settings.cohort_size)
    rows = {names[row * len(names) // size]: row for row in range(size)}
    sums, counts = np.zeros((size, dim)), np.zeros((size, 1))
    for name, vector in _members(batches, dim, by_speaker):
        if (row := rows.get(name)) is not None:
            sums[row] += vector
            counts[row] += 1
    top = min(settings.cohort_top or size, size)
    return Cohort((sums / counts).astype(np.float32), np.array([top])), ()


def _members(
    batches: Batches, dim: int, by_speaker: bool
) -> Iterator[tuple[tuple[str, int], Float64s]]:
    """Yield each utterance's vector, with a name for the member that it belongs to."""
    rows = (row for block in blocks(batches, dim) for row in zip(*block, strict=True))
    for number, (vector, speaker) in enumerate(rows):
        yield (speaker, 0 if by_speaker and speaker else number), vector
