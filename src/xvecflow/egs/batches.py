"""Batches of stored bytes, sliced from the feature store as the archives say."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xvecflow.egs.batch_sizes import BatchSizes
from xvecflow.egs.folder import EgsFolder, archive_name
from xvecflow.egs.packed import PackedArchive
from xvecflow.egs.sampler import Examples
from xvecflow.errors import InputError
from xvecflow.features.store import Shard


class Batch(NamedTuple):
    levels: NDArray[np.uint8]
    """[chunks, frames, dim], still a byte a value."""
    scales: NDArray[np.float32]
    """[chunks, 2, dim]: lowest values, then steps."""
    speakers: NDArray[np.int64]


class Chunks:
    """The bytes that examples point to."""

    def __init__(self, folder: EgsFolder, shards: Sequence[Path]) -> None:
        self._shards = [Shard(path, scattered=True) for path in shards]
        if [len(shard) for shard in self._shards] != folder.summary().shard_entries:
            raise InputError(
                f"{folder.path}: was made from other feature shards. "
                "Delete it and repeat the command."
            )
        self._shard_of, self._entry_of = folder.locations()
        self.dim = self._shards[0].dim

    def copy_into(
        self, examples: Examples, levels: NDArray[np.uint8], scales: NDArray[np.float32]
    ) -> None:
        length = levels.shape[1]
        shards, entries = self._shard_of[examples[:, 0]], self._entry_of[examples[:, 0]]
        places = zip(shards.tolist(), entries.tolist(), examples[:, 1].tolist(), strict=True)
        # In the order of the files, which turns a whole archive into one sweep of the disk.
        for (shard, entry, start), row in sorted((place, n) for n, place in enumerate(places)):
            rows = self._shards[shard].stored_rows(entry)
            if start + length <= len(rows):
                levels[row] = rows[start : start + length]
            else:
                levels[row] = rows[np.arange(start, start + length) % len(rows)]
            scales[row] = self._shards[shard].scale(entry)


class Batches:
    """Steps take the chunk lengths in turn, and each length reads its archives round and round.

    A step's batch depends on its number alone, so there is no sampler state to lose, and no
    example is dropped at an archive's end.
    """

    def __init__(
        self, egs: Path, shards: Sequence[Path], size: int | BatchSizes, packed: Sequence[Path] = ()
    ) -> None:
        """With the folders of `packed` archives, only diagnostics are read from `shards`."""
        self.folder = EgsFolder(egs)
        self.summary = self.folder.summary()
        self.sizes = BatchSizes(size) if isinstance(size, int) else size
        self._chunks = Chunks(self.folder, shards)
        self.folder.check_archives()
        self._packed = [
            PackedArchive(packed[number % len(packed)] / archive_name(number))
            for number in range(self.summary.archives if packed else 0)
        ]
        self._open: dict[int, tuple[int, Examples]] = {}

    def at_step(self, step: int, rows: range | None = None) -> Batch:
        """Return a step's batch, or only some consecutive `rows` of it."""
        examples = self.examples_at(step, rows)
        if not self._packed:
            return self.gather(examples)
        pieces = [self._packed[number].read(*span) for number, *span in self._spans(step, rows)]
        levels, scales = (
            np.concatenate([piece[field] for piece in pieces]) for field in ("levels", "scales")
        )
        return Batch(levels, scales, examples[:, 3].astype(np.int64))

    def examples_at(self, step: int, rows: range | None = None) -> Examples:
        spans = self._spans(step, rows)
        return np.concatenate(
            [self._archive(number)[first : first + count] for number, first, count in spans]
        )

    def gather(self, examples: Examples) -> Batch:
        count, length, dim = len(examples), int(examples[0, 2]), self._chunks.dim
        levels = np.empty((count, length, dim), dtype=np.uint8)
        scales = np.empty((count, 2, dim), dtype=np.float32)
        self._chunks.copy_into(examples, levels, scales)
        return Batch(levels, scales, examples[:, 3].astype(np.int64))

    def _spans(self, step: int, rows: range | None) -> Iterator[tuple[int, int, int]]:
        """Yield the archive, first example and count of each stretch that a step reads."""
        rows = range(self.sizes.at(step)) if rows is None else rows
        streams = len(self.summary.lengths)
        archives = range(step % streams, self.summary.archives, streams)
        read = self.sizes.chunks_before(step, every=streams)
        position, end = read + rows.start, read + rows.stop
        while position < end:
            passed, first = divmod(position, self.summary.examples_per_archive)
            count = min(end - position, self.summary.examples_per_archive - first)
            yield archives[passed % len(archives)], first, count
            position += count

    def _archive(self, number: int) -> Examples:
        """Keep one archive per chunk length in memory, however many there are."""
        stream = number % len(self.summary.lengths)
        held = self._open.get(stream)
        if held is None or held[0] != number:
            held = self._open[stream] = (number, self.folder.examples(archive_name(number)))
        return held[1]
