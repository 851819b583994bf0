"""Detecting the separator and the header of a user's list from its first lines.

The separator is the one under which a header names the most known columns. With no header, it is
the one under which the first lines look most like rows of that kind of list.
"""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import filterfalse, islice
from pathlib import Path
from typing import NamedTuple

from xvecflow.errors import InputError

Cells = list[str]

SPACES = " "
"""As a separator, this stands for any run of spaces and tabs."""
# In order of preference: names hold spaces more often than commas, and commas more often than tabs.
SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", SPACES: "spaces"}
TITLE_HINT = " If this line is a title, start it with '# '."
MAX_TITLE_LINES = 30
SAMPLE_ROWS = 200
NOT_A_ROW = re.compile(r'(?:[^\S\n]|[,;"])*|[^\S\n]*(?:#+(?:[^\S\n].*)?|```\w*[^\S\n]*)')
"""A blank line, a comment or a Markdown code fence."""

_SEP_LINE = re.compile(r'"?sep=([\t !#-~])"?[,;\t ]*', re.IGNORECASE)
_SPACED_FIELD = re.compile(r'"((?:[^"]|"")*)"(?![^ \t])|([^ \t]+)')
_FILE_NAME = re.compile(r"\w\.[A-Za-z][A-Za-z0-9]{2,3}$")
_IGNORED_IN_NAMES = re.compile(r"[(\[](s|secs?|seconds)[)\]]|[\s_.:-]")
_TITLE_GAP_LINES = 4


@dataclass(frozen=True)
class Layout:
    """The columns of one kind of list, and how to recognise its header and its rows."""

    columns: Mapping[str, Sequence[str]]
    """The header names accepted for each column, best first, as `normalize_name` writes them."""
    is_header: Callable[[Mapping[str, int], Cells], bool]
    """Whether a row is the header, given the positions of the columns that it names."""
    score_row: Callable[[Cells], int]
    """For lists with no header: 0 if a row cannot be data, and higher the more likely it is."""
    ragged: bool = False
    """Rows may differ in length."""
    max_fields: int | None = None
    """In a space-separated list, the last of this many fields takes the rest of the line."""

    def positions(self, header: Cells) -> dict[str, int]:
        """Return the position of each column that the header names."""
        names = [normalize_name(cell) for cell in header]
        positions = {}
        for column, synonyms in self.columns.items():
            if present := [synonym for synonym in synonyms if synonym in names]:
                positions[column] = names.index(present[0])
        return positions

    def split(self, line: str, separator: str) -> Cells:
        """Split one line. Return no cells if its quotes are invalid under this separator."""
        if separator != SPACES:
            reader = csv.reader(
                [line.rstrip(" ") + "\n"], delimiter=separator, skipinitialspace=True, strict=True
            )
            try:
                return [cell.strip() for cell in next(reader)]
            except csv.Error:
                return []
        if self.max_fields is None:
            fields = _SPACED_FIELD.findall(line)
            return [bare or quoted.replace('""', '"') for quoted, bare in fields]
        line, splits = line.strip(" \t"), self.max_fields - 1
        cells = re.split(r"[ \t]+", line, maxsplit=splits) if splits else [line]
        return [cell[1:-1] if re.fullmatch(r'"[^"]*"', cell) else cell for cell in cells]


class Dialect(NamedTuple):
    separator: str
    header: Cells
    """Empty if the list has none."""
    preamble: list[str]
    """The lines above the first row: any `sep=` line, the titles and the header."""
    titles: range
    """The indexes of the titles in `preamble`."""


def detect_dialect(path: Path, text: str, layout: Layout) -> Dialect:
    lines, rows = [], 0
    for line in iter_lines(text):
        lines.append(line)
        rows += not NOT_A_ROW.fullmatch(line)
        if rows > MAX_TITLE_LINES + SAMPLE_ROWS:
            break
    declared = _SEP_LINE.fullmatch(lines[0])
    separators, start = ([declared[1]], 1) if declared else (list(SEPARATORS), 0)
    if found := _find_header(lines[start:], separators, layout):
        separator, index, header = found
        return Dialect(separator, header, lines[: start + index + 1], range(start, start + index))
    separator = _choose_separator(path, lines[start:], separators, layout)
    return Dialect(separator, [], lines[:start], range(0))


def iter_lines(text: str) -> Iterator[str]:
    """Yield the lines one at a time, since only the first few of a long list are needed."""
    return (line[0] for line in re.finditer(r"^.*", text, re.MULTILINE))


def normalize_name(cell: str) -> str:
    """Normalise a column's name: 'Start_Time (s)' becomes 'starttime'."""
    return _IGNORED_IN_NAMES.sub("", cell.casefold())


def is_file_name(cell: str) -> bool:
    return _FILE_NAME.search(cell) is not None


def is_blank(line: str) -> bool:
    return not line.strip(' \t,;"')


def trimmed(cells: Cells) -> Cells:
    """Return a row without its trailing empty cells."""
    end = len(cells)
    while end and not cells[end - 1]:
        end -= 1
    return cells[:end]


def _sample(lines: Iterable[str]) -> list[str]:
    return list(islice(filterfalse(NOT_A_ROW.fullmatch, lines), SAMPLE_ROWS))


def _find_header(
    lines: list[str], separators: list[str], layout: Layout
) -> tuple[str, int, Cells] | None:
    """Return the separator of the rows, and the header's line index and cells."""
    candidates = []
    for index, line in enumerate(lines[:MAX_TITLE_LINES]):
        commented = line.lstrip().startswith("#")
        if commented and _sample(lines[:index]):
            continue
        for rank, separator in enumerate(separators):
            cells = layout.split(line.lstrip("# "), separator)
            positions = layout.positions(cells)
            unknown = len(trimmed(cells)) - len(positions)
            if not positions or any(map(is_file_name, cells)) or (commented and unknown):
                continue
            if layout.is_header(positions, trimmed(cells)):
                order = (-len(positions), commented, rank, unknown)
                candidates.append((order, index, separator, cells))
    for (_, commented, *_), index, separator, cells in sorted(candidates):
        below = _sample(lines[index + 1 :])
        fitting = [
            other
            for other in separators
            if all(len(layout.split(line, other)) == len(cells) for line in below)
        ]
        if not commented:
            # A header may be aligned with tabs although the rows are typed with spaces.
            spaced = separator == "\t" and separator not in fitting and SPACES in fitting
            if spaced and not all("\t" in line for line in below):
                separator = SPACES
            return separator, index, cells
        # A comment is the header only if it has as many fields as the rows.
        if fitting:
            return fitting[0], index, cells
    return None


def _choose_separator(path: Path, lines: list[str], separators: list[str], layout: Layout) -> str:
    # Lines above an early blank line may be a title, so they are not scored.
    gap = next((i for i, line in enumerate(lines[:_TITLE_GAP_LINES]) if is_blank(line)), 0)
    sample = _sample(lines[gap:]) or _sample(lines)
    splits = {s: [trimmed(layout.split(line, s)) for line in sample] for s in separators}
    scores = {s: sum(layout.score_row(row) for row in rows if row) for s, rows in splits.items()}
    if not any(scores.values()):
        # Nothing fits. The separator that splits the most lines gives the most helpful error.
        return max(separators, key=lambda s: sum(len(row) > 1 for row in splits[s]))
    best = max(separators, key=scores.__getitem__)
    if best == ";" and scores.get(",") == scores[best] and splits[","] != splits[best]:
        raise InputError(
            f"{path}: the fields could be separated by semicolons or by commas. "
            "Add a header, or a first line 'sep=;' or 'sep=,'."
        )
    return best
