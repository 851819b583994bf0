"""Millions of cells that repeat a few names, held as a number for each cell."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self, overload

import numpy as np
from numpy.typing import NDArray

CELLS_PER_BLOCK = 8192
# Beyond this, one long name would make a table of all names needlessly large.
_MOST_PADDED_BYTES = 256


@dataclass(frozen=True, eq=False)
class Column(Sequence[str]):
    """Reads like the list `[names[code] for code in codes]`."""

    names: list[str]
    codes: NDArray[Any]

    @classmethod
    def of(cls, cells: Sequence[str]) -> Self:
        """Number the distinct cells in the order in which they first appear."""
        if isinstance(cells, cls):
            return cells
        numbers = {name: number for number, name in enumerate(dict.fromkeys(cells))}
        codes = np.fromiter(map(numbers.__getitem__, cells), np.int64, len(cells))
        return cls(list(numbers), codes)

    def first_rows(self) -> NDArray[np.int64]:
        """Return where each name first appears, or the column's length if it never does."""
        rows = np.full(len(self.names), len(self))
        for start in range(0, len(self), CELLS_PER_BLOCK):
            block = self.codes[start : start + CELLS_PER_BLOCK]
            np.minimum.at(rows, block, np.arange(start, start + len(block)))
        return rows

    def renumbered(self) -> "Column":
        """Return the same cells, numbered as by `of`."""
        rows = self.first_rows()
        order = np.argsort(rows)
        used = order[: np.count_nonzero(rows < len(self))].tolist()
        return Column([self.names[code] for code in used], np.argsort(order)[self.codes])

    def spelled(self, spell: Callable[[str], bytes]) -> Iterator[NDArray[np.bytes_]]:
        """Yield the cells a block at a time, calling `spell` only once for each name."""
        words = list(map(spell, self.names))
        narrow = max(map(len, words), default=0) <= _MOST_PADDED_BYTES
        table = np.array(words, dtype=np.bytes_ if narrow else object)
        for start in range(0, len(self), CELLS_PER_BLOCK):
            block = table.take(self.codes[start : start + CELLS_PER_BLOCK])
            yield block.astype(np.bytes_, copy=False)

    def __len__(self) -> int:
        return len(self.codes)

    @overload
    def __getitem__(self, at: int) -> str: ...
    @overload
    def __getitem__(self, at: slice) -> list[str]: ...
    def __getitem__(self, at: int | slice) -> str | list[str]:
        if isinstance(at, slice):
            return list(map(self.names.__getitem__, self.codes[at].tolist()))
        return self.names[int(self.codes[at])]

    def __iter__(self) -> Iterator[str]:
        return iter(self[:])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Column | list) and self[:] == other[:]


def joined(*parts: NDArray[np.bytes_]) -> bytes:
    """Return the first item of every part, then the second, and so on, without zero bytes."""
    rows = np.empty(len(parts[0]), [("", part.dtype) for part in parts])
    for field, part in zip(rows.dtype.names or (), parts, strict=True):
        rows[field] = part
    padded = rows.tobytes()
    return padded.translate(None, b"\0") if b"\0" in padded else padded
