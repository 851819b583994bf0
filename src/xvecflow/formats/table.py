"""The cells of a user's list in memory. `lists.read_table` reads them.

A trial list repeats a few thousand ids millions of times, so cells are stored as integer codes.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, overload

import numpy as np
from numpy.typing import NDArray

from xvecflow.errors import InputError
from xvecflow.formats.dialect import SEPARATORS, TITLE_HINT, Cells

EMPTY = 0
"""The code of an empty cell in a `Table`."""


@dataclass(frozen=True, eq=False)
class Column(Sequence[str]):
    """The list `[names[code] for code in codes]`.

    It stands in for `pandas.Categorical`, so that the scoring jobs need not import pandas.
    """

    names: list[str]
    codes: NDArray[Any]

    @classmethod
    def of(cls, cells: Sequence[str]) -> Self:
        """Number the distinct cells in order of first appearance."""
        if isinstance(cells, cls):
            return cells
        numbers = {name: number for number, name in enumerate(dict.fromkeys(cells))}
        codes = np.fromiter(map(numbers.__getitem__, cells), np.int64, len(cells))
        return cls(list(numbers), codes)

    def first_rows(self) -> list[int]:
        """Return the row in which each name first appears, for a column numbered as by `of`."""
        highest = np.maximum.accumulate(self.codes)
        rows: list[int] = highest.searchsorted(np.arange(len(self.names))).tolist()
        return rows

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


@dataclass
class Table:
    """Rows of text, which may differ in length, with the line number of each."""

    path: Path
    separator: str
    header: Cells
    """Empty if the list has none."""
    positions: Mapping[str, int]
    """The position of each of the layout's columns that the header names."""
    cells: Column
    """All cells, row after row. Row `i` has `widths[i]` of them, from `starts[i]` on."""
    starts: NDArray[np.int64]
    widths: NDArray[np.int64]
    line_numbers: NDArray[np.int64]

    @classmethod
    def of_rows(cls, path: Path, names: Cells, rows: Sequence[Cells], lines: Sequence[int]) -> Self:
        """Make a table of rows from another kind of file. Each has a cell for each of `names`."""
        cells = Column.of(["", *(cell for row in rows for cell in row)])
        widths = np.full(len(rows), len(names), np.int64)
        positions = {name: position for position, name in enumerate(names)}
        starts = 1 + widths.cumsum() - widths
        return cls(path, ",", names, positions, cells, starts, widths, np.array(lines, np.int64))

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def lines(self) -> Sequence[int]:
        """The line numbers as Python integers, without a copy."""
        return self.line_numbers.data

    def row(self, index: int) -> Cells:
        """Return a row's cells, padded to the length of the header."""
        start = self.starts[index]
        cells = self.cells[start : start + self.widths[index]]
        return cells + [""] * (len(self.header) - len(cells))

    def rows(self) -> list[Cells]:
        return list(map(self.row, range(len(self))))

    def column(self, name: str) -> list[str]:
        """Return a named column's cells, all empty if the header lacks it."""
        position = self.positions.get(name)
        return [""] * len(self) if position is None else self.column_at(position)[:]

    def column_at(self, position: int) -> Column:
        """Return the column at a position, with empty cells for the rows that end before it."""
        import pandas as pd

        codes = self.cells.codes.take(self.starts + position, mode="clip")
        codes[self.widths <= position] = EMPTY
        renumbered, used = pd.factorize(codes)
        return Column([self.cells.names[code] for code in used.tolist()], renumbered)

    def trimmed_widths(self) -> NDArray[np.int64]:
        """Return each row's length without its trailing empty cells."""
        widths, rows = self.widths.copy(), np.flatnonzero(self.widths)
        while len(rows := rows[self.cells.codes[self.starts[rows] + widths[rows] - 1] == EMPTY]):
            widths[rows] -= 1
            rows = rows[widths[rows] > 0]
        return widths

    def drop(self, rows: Sequence[int] | NDArray[np.intp]) -> None:
        if len(rows):
            self.starts, self.widths, self.line_numbers = (
                np.delete(each, rows) for each in (self.starts, self.widths, self.line_numbers)
            )

    def error(self, row: int, message: str) -> InputError:
        return InputError(f"{self.path}, line {self.lines[row]}: {message}")

    def wrong_fields(self, row: int, expected: str) -> InputError:
        """Return the error for a row that does not split into the expected fields."""
        cells = self.row(row)[: self.widths[row]]
        separator = SEPARATORS.get(self.separator, f"'{self.separator}'")
        fix = f"Use one separator throughout, and put double quotes round text with {separator}."
        return self.error(
            row,
            f"expected {expected}, but splitting at {separator} gives {len(cells)} "
            f"field{'s' * (len(cells) != 1)}: {str(cells)[:200]}. {fix}{self.title_hint(row)}",
        )

    def title_hint(self, row: int) -> str:
        return "" if row or self.header else TITLE_HINT
