"""Closed-set and open-set identification rates, from every probe's score on every speaker."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from xvecflow.arrays import Float64s, Indexes

Weights = NDArray[np.uint8]
"""How often each probe (a row) counts in each resample (a column)."""


class Searches(NamedTuple):
    """What each probe finds among the enrolled speakers."""

    own: Float64s
    """Its score on its own speaker."""
    best_other: Float64s
    """Its highest score on anyone else: what it would find as a stranger."""
    rank: Indexes
    """The place of its own speaker, from 1. A tie counts against it."""

    @classmethod
    def of(cls, scores: Float64s, speakers: Indexes) -> Self:
        """`scores` is [speakers, probes], and `speakers` gives each probe's own row."""
        own = scores[speakers, np.arange(len(speakers))]
        is_other = np.arange(len(scores))[:, None] != speakers
        best_other = scores.max(axis=0, where=is_other, initial=-np.inf)
        return cls(own, best_other, (scores >= own).sum(axis=0))

    def closed_set_rates(self, rank: int, weights: Weights) -> Float64s:
        """Return the share of probes whose speaker is among the first `rank`, by resample."""
        return _shares(weights[self.rank <= rank], weights)

    def open_set_rates(self, percent: int, weights: Weights) -> Float64s:
        """Return the share of probes that are accepted under the right name, by resample.

        Each resample has the lowest threshold that lets in at most `percent` of its strangers.
        """
        order = np.argsort(-self.best_other)
        let_in = weights[order].cumsum(axis=0, dtype=np.int32)
        first_refused = np.argmax(100 * let_in > percent * let_in[-1], axis=0)
        is_accepted = self.own[:, None] > self.best_other[order[first_refused]]
        return _shares((weights * is_accepted)[self.rank == 1], weights)


def _shares(right: Weights, weights: Weights) -> Float64s:
    totals = weights.sum(axis=0)
    shares: Float64s = right.sum(axis=0) / np.where(totals > 0, totals, np.nan)
    return shares
