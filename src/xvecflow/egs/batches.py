"""Reading each step's batch: the archives list chunks, and the feature store has their bytes."""

import resource
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xvecflow.egs.checking import Piece, feature_pieces
from xvecflow.egs.folder import EgsFolder, PackedArchive, archive_name
from xvecflow.egs.sampler import Examples
from xvecflow.errors import InputError
from xvecflow.features.store import Shard

# How far requests to the disk run ahead of the copying. Packing copies a whole archive at once,
# and pages that were requested much earlier could be evicted before their turn.
_CHUNKS_AHEAD = 512
_CHUNKS_BETWEEN_FAULT_CHECKS = 8
# Requests slow a cached store down, so they are made only for this long after a page was missing.
_CHUNKS_REQUESTED_AFTER_FAULT = 20_000

_Chunk = tuple[int, int, int, int]
"""A shard, an entry in it, the first frame, and the row to copy to."""


@dataclass(frozen=True)
class BatchSizes:
    """The batch size at each step."""

    first: int
    changes: tuple[tuple[int, int], ...] = ()
    """In order: a step, and the size from that step on."""

    def at(self, step: int) -> int:
        return next((size for start, size in self.changes[::-1] if start <= step), self.first)

    def chunks_before(self, step: int, every: int = 1) -> int:
        """Count the chunks of the steps `step - every`, `step - 2 * every` and so on."""
        chunks, previous = 0, 0
        for start, size in ((0, self.first), *self.changes):
            chunks += (size - previous) * (max(step - start, 0) // every)
            previous = size
        return chunks


class Batch(NamedTuple):
    levels: NDArray[np.uint8]
    """[chunks, frames, dim], still quantised to one byte per value."""
    scales: NDArray[np.float32]
    """[chunks, 2, dim]: each bin's offset, then its quantisation step."""
    speakers: NDArray[np.int64]


class ChunkReader:
    """Copies the quantised frames that examples point to out of the feature shards."""

    def __init__(self, folder: EgsFolder, shards: Sequence[Path]) -> None:
        self._folder = folder
        self._shards = [Shard(path, scattered=True) for path in shards]
        if [len(shard) for shard in self._shards] != folder.summary().shard_entries:
            raise InputError(
                f"{folder.path}: was made from other feature shards. "
                "Delete it and repeat the command."
            )
        self._shard_of, self._entry_of = folder.locations()
        self.dim = self._shards[0].dim
        self._requests_left = 0

    def pieces_to_check(self) -> list[Piece]:
        return feature_pieces(self._folder, self._shards)

    def copy_into(
        self, examples: Examples, levels: NDArray[np.uint8], scales: NDArray[np.float32]
    ) -> None:
        length = levels.shape[1]
        shards, entries = self._shard_of[examples[:, 0]], self._entry_of[examples[:, 0]]
        places = zip(shards.tolist(), entries.tolist(), examples[:, 1].tolist(), strict=True)
        # In the order of the files, which reads a whole archive in one pass over the disk.
        chunks = sorted((*place, row) for row, place in enumerate(places))
        for shard, entry, start, row in self._reading_ahead(chunks, length):
            rows = self._shards[shard].stored_rows(entry)
            if start + length <= len(rows):
                levels[row] = rows[start : start + length]
            else:
                levels[row] = rows[np.arange(start, start + length) % len(rows)]
            scales[row] = self._shards[shard].scale(entry)

    def _reading_ahead(self, chunks: list[_Chunk], length: int) -> Iterator[_Chunk]:
        """Yield the chunks, having asked the disk for many at once if the store is not cached.

        Page faults alone would read one page at a time, and wait for each.
        """
        done, faults = 0, _major_faults()
        while done < len(chunks) and self._requests_left <= 0:
            yield from chunks[done : done + _CHUNKS_BETWEEN_FAULT_CHECKS]
            done += _CHUNKS_BETWEEN_FAULT_CHECKS
            if _major_faults() > faults:
                self._requests_left = _CHUNKS_REQUESTED_AFTER_FAULT
        for first in range(done, len(chunks), _CHUNKS_AHEAD):
            group = chunks[first : first + _CHUNKS_AHEAD]
            for shard, entry, start, _ in group:
                self._shards[shard].start_reading(entry, start, length)
            self._requests_left -= len(group)
            yield from group


def _major_faults() -> int:
    """Count the times that this thread has waited for a page to be read from disk."""
    return resource.getrusage(getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)).ru_majflt


class Batches:
    """The batch of any step. Steps cycle through the chunk lengths and each length's archives.

    A step's batch depends on its number alone, so there is no sampler state to lose, and no
    example is dropped at an archive's end.
    """

    def __init__(
        self, egs: Path, shards: Sequence[Path], size: int | BatchSizes, packed: Sequence[Path] = ()
    ) -> None:
        """With the folders of `packed` archives, only validation chunks are read from `shards`."""
        self.folder = EgsFolder(egs)
        self.summary = self.folder.summary()
        self.sizes = BatchSizes(size) if isinstance(size, int) else size
        self._chunks = ChunkReader(self.folder, shards)
        self.dim = self._chunks.dim
        self.folder.check_archives()
        self._packed = [
            PackedArchive(packed[number % len(packed)] / archive_name(number))
            for number in range(self.summary.archives if packed else 0)
        ]
        self._cached_archives: dict[int, tuple[int, Examples]] = {}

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

    def pieces_to_check(self) -> list[Piece]:
        """Return all the data that training batches are read from."""
        packed = [Piece(archive.size, archive.check) for archive in self._packed]
        return packed or self._chunks.pieces_to_check()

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
        """Yield the archive, first example and count of each run of examples in a step."""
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
        cached = self._cached_archives.get(stream)
        if cached is None or cached[0] != number:
            cached = self._cached_archives[stream] = (
                number,
                self.folder.examples(archive_name(number)),
            )
        return cached[1]
