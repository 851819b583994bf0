"""A list as rows of text, and the layout that says what one kind of list holds."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

from xvecflow.errors import InputError

Cells = list[str]
SPACES = " "
"""As a separator: any run of spaces and tabs."""
TITLE_HINT = " If this line is a title, start it with '# '."
# In order of preference: names hold spaces more often than commas, and commas more often than tabs.
SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", SPACES: "spaces"}
_FILE_NAME = re.compile(r"\w\.[A-Za-z][A-Za-z0-9]{2,3}$")


@dataclass(frozen=True)
class Layout:
    columns: Mapping[str, Sequence[str]]
    """Each column's header names, best first, as `plain_name` writes them."""
    is_header: Callable[[Mapping[str, int], Cells], bool]
    """Whether a row that names these columns is the header."""
    grade: Callable[[Cells], int]
    """With no header: 0 if a row cannot be data, and the more the surer it is."""
    ragged: bool = False
    """Rows may differ in length."""
    most_fields: int | None = None
    """Between spaces, the last of this many fields takes the rest of the line."""


@dataclass(frozen=True)
class Table:
    path: Path
    separator: str
    header: Cells
    """Empty if there is none. Under a header, rows are at least as long as it is."""
    positions: Mapping[str, int]
    """Where the header puts each column of the layout that it names."""
    rows: list[Cells]
    lines: list[int]

    def column(self, name: str) -> list[str]:
        """Return a named column's cells, all empty if the header lacks it."""
        position = self.positions.get(name)
        return [""] * len(self.rows) if position is None else [row[position] for row in self.rows]

    def keep(self, wanted: list[bool]) -> None:
        self.rows[:] = compress(self.rows, wanted)
        self.lines[:] = compress(self.lines, wanted)

    def error(self, row: int, message: str) -> InputError:
        return InputError(f"{self.path}, line {self.lines[row]}: {message}")

    def misfit(self, row: int, expected: str) -> InputError:
        """Return the error for a row with the wrong fields."""
        cells = self.rows[row]
        separator = SEPARATORS.get(self.separator, f"'{self.separator}'")
        fix = f"Use one separator throughout, and put double quotes round text with {separator}."
        return self.error(
            row,
            f"expected {expected}, but splitting at {separator} gives {len(cells)} "
            f"field{'s' * (len(cells) != 1)}: {str(cells)[:200]}. {fix}{self.title_hint(row)}",
        )

    def title_hint(self, row: int) -> str:
        return "" if row or self.header else TITLE_HINT


def is_file_name(cell: str) -> bool:
    return _FILE_NAME.search(cell) is not None
