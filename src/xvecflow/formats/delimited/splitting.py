"""From lines to cells, and which separator to use."""

import csv
import re
from collections.abc import Sequence
from itertools import filterfalse, islice
from pathlib import Path
from typing import TYPE_CHECKING

from xvecflow.errors import InputError
from xvecflow.formats.delimited.table import SPACES, Cells, Layout

if TYPE_CHECKING:
    from _csv import Reader

SAMPLE_LINES = 200
_TITLE_GAP_LINES = 4
NOT_A_ROW = re.compile(r'[\s,;"]*|\s*(#+(\s.*)?|```\w*\s*)')
_SPACED_FIELD = re.compile(r'"((?:[^"]|"")*)"(?![^ \t])|([^ \t]+)')
_UNUSUAL_SPACE = re.compile(r"[^\S \t\n]")


def split_lines(
    path: Path, text: str, lines: list[str], start: int, separator: str, layout: Layout
) -> tuple[list[Cells], list[int]]:
    """Return the rows from line index `start` on, and their line numbers."""
    unusual = not text.isascii() and _UNUSUAL_SPACE.search(text) is not None
    if '"' in text and separator != SPACES:
        return _split_quoted(path, lines, start, separator)
    # Looking at one character first spares nearly every line the pattern.
    numbers = [
        number
        for number, line in enumerate(lines[start:], start + 1)
        if line[:1].isalnum() or not NOT_A_ROW.fullmatch(line)
    ]
    kept = lines[start:] if len(numbers) == len(lines) - start else [lines[n - 1] for n in numbers]
    if separator != SPACES:
        if unusual or " " in text or (separator != "\t" and "\t" in text):
            return [list(map(str.strip, line.split(separator))) for line in kept], numbers
        return [line.split(separator) for line in kept], numbers
    if unusual or '"' in text:
        return [_split_spaced(line, layout) for line in kept], numbers
    splits = (layout.most_fields or 0) - 1
    return [line.rstrip().split(None, splits) for line in kept], numbers


def split_line(line: str, separator: str, layout: Layout) -> Cells:
    """Split one line on trial, giving no cells if its quotes don't suit this separator."""
    if separator == SPACES:
        return _split_spaced(line, layout)
    try:
        return [cell.strip() for cell in next(_reader([line], separator))]
    except csv.Error:
        return []


def choose_separator(path: Path, lines: list[str], separators: list[str], layout: Layout) -> str:
    # What stands above an early blank line may be a title, and gets no vote.
    gap = next((i for i, line in enumerate(lines[:_TITLE_GAP_LINES]) if is_blank(line)), 0)
    sample = first_rows(lines[gap:]) or first_rows(lines)
    splits = {s: [trimmed(split_line(line, s, layout)) for line in sample] for s in separators}
    scores = {s: sum(layout.grade(row) for row in rows if row) for s, rows in splits.items()}
    if not any(scores.values()):
        # Nothing fits. The likeliest separator gives the most helpful error.
        return max(separators, key=lambda s: sum(len(row) > 1 for row in splits[s]))
    best = max(separators, key=scores.__getitem__)
    if best == ";" and scores.get(",") == scores[best] and splits[","] != splits[best]:
        raise InputError(
            f"{path}: the fields could be separated by semicolons or by commas. "
            "Add a header, or a first line 'sep=;' or 'sep=,'."
        )
    return best


def trimmed(cells: Cells) -> Cells:
    end = len(cells)
    while end and not cells[end - 1]:
        end -= 1
    return cells[:end]


def is_blank(line: str) -> bool:
    return not line.strip(' \t,;"')


def first_rows(lines: list[str]) -> list[str]:
    return list(islice(filterfalse(NOT_A_ROW.fullmatch, lines), SAMPLE_LINES))


def _split_spaced(line: str, layout: Layout) -> Cells:
    if layout.most_fields is None:
        return [bare or quoted.replace('""', '"') for quoted, bare in _SPACED_FIELD.findall(line)]
    line, splits = line.strip(" \t"), layout.most_fields - 1
    cells = re.split(r"[ \t]+", line, maxsplit=splits) if splits else [line]
    return [cell[1:-1] if re.fullmatch(r'"[^"]*"', cell) else cell for cell in cells]


def _split_quoted(
    path: Path, lines: list[str], start: int, separator: str
) -> tuple[list[Cells], list[int]]:
    # A quote in a comment must not open a field.
    body = ["" if NOT_A_ROW.fullmatch(line) and '"' not in line[:1] else line for line in lines]
    reader = _reader(body[start:], separator)
    rows, numbers, number = [], [], start + 1
    try:
        for raw in reader:
            if any(cells := list(map(str.strip, raw))):
                rows.append(cells)
                numbers.append(number)
            number = start + reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"{path}, line {number}: a double quote is not closed, or text follows the closing "
            "one. Put quotes round the whole field, and double any quote inside it."
        ) from None
    return rows, numbers


def _reader(lines: Sequence[str], separator: str) -> "Reader":
    ended = (line.rstrip(" ") + "\n" for line in lines)
    return csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=True)
