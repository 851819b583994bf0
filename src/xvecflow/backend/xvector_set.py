"""The x-vectors of one layer for a dataset."""

from collections.abc import Iterator, Sequence
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xvecflow.corpus.members import members
from xvecflow.corpus.selection import Selection
from xvecflow.errors import InputError
from xvecflow.formats.xvectors import XvectorShard


class Xvectors(NamedTuple):
    utterances: list[str]
    speakers: list[str]
    vectors: NDArray[np.float32]
    seconds: NDArray[np.float64]


class XvectorSet:
    def __init__(self, shards: Sequence[Path], dataset: Selection, layer: str) -> None:
        opened = [XvectorShard(path) for path in shards]
        masks = members(dataset, opened)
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
