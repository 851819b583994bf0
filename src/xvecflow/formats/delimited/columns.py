"""A list as columns, and a quick way to them for long lists that are plain.

A plain list is printable ASCII with one kind of separator, no quotes, comments, blank lines or
empty fields, and the same number of fields on every line. Each of its lines is a row that splits
at the separator. All else that `read_table` decides (separator, header, titles) it decides from
the first lines, so it is given those. Any other list is left to `read_table` altogether.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from io import BufferedReader
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from xvecflow.errors import InputError
from xvecflow.formats.column import Column
from xvecflow.formats.delimited.header import MOST_TITLE_LINES
from xvecflow.formats.delimited.numbering import Numbering
from xvecflow.formats.delimited.reader import parse_table
from xvecflow.formats.delimited.splitting import SAMPLE_LINES
from xvecflow.formats.delimited.table import SEPARATORS, TITLE_HINT, Cells, Layout, Table
from xvecflow.formats.fields import cut_fields, find_fields, line_blocks
from xvecflow.formats.text import MAX_TEXT_BYTES

_DECIDING_LINES = MOST_TITLE_LINES + SAMPLE_LINES + 1
_MOST_COLUMNS = 16
# Rich text starts with a brace.
_NOT_PLAIN = '"#{' + "".join(SEPARATORS)


@dataclass(frozen=True)
class Columns:
    path: Path
    header: Cells
    positions: Mapping[str, int]
    cells: list[Column]
    lines: Sequence[int]

    @classmethod
    def of(cls, table: Table) -> Self:
        """Take a table that has a header, or rows of one length."""
        width = len(table.header or table.rows[0])
        cells = [Column.of([row[position] for row in table.rows]) for position in range(width)]
        return cls(table.path, table.header, table.positions, cells, table.lines)

    def error(self, row: int, message: str) -> InputError:
        return InputError(f"{self.path}, line {self.lines[row]}: {message}")

    def title_hint(self, row: int) -> str:
        return "" if row or self.header else TITLE_HINT


def read_plain(path: Path, layout: Layout) -> tuple[Table, Columns] | None:
    """Return the table of the first lines and the columns of all, if the list is long and plain."""
    split = None
    with suppress(OSError):
        if path.is_file() and path.stat().st_size <= MAX_TEXT_BYTES and not layout.most_fields:
            with path.open("rb") as file:
                split = _split(file)
    if split is None:
        return None
    separator, cells = split
    first_rows = zip(*(column[:_DECIDING_LINES] for column in cells), strict=True)
    top = parse_table(path, "\n".join(map(separator.join, first_rows)), layout)
    if top.separator != separator or not top.rows:
        return None
    start = top.lines[0] - 1
    rows: slice | NDArray[np.bool_] = slice(start, None)
    lines: Sequence[int] = range(start + 1, len(cells[0]) + 1)
    if top.header:
        # Joined files repeat their header.
        named = zip(cells, top.header, strict=True)
        wanted = np.any([each.codes != each.names.index(name) for each, name in named], axis=0)
        wanted[:start] = False
        if not wanted[start:].all():
            rows, lines = wanted, (np.flatnonzero(wanted) + 1).tolist()
    cells = [Column(each.names, each.codes[rows]).renumbered() for each in cells]
    return top, Columns(path, top.header, top.positions, cells, lines)


def _split(file: BufferedReader) -> tuple[str, list[Column]] | None:
    first = b"".join(islice(file, _DECIDING_LINES + 1)).rstrip().split(b"\n")
    separator = next((each for each in SEPARATORS if each.encode() in first[-1]), None)
    if separator is None or len(first) <= _DECIDING_LINES:
        return None
    refused = _NOT_PLAIN.replace(separator, "").encode()
    if (width := first[-1].count(separator.encode()) + 1) > _MOST_COLUMNS:
        return None
    # The columns of a list of pairs hold the same names; short labels are quicker kept apart.
    shared = Numbering()
    short = [len(field) <= 8 or field.isalpha() for field in first[-1].split(separator.encode())]
    numberings = [Numbering() if each else shared for each in short]
    numbers = []
    file.seek(0)
    for block in line_blocks(file):
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n")
        if not file.peek(1):
            block = block.rstrip(b"\n") + b"\n"
        plain = block.isascii() and not any(byte in block for byte in refused)
        fields = find_fields(block, separator.encode(), width) if plain else None
        if fields is None:
            return None
        each_column = zip(numberings, fields[0].T, fields[1].T, strict=True)
        numbers.append([each.number(cut_fields(block, *at)) for each, *at in each_column])
    names = {numbering: numbering.names() for numbering in set(numberings)}
    return separator, [
        Column(names[numbering], np.concatenate(parts))
        for numbering, *parts in zip(numberings, *numbers, strict=True)
    ]
