"""The x-vectors of one layer for a dataset."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xvecflow.corpus.selection import Selection, members
from xvecflow.errors import InputError
from xvecflow.formats.xvectors import XvectorShard


class Xvectors(NamedTuple):
    utterances: list[str]
    speakers: list[str]
    vectors: NDArray[np.float32]


class XvectorSet:
    def __init__(self, shards: Sequence[Path], dataset: Selection, layer: str) -> None:
        self._shards = [XvectorShard(path) for path in shards]
        self._members = members(dataset, self._shards)
        self._layer = layer
        if not self._members:
            raise InputError("A dataset has no usable audio. See results/data/*/skipped.tsv.")

    def by_shard(self) -> Iterator[Xvectors]:
        for shard in self._shards:
            rows = [
                row
                for row, utterance in enumerate(shard.utterances)
                if (shard.source, utterance) in self._members
            ]
            if rows:
                yield Xvectors(
                    [shard.utterances[row] for row in rows],
                    [shard.speakers[row] for row in rows],
                    shard.vectors(self._layer)[rows],
                )

    def whole(self) -> Xvectors:
        """Return all the x-vectors, sorted by id."""
        parts = list(self.by_shard())
        utterances = [utterance for part in parts for utterance in part.utterances]
        speakers = [speaker for part in parts for speaker in part.speakers]
        order = sorted(range(len(utterances)), key=utterances.__getitem__)
        return Xvectors(
            [utterances[row] for row in order],
            [speakers[row] for row in order],
            np.concatenate([part.vectors for part in parts])[order],
        )

    def mean(self) -> NDArray[np.float64]:
        sums = [part.vectors.sum(axis=0, dtype=np.float64) for part in self.by_shard()]
        mean: NDArray[np.float64] = np.sum(sums, axis=0) / len(self._members)
        return mean
