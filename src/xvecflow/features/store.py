"""A shard of the feature store: rows of features, then their index, in one file.

In a `byte` shard each utterance's rows follow its scale, which fills 8 rows: a byte stands for
one of 256 even steps between the extremes of its column in that utterance.
In a `float32` shard the rows are plain. The index is a safetensors blob; its length and a
marker end the file, so a truncated shard is known at once. It holds each utterance's CRC-32.
"""

import os
import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np
from numpy.typing import NDArray

from xvecflow.errors import InputError
from xvecflow.formats.arrays import (
    Arrays,
    decode_arrays,
    encode_arrays,
    pack_strings,
    unpack_strings,
)
from xvecflow.formats.atomic import atomic_path
from xvecflow.formats.mapping import map_bytes, start_reading
from xvecflow.formats.versioned import Format, damaged

SHARD_FORMAT = Format("features", 1)

Encoding = Literal["byte", "float32"]

_SCALE_ROWS = 8
_LONG_FRAMES = 100_000
_MARKER = b"xvfshard"
_TRAILER = struct.Struct("<Q8s")

_ROWS_SIDE_BY_SIDE = 16
# Reading this many unwanted bytes costs less than a second request to the disk.
_LONGEST_GAP_READ = 16_384


@dataclass(frozen=True, slots=True)
class Entry:
    utterance: str
    speaker: str
    seconds: float
    speed: float = 1.0
    corruption: str = ""


def speaker_at_speed(speaker: str, speed: float) -> str:
    """Return a speaker's label at some speed, as Kaldi writes it. Each counts as another person."""
    return speaker if speed == 1 else f"sp{speed:g}-{speaker}"


class ShardWriter:
    def __init__(self, file: BinaryIO, source: str, dim: int, encoding: Encoding) -> None:
        self._file = file
        self._description = {"source": source, "dim": dim, "encoding": encoding}
        self._quantised = encoding == "byte"
        self._frames: list[int] = []
        self._checksums: list[int] = []
        self.entries: list[Entry] = []
        self.skipped: dict[str, str] = {}
        """The reason for each utterance that is left out."""
        self.warnings: dict[str, list[str]] = {}
        """The utterances to which each warning applies."""

    def add(self, entry: Entry, values: NDArray[np.float32]) -> None:
        if self._quantised:
            self.add_quantised(entry, *quantise(values))
        else:
            self._add(entry, np.ascontiguousarray(values, dtype="<f4"))

    def add_quantised(
        self, entry: Entry, levels: NDArray[np.uint8], scale: NDArray[np.float32]
    ) -> None:
        self._add(entry, np.ascontiguousarray(scale, dtype="<f4"), np.ascontiguousarray(levels))

    def _add(self, entry: Entry, *parts: NDArray[Any]) -> None:
        for part in parts:
            self._file.write(part.data)
        self._checksums.append(_checksum(parts))
        self.entries.append(entry)
        self._frames.append(len(parts[-1]))

    def finish(self) -> None:
        description = self._description | {"skipped": self.skipped, "warnings": self.warnings}
        self._file.write(encode_index(self.entries, self._frames, description, self._checksums))


def encode_index(
    entries: list[Entry],
    frames: list[int],
    description: dict[str, Any],
    checksums: Sequence[int] = (),
) -> bytes:
    """Return all that follows a shard's rows."""
    arrays: Arrays = {
        "frames": np.array(frames, dtype=np.int64),
        "seconds": np.array([entry.seconds for entry in entries], dtype=np.float64),
        "speeds": np.array([entry.speed for entry in entries], dtype=np.float64),
        "utterances": pack_strings([entry.utterance for entry in entries]),
        "speakers": pack_strings([entry.speaker for entry in entries]),
        "corruptions": pack_strings([entry.corruption for entry in entries]),
    }
    if checksums:
        arrays["checksums"] = np.array(checksums, dtype=np.uint32)
    index = encode_arrays(SHARD_FORMAT, arrays, description)
    return index + _TRAILER.pack(len(index), _MARKER)


@contextmanager
def write_shard(path: Path, source: str, dim: int, encoding: Encoding) -> Iterator[ShardWriter]:
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        writer = ShardWriter(file, source, dim, encoding)
        yield writer
        writer.finish()


class Shard:
    """A shard opened for reading. Rows are mapped on first use, and never loaded whole."""

    def __init__(self, path: Path, scattered: bool = False) -> None:
        """`scattered` says that short stretches will be read from all over it."""
        self._scattered = scattered
        self.path = path
        self._row_bytes, index = _read_index(path)
        arrays, description = decode_arrays(path, SHARD_FORMAT, index)
        self.source: str = description["source"]
        self.dim: int = description["dim"]
        self.encoding: Encoding = description["encoding"]
        self.skipped: dict[str, str] = description["skipped"]
        self.warnings: dict[str, list[str]] = description["warnings"]
        self.frames: NDArray[np.int64] = arrays["frames"]
        self.seconds: NDArray[np.float64] = arrays["seconds"]
        self.speeds: NDArray[np.float64] = arrays["speeds"]
        # Earlier releases stored none.
        self._checksums = arrays.get("checksums")
        quantised = self.encoding == "byte"
        self._dtype = np.dtype("u1" if quantised else "<f4")
        rows = self.frames + (_SCALE_ROWS if quantised else 0)
        self._first_rows = np.cumsum(rows) - self.frames
        if int(rows.sum()) * self.dim * self._dtype.itemsize != self._row_bytes:
            raise damaged(path, "its rows and its index disagree")

    def __len__(self) -> int:
        return len(self.frames)

    @property
    def utterances(self) -> list[str]:
        return self._names("utterances")

    @property
    def speakers(self) -> list[str]:
        return self._names("speakers")

    @property
    def corruptions(self) -> list[str]:
        return self._names("corruptions")

    def stored_rows(self, entry: int) -> NDArray[np.uint8 | np.float32]:
        first = self._first_rows[entry]
        return self._rows[first : first + self.frames[entry]]

    def scale(self, entry: int) -> NDArray[np.float32]:
        first = self._first_rows[entry]
        return self._rows[first - _SCALE_ROWS : first].reshape(2, -1).view("<f4")

    def start_reading(self, entry: int, start: int, length: int) -> None:
        """Start to read a byte entry's scale and some of its rows from disk, without waiting."""
        frames = int(self.frames[entry])
        if start + length > frames:
            start, length = 0, frames
        rows = self._address + int(self._first_rows[entry]) * self.dim
        scale, chunk = rows - _SCALE_ROWS * self.dim, rows + start * self.dim
        if chunk - rows > _LONGEST_GAP_READ:
            start_reading(scale, rows - scale)
            start_reading(chunk, length * self.dim)
        else:
            start_reading(scale, chunk - scale + length * self.dim)

    def values(self, entry: int) -> NDArray[np.float32]:
        """Return an utterance's features, having checked them against their checksum."""
        rows = self.stored_rows(entry)
        if self.encoding == "byte":
            self._require_checksum(entry, self.scale(entry), rows)
            return expand(rows.view(np.uint8), self.scale(entry))
        if self.frames[entry] < _LONG_FRAMES:
            self._require_checksum(entry, rows)
            return np.array(rows, dtype=np.float32)
        # Copied from the mapping, a long recording would be in memory twice.
        offset = int(self._first_rows[entry]) * self.dim * self._dtype.itemsize
        values = np.fromfile(self.path, "<f4", int(self.frames[entry]) * self.dim, offset=offset)
        self._require_checksum(entry, values)
        return values.astype(np.float32, copy=False).reshape(-1, self.dim)

    def check(self, entries: Iterable[int]) -> None:
        """Check utterances against their checksums. In rising order, the disk reads ahead."""
        if self._checksums is None:
            return
        row_bytes = self.dim * self._dtype.itemsize
        scale_rows = _SCALE_ROWS if self.encoding == "byte" else 0
        # Not through the mapping, which may have read-ahead turned off.
        with self.path.open("rb") as file:
            for entry in entries:
                file.seek((int(self._first_rows[entry]) - scale_rows) * row_bytes)
                content = file.read((int(self.frames[entry]) + scale_rows) * row_bytes)
                self._require_checksum(entry, np.frombuffer(content, np.uint8))

    def _require_checksum(self, entry: int, *parts: NDArray[Any]) -> None:
        if self._checksums is not None and _checksum(parts) != self._checksums[entry]:
            raise damaged(self.path, f"the checksum of '{self.utterances[entry]}' differs")

    @cached_property
    def _rows(self) -> NDArray[np.uint8 | np.float32]:
        mapped = map_bytes(self.path, self._row_bytes, self._scattered)
        return mapped.view(self._dtype).reshape(-1, self.dim)

    @cached_property
    def _address(self) -> int:
        return self._rows.ctypes.data

    def _names(self, kind: str) -> list[str]:
        """Read the names from the file each time, since training has no use for millions of
        them."""
        arrays, _ = decode_arrays(self.path, SHARD_FORMAT, _read_index(self.path)[1])
        return unpack_strings(arrays[kind])


def _checksum(parts: Iterable[NDArray[Any]]) -> int:
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part.data, checksum)
    return checksum


def _read_index(path: Path) -> tuple[int, bytes]:
    """Return how many bytes of rows come before the index, and the index."""
    try:
        with path.open("rb") as file:
            end = file.seek(0, os.SEEK_END) - _TRAILER.size
            file.seek(max(end, 0))
            length, marker = _TRAILER.unpack(file.read().rjust(_TRAILER.size, b"\0"))
            if marker != _MARKER or length > end:
                raise damaged(path, "its index is missing")
            return file.seek(end - length), file.read(length)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}. Check the path.") from error


def quantise(values: NDArray[np.float32]) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    """Return the bytes, and the scale: a row of lowest values above a row of steps."""
    low, high = _extremes(values)
    step = (high - low) / np.float32(255)
    levels = values - low
    levels /= np.where(step > 0, step, np.float32(1))
    return np.rint(levels, out=levels).astype(np.uint8), np.stack([low, step])


def _extremes(values: NDArray[np.float32]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    # numpy reduces narrow columns slowly, so several rows are first laid side by side.
    dim, whole = values.shape[1], len(values) // _ROWS_SIDE_BY_SIDE * _ROWS_SIDE_BY_SIDE
    if whole:
        wide = values[:whole].reshape(-1, _ROWS_SIDE_BY_SIDE * dim)
        folded = (each.reshape(-1, dim) for each in (wide.min(axis=0), wide.max(axis=0)))
        values = np.concatenate([*folded, values[whole:]])
    return values.min(axis=0), values.max(axis=0)


def expand(levels: NDArray[np.uint8], scale: NDArray[np.float32]) -> NDArray[np.float32]:
    values: NDArray[np.float32] = levels * scale[1]
    values += scale[0]
    return values
