"""The x-vector that stands for each enrollment, or each test, of a list."""

import logging
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xvecflow.arrays import Float64s
from xvecflow.backend.products import Index
from xvecflow.backend.statistics import Counts
from xvecflow.backend.xvector_set import Xvectors
from xvecflow.corpus.trials.resolved import Side

logger = logging.getLogger(__name__)

_ROWS_PER_MEAN = 256


class Averages(NamedTuple):
    vectors: NDArray[np.float32]
    counts: Counts
    seconds: Float64s


class SideRows(NamedTuple):
    vectors: NDArray[np.float32]
    counts: Counts
    """The number of utterances in each row of `vectors`."""
    rows: Index
    """Each name's row, or -1 if all its audio was skipped."""
    seconds: Float64s
    """For each name."""


def average_side(side: Side, xvectors: Xvectors) -> Averages:
    return _averages(xvectors, *_members(side, xvectors))


def side_rows(side: Side, xvectors: Xvectors) -> SideRows:
    """Like `average_side`, but with no copy of the x-vectors where there is nothing to average."""
    found, counts = _members(side, xvectors)
    if counts.max() > 1:
        vectors, _, seconds = _averages(xvectors, found, counts)
        return SideRows(vectors, counts, np.where(counts, np.arange(len(counts)), -1), seconds)
    rows, seconds = np.full(len(counts), -1), np.zeros(len(counts))
    rows[counts > 0], seconds[counts > 0] = found, xvectors.seconds[found]
    return SideRows(xvectors.vectors, np.ones(len(xvectors.vectors), np.int64), rows, seconds)


def _members(side: Side, xvectors: Xvectors) -> tuple[Index, Counts]:
    """Return the rows of each name's utterances, one name after another, and how many it has."""
    rows = dict(zip(xvectors.utterances, range(len(xvectors.utterances)), strict=True))
    wanted = np.fromiter(map(len, side.utterances), np.int64)
    found = np.fromiter(map(rows.get, chain.from_iterable(side.utterances), repeat(-1)), np.intp)
    owners = np.repeat(np.arange(len(wanted)), wanted)
    counts = np.bincount(owners[found >= 0], minlength=len(wanted))
    if reduced := np.count_nonzero((counts > 0) & (counts < wanted)):
        logger.warning("%d models are enrolled without some audio that was skipped.", reduced)
    return found[found >= 0], counts


def _averages(xvectors: Xvectors, found: Index, counts: Counts) -> Averages:
    starts = np.cumsum(counts) - counts
    vectors = np.zeros((len(counts), xvectors.vectors.shape[1]), dtype=np.float32)
    seconds = np.zeros(len(counts))
    for count in set(counts.tolist()) - {0}:
        alike = np.flatnonzero(counts == count)
        for block in np.array_split(alike, 1 + len(alike) * count // _ROWS_PER_MEAN):
            members = found[starts[block, None] + np.arange(count)]
            vectors[block] = xvectors.vectors[members].mean(axis=1)
            seconds[block] = xvectors.seconds[members].sum(axis=1)
    return Averages(vectors, counts, seconds)
