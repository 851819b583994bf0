"""Reading training x-vectors in batches, and accumulating the statistics that LDA and PLDA need."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xvecflow.arrays import Float64s
from xvecflow.backend.steps import Step, apply_steps
from xvecflow.errors import InputError

Counts = NDArray[np.int64]

Batches = Callable[[], Iterable[tuple[NDArray[Any], Sequence[str]]]]
"""Returns a new iterator of (x-vectors, speakers) on each call. An unknown speaker is ""."""

ROWS_PER_BLOCK = 4096


class SpeakerStatistics:
    """Counts, means and scatter. Memory grows with the speakers, not with the vectors."""

    def __init__(self, dim: int) -> None:
        self.dim = dim
        self._numbers: dict[str, int] = {}
        self._counts = np.zeros(0, dtype=np.int64)
        self._sums = np.zeros((0, dim))
        self._scatter = np.zeros((dim, dim))
        # Sums are taken about the first vector, so that a large mean costs no precision.
        self._origin = np.zeros(dim)

    def add(self, vectors: Float64s, speakers: Sequence[str]) -> None:
        """Add a row for each utterance. A speaker may be spread over any batches."""
        if len(vectors) == 0:
            return
        if not self._numbers:
            self._origin = vectors[0].astype(np.float64)
        numbers = [self._numbers.setdefault(name, len(self._numbers)) for name in speakers]
        self._make_room()
        shifted = vectors - self._origin
        self._scatter += shifted.T @ shifted
        np.add.at(self._counts, numbers, 1)
        for number, row in zip(numbers, shifted, strict=True):
            self._sums[number] += row

    @property
    def speakers(self) -> int:
        return len(self._numbers)

    @property
    def utterances(self) -> int:
        return int(self._counts.sum())

    @property
    def counts(self) -> Counts:
        return self._counts[: self.speakers]

    def speaker_means(self) -> Float64s:
        return self._origin + self._sums[: self.speakers] / self.counts[:, None]

    def mean(self) -> Float64s:
        mean: Float64s = self._origin + self._sums.sum(axis=0) / self.utterances
        return mean

    def total_scatter(self) -> Float64s:
        """Return the sum of outer products about the mean of all vectors."""
        total = self._sums.sum(axis=0)
        scatter: Float64s = self._scatter - np.outer(total, total) / self.utterances
        return scatter

    def within_scatter(self) -> Float64s:
        """Return the sum of outer products about each speaker's own mean."""
        scaled = self._sums[: self.speakers] / np.sqrt(self.counts)[:, None]
        return self._scatter - scaled.T @ scaled

    def _make_room(self) -> None:
        if self.speakers > len(self._counts):
            more = max(self.speakers - len(self._counts), len(self._counts) // 2)
            self._counts = np.pad(self._counts, (0, more))
            self._sums = np.pad(self._sums, ((0, more), (0, 0)))


def transformed(batches: Batches, steps: tuple[Step, ...], dim: int = 0) -> Batches:
    """Return the batches after `steps`. If `dim` is given, the x-vectors must have that size."""
    return lambda: ((apply_steps(steps, raw), speakers) for raw, speakers in blocks(batches, dim))


def gather(batches: Batches) -> SpeakerStatistics:
    """Accumulate the statistics of labelled x-vectors."""
    statistics = None
    for vectors, speakers in blocks(batches):
        if "" in speakers:
            raise InputError(
                "LDA, PLDA and whitening need a speaker for every training utterance. Name only "
                "labelled datasets in the back end's 'data'; unlabelled audio can be its 'center'."
            )
        statistics = statistics or SpeakerStatistics(vectors.shape[1])
        statistics.add(vectors, speakers)
    assert statistics is not None
    return statistics


def gather_unlabelled(batches: Batches, dim: int = 0) -> SpeakerStatistics:
    """Accumulate statistics as if all x-vectors were of one speaker."""
    return gather(lambda: ((raw, ["all"] * len(raw)) for raw, _ in blocks(batches, dim)))


def mean_of(batches: Batches, dim: int = 0) -> Float64s:
    total, count = np.zeros(()), 0
    for vectors, _ in blocks(batches, dim):
        total, count = total + vectors.sum(axis=0), count + len(vectors)
    return total / count


def blocks(batches: Batches, dim: int = 0) -> Iterator[tuple[Float64s, Sequence[str]]]:
    """Yield the x-vectors in small blocks of float64, after checking their size and values."""
    empty = True
    for vectors, speakers in batches():
        for start in range(0, len(vectors), ROWS_PER_BLOCK):
            dim, empty = dim or vectors.shape[1], False
            block = slice(start, start + ROWS_PER_BLOCK)
            yield checked(vectors[block], dim), speakers[block]
    if empty:
        raise InputError(
            "There are no x-vectors to train the back end on. Check its datasets and their "
            "skipped.tsv."
        )


def checked(vectors: NDArray[Any], dim: int) -> Float64s:
    """Return the x-vectors as float64, if they are finite and of size `dim`."""
    if vectors.shape[1] != dim:
        raise InputError(
            f"The back end takes x-vectors of size {dim}, and was given size {vectors.shape[1]}. "
            "Use x-vectors of one model and layer."
        )
    if not np.isfinite(vectors).all():
        raise InputError(
            "An x-vector holds NaN or infinity. The network has diverged or is damaged: "
            "train it again."
        )
    return np.asarray(vectors, dtype=np.float64)
