"""What LDA and PLDA need to know of their training data, gathered a batch at a time."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from xvecflow.arrays import Float64s

Counts = NDArray[np.int64]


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
