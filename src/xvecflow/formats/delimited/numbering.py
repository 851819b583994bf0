"""Giving each distinct field a number, without making an object of every field."""

import numpy as np
from numpy.typing import NDArray

from xvecflow.formats.fields import LONGEST_FIELD, as_bytes

_SLOT_BITS = 23
_MULTIPLIERS = np.array(
    [pow(0x9E3779B97F4A7C15, n + 1, 1 << 64) for n in range(LONGEST_FIELD // 8)], np.uint64
)


class Numbering:
    """A dictionary behind a cache. A hash only suggests a number; the bytes are then compared."""

    def __init__(self) -> None:
        self._numbers: dict[bytes, int] = {}
        self._suggestions = np.zeros(1 << _SLOT_BITS, np.int32)
        self._words = np.zeros((1, 1), np.uint64)

    def names(self) -> list[str]:
        return [field.decode() for field in self._numbers]

    def number(self, words: NDArray[np.uint64]) -> NDArray[np.int32]:
        """Take fields as `cut_fields` gives them."""
        self._make_room(len(self._numbers) + len(words), words.shape[1])
        width = self._words.shape[1]
        if words.shape[1] < width:
            words = np.pad(words, ((0, 0), (0, width - words.shape[1])))
        hashes = (words ^ (words >> 29)) @ _MULTIPLIERS[:width]
        slots = (hashes >> (64 - _SLOT_BITS)).view(np.int64)
        numbers: NDArray[np.int32] = self._suggestions.take(slots)
        wrong = np.zeros(len(words), bool)
        wrong[np.flatnonzero(self._words.take(numbers, axis=0) != words) // width] = True
        rows, known = np.flatnonzero(wrong), self._numbers
        missed = words[rows]
        found = np.array([known.setdefault(each, len(known)) for each in as_bytes(missed)], int)
        numbers[rows] = self._suggestions[slots[rows]] = found
        self._words[found] = missed
        return numbers

    def _make_room(self, rows: int, width: int) -> None:
        has_rows, has_width = self._words.shape
        if rows > has_rows or width > has_width:
            more = (0, rows if rows > has_rows else 0), (0, max(0, width - has_width))
            self._words = np.pad(self._words, more)
