"""Batches of stored bytes, sliced from the feature store as the archives say."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xvecflow.egs.folder import EgsFolder, archive_name
from xvecflow.egs.sampler import Examples
from xvecflow.errors import InputError
from xvecflow.features.store import Shard


class Batch(NamedTuple):
    levels: NDArray[np.uint8]
    """[chunks, frames, dim], still a byte a value."""
    scales: NDArray[np.float32]
    """[chunks, 2, dim]: lowest values, then steps."""
    speakers: NDArray[np.int64]


class Batches:
    """Steps take the chunk lengths in turn, and each length reads its archives round and round.

    A step's batch depends on its number alone, so there is no sampler state to lose, and no
    example is dropped at an archive's end.
    """

    def __init__(self, egs: Path, shards: Sequence[Path], size: int) -> None:
        self.folder = EgsFolder(egs)
        self.summary = self.folder.summary()
        self.size = size
        self._shards = [Shard(path) for path in shards]
        if [len(shard) for shard in self._shards] != self.summary.shard_entries:
            raise InputError(
                f"{egs}: was made from other feature shards. Delete it and repeat the command."
            )
        self.folder.check_archives()
        self._shard_of, self._entry_of = self.folder.locations()
        self._open: dict[int, tuple[int, Examples]] = {}

    @property
    def steps_per_epoch(self) -> int:
        mean_length = sum(self.summary.lengths) / len(self.summary.lengths)
        return math.ceil(self.summary.frames_per_epoch / (mean_length * self.size))

    def at_step(self, step: int) -> Batch:
        return self.gather(self.examples_at(step))

    def examples_at(self, step: int) -> Examples:
        turn, stream = divmod(step, len(self.summary.lengths))
        archives = range(stream, self.summary.archives, len(self.summary.lengths))
        position, end = turn * self.size, (turn + 1) * self.size
        pieces = []
        while position < end:
            count, offset = divmod(position, self.summary.examples_per_archive)
            examples = self._archive(stream, archives[count % len(archives)])
            pieces.append(examples[offset : offset + end - position])
            position += len(pieces[-1])
        return np.concatenate(pieces)

    def gather(self, examples: Examples) -> Batch:
        count, length, dim = len(examples), int(examples[0, 2]), self._shards[0].dim
        levels = np.empty((count, length, dim), dtype=np.uint8)
        scales = np.empty((count, 2, dim), dtype=np.float32)
        shards, entries = self._shard_of[examples[:, 0]], self._entry_of[examples[:, 0]]
        places = zip(shards.tolist(), entries.tolist(), examples[:, 1].tolist(), strict=True)
        for row, (shard, entry, start) in enumerate(places):
            rows = self._shards[shard].stored_rows(entry)
            if start + length <= len(rows):
                levels[row] = rows[start : start + length]
            else:
                levels[row] = rows[np.arange(start, start + length) % len(rows)]
            scales[row] = self._shards[shard].scale(entry)
        return Batch(levels, scales, examples[:, 3].astype(np.int64))

    def _archive(self, stream: int, number: int) -> Examples:
        """Keep one archive per chunk length in memory, however many there are."""
        held = self._open.get(stream)
        if held is None or held[0] != number:
            held = self._open[stream] = (number, self.folder.examples(archive_name(number)))
        return held[1]
