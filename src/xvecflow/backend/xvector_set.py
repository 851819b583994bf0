"""Loading a dataset's x-vectors, and averaging them for each enrollment or test of a trial list."""

import logging
from collections.abc import Iterator, Sequence
from itertools import chain, compress, repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xvecflow.arrays import Float64s, Indexes
from xvecflow.backend.statistics import Counts
from xvecflow.corpus.selection import Selection, selected_rows
from xvecflow.corpus.trials.resolved import Side
from xvecflow.errors import InputError
from xvecflow.formats.xvectors import XvectorShard

logger = logging.getLogger(__name__)

_ROWS_PER_MEAN = 256


class Xvectors(NamedTuple):
    utterances: list[str]
    speakers: list[str]
    vectors: NDArray[np.float32]
    seconds: NDArray[np.float64]


class XvectorSet:
    """The x-vectors of one layer for a dataset, read from the shards that hold them."""

    def __init__(self, shards: Sequence[Path], dataset: Selection, layer: str) -> None:
        opened = [XvectorShard(path) for path in shards]
        masks = selected_rows(dataset, opened)
        self._parts = [(each, mask) for each, mask in zip(opened, masks, strict=True) if mask.any()]
        self._layer = layer
        if not self._parts:
            raise InputError("A dataset has no usable audio. See results/data/*/skipped.tsv.")

    def by_shard(self) -> Iterator[Xvectors]:
        for shard, mask in self._parts:
            names = (list(compress(each, mask)) for each in (shard.utterances, shard.speakers))
            vectors = shard.vectors(self._layer)[mask]
            yield Xvectors(next(names), next(names), vectors, shard.seconds[mask])

    def whole(self) -> Xvectors:
        """Return all the x-vectors, sorted by id."""
        utterances = [
            each for part, mask in self._parts for each in compress(part.utterances, mask)
        ]
        speakers = [each for part, mask in self._parts for each in compress(part.speakers, mask)]
        order = sorted(range(len(utterances)), key=utterances.__getitem__)
        places, first = np.argsort(order), 0
        for part in self.by_shard():
            if first == 0:
                vectors = np.empty((len(order), part.vectors.shape[1]), dtype=np.float32)
            vectors[places[first : first + len(part.vectors)]] = part.vectors
            first += len(part.vectors)
        seconds = np.concatenate([part.seconds[mask] for part, mask in self._parts])[order]
        return Xvectors(
            [utterances[row] for row in order], [speakers[row] for row in order], vectors, seconds
        )

    def mean(self) -> NDArray[np.float64]:
        sums = [part.vectors.sum(axis=0, dtype=np.float64) for part in self.by_shard()]
        mean: NDArray[np.float64] = np.sum(sums, axis=0) / sum(
            mask.sum() for _, mask in self._parts
        )
        return mean


class Averages(NamedTuple):
    """For each name on one side of a list: its mean x-vector, utterance count and duration."""

    vectors: NDArray[np.float32]
    counts: Counts
    seconds: Float64s


class SideRows(NamedTuple):
    vectors: NDArray[np.float32]
    counts: Counts
    """The number of utterances in each row of `vectors`."""
    rows: Indexes
    """Each name's row, or -1 if all its audio was skipped."""
    seconds: Float64s
    """The seconds of audio for each id."""


def average_side(side: Side, xvectors: Xvectors) -> Averages:
    """Average the x-vectors of each enrollment, or each test, of a trial list."""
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


def _members(side: Side, xvectors: Xvectors) -> tuple[Indexes, Counts]:
    """Return the rows of each name's utterances, one name after another, and how many it has."""
    rows = dict(zip(xvectors.utterances, range(len(xvectors.utterances)), strict=True))
    wanted = np.fromiter(map(len, side.utterances), np.int64)
    found = np.fromiter(map(rows.get, chain.from_iterable(side.utterances), repeat(-1)), np.intp)
    owners = np.repeat(np.arange(len(wanted)), wanted)
    counts = np.bincount(owners[found >= 0], minlength=len(wanted))
    if reduced := np.count_nonzero((counts > 0) & (counts < wanted)):
        logger.warning("%d models are enrolled without some audio that was skipped.", reduced)
    return found[found >= 0], counts


def _averages(xvectors: Xvectors, found: Indexes, counts: Counts) -> Averages:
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
