"""Users' lists, split into rows however they were typed or exported.

A `Layout` says what one kind of list holds. The separator is the one under which a header names
the most columns or, with no header, the one under which the first lines fit the layout best.
"""

import csv
import gc
import logging
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from xvecflow.errors import InputError
from xvecflow.formats.text import read_text

if TYPE_CHECKING:
    from _csv import Reader

logger = logging.getLogger(__name__)

Cells = list[str]
SPACES = " "
"""As a separator: any run of spaces and tabs."""

# In order of preference: names hold spaces more often than commas, and commas more often than tabs.
_SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", SPACES: "spaces"}
_SAMPLE_LINES = 200
_MOST_TITLE_LINES = 30
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t ]*', re.IGNORECASE)
_NOT_A_ROW = re.compile(r'[\s,;"]*|\s*(#+(\s.*)?|```\w*\s*)')
_SPACED_FIELD = re.compile(r'"((?:[^"]|"")*)"(?![^ \t])|([^ \t]+)')
_UNUSUAL_SPACE = re.compile(r"[^\S \t\n]")
_FILE_NAME = re.compile(r"\w\.[A-Za-z][A-Za-z0-9]{2,3}$")
_NAME_NOISE = re.compile(r"[(\[](s|secs?|seconds)[)\]]|[\s_.:-]")
_GENERIC_NAME = re.compile(r"(file|path|wav|audio|utt|utterance|segment|id)[12ab]?")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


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

    def error(self, row: int, message: str) -> InputError:
        return InputError(f"{self.path}, line {self.lines[row]}: {message}")

    def misfit(self, row: int, expected: str) -> InputError:
        """Return the error for a row with the wrong fields."""
        cells = self.rows[row]
        separator = _SEPARATORS.get(self.separator, f"'{self.separator}'")
        fix = f"Use one separator throughout, and put double quotes round text with {separator}."
        return self.error(
            row,
            f"expected {expected}, but splitting at {separator} gives {len(cells)} "
            f"field{'s' * (len(cells) != 1)}: {str(cells)[:200]}. {fix}{self.title_hint(row)}",
        )

    def title_hint(self, row: int) -> str:
        return "" if row or self.header else " If this line is a title, start it with '# '."


def plain_name(cell: str) -> str:
    """Reduce a header cell to what matters: 'Start_Time (s)' becomes 'starttime'."""
    return _NAME_NOISE.sub("", cell.casefold())


def is_file_name(cell: str) -> bool:
    return _FILE_NAME.search(cell) is not None


@contextmanager
def paused_collector() -> Iterator[None]:
    """Hold off the cycle collector, which otherwise triples the time to build a million rows."""
    was_running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()


@paused_collector()
def read_table(path: Path, layout: Layout) -> Table:
    text = read_text(path)
    lines = text.removesuffix("\n").split("\n")
    separators = list(_SEPARATORS)
    start = 0
    if declared := _SEP_LINE.fullmatch(lines[0]):
        separators, start = [declared[1]], 1
    header: Cells = []
    if found := _find_header(lines, start, separators, layout):
        separator, header_index, header = found
        titles, start = range(start, header_index), header_index + 1
    else:
        separator, titles = _choose_separator(path, lines[start:], separators, layout), range(0)
    rows, numbers = _split_lines(path, text, lines, start, separator, layout)
    table = Table(path, separator, header, _positions(header, layout), rows, numbers)
    if "#" in text:
        _drop_comments(table, lines, layout)
    if header:
        _check_header(table, lines, titles, layout)
        _fit_to_header(table, layout)
    elif rows:
        _drop_titles(table, lines, layout)
    return table


def parse_numbers(table: Table, columns: Mapping[str, Sequence[str]]) -> list[list[float | None]]:
    """Read named columns of cells as numbers, with decimal points or commas. Empty is None."""
    if any("," in "".join(cells) for cells in columns.values()):
        _refuse_thousands(table, columns)
    return [
        [_number(table, row, name, cell) if cell else None for row, cell in enumerate(cells)]
        for name, cells in columns.items()
    ]


def _number(table: Table, row: int, name: str, cell: str) -> float:
    try:
        number = float(cell.replace(",", "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number) or "_" in cell:
        raise table.error(
            row, f"{name} is '{cell}', which is not a plain number. Write it like 1234.5."
        )
    return number


def _refuse_thousands(table: Table, columns: Mapping[str, Sequence[str]]) -> None:
    """Refuse a number like 1,234 unless the rest of the file shows what its mark means."""
    cells = [(row, name, cell) for name in columns for row, cell in enumerate(columns[name])]
    marks = {
        mark for _, _, cell in cells for mark in ".," if mark in cell and not _THOUSANDS.match(cell)
    }
    if not marks:
        marks = {"," if table.separator == ";" else "."}
    for row, name, cell in cells:
        if _THOUSANDS.fullmatch(cell) and marks != {cell[-4]}:
            whole, rest = cell[:-4], cell[-3:]
            raise table.error(
                row,
                f"{name} '{cell}' could be {whole}.{rest} or {whole}{rest}. "
                "Use decimal points throughout, and no mark between thousands.",
            )


# Splitting


def _split_spaced(line: str, layout: Layout) -> Cells:
    if layout.most_fields is None:
        return [bare or quoted.replace('""', '"') for quoted, bare in _SPACED_FIELD.findall(line)]
    cells = re.split(r"[ \t]+", line.strip(" \t"), maxsplit=layout.most_fields - 1)
    return [cell[1:-1] if re.fullmatch(r'"[^"]*"', cell) else cell for cell in cells]


def _split_line(line: str, separator: str, layout: Layout) -> Cells:
    """Split one line on trial, giving no cells if its quotes don't suit this separator."""
    if separator == SPACES:
        return _split_spaced(line, layout)
    try:
        return [cell.strip() for cell in next(_reader([line], separator))]
    except csv.Error:
        return []


def _reader(lines: Sequence[str], separator: str) -> "Reader":
    ended = (line.rstrip(" ") + "\n" for line in lines)
    return csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=True)


def _split_lines(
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
        if line[:1].isalnum() or not _NOT_A_ROW.fullmatch(line)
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


def _split_quoted(
    path: Path, lines: list[str], start: int, separator: str
) -> tuple[list[Cells], list[int]]:
    # A quote in a comment must not open a field.
    body = ["" if _NOT_A_ROW.fullmatch(line) and '"' not in line[:1] else line for line in lines]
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


def _trimmed(cells: Cells) -> Cells:
    end = len(cells)
    while end and not cells[end - 1]:
        end -= 1
    return cells[:end]


def _choose_separator(path: Path, lines: list[str], separators: list[str], layout: Layout) -> str:
    sample = []
    for line in lines:
        if not _NOT_A_ROW.fullmatch(line):
            sample.append(line)
            if len(sample) == _SAMPLE_LINES:
                break
    splits = {s: [_trimmed(_split_line(line, s, layout)) for line in sample] for s in separators}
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


# Headers, titles and comments


def _positions(header: Cells, layout: Layout) -> dict[str, int]:
    names = [plain_name(cell) for cell in header]
    positions = {}
    for column, synonyms in layout.columns.items():
        if present := [synonym for synonym in synonyms if synonym in names]:
            positions[column] = names.index(present[0])
    return positions


def _find_header(
    lines: list[str], start: int, separators: list[str], layout: Layout
) -> tuple[str, int, Cells] | None:
    candidates = []
    for index, line in enumerate(lines[start : start + _MOST_TITLE_LINES], start):
        for rank, separator in enumerate(separators):
            cells = _split_line(line.lstrip("# "), separator, layout)
            positions = _positions(cells, layout)
            unknown = len(_trimmed(cells)) - len(positions)
            if not positions or any(map(is_file_name, cells)):
                continue
            # A comment counts as the header only if it is nothing else, and is above the data.
            if line.lstrip().startswith("#") and (
                unknown or not all(map(_NOT_A_ROW.fullmatch, lines[start:index]))
            ):
                continue
            if layout.is_header(positions, _trimmed(cells)):
                merit = (-len(positions), line.lstrip().startswith("#"), rank, unknown)
                candidates.append((merit, index, separator, cells))
    if not candidates:
        return None
    _, index, separator, cells = min(candidates)
    if lines[index].lstrip().startswith("#"):
        separator = _separator_below_comment(lines[index + 1 :], len(cells), separators, layout)
    return separator, index, cells


def _separator_below_comment(
    lines: list[str], width: int, separators: list[str], layout: Layout
) -> str:
    """A header in a comment is often typed with spaces or commas, whatever the rows use."""
    sample = lines[:_SAMPLE_LINES]
    return max(
        separators,
        key=lambda s: sum(len(_trimmed(_split_line(line, s, layout))) == width for line in sample),
    )


def _resembles_data(line: str, table: Table, first_row: int) -> bool:
    """Whether a line has a file name, or a word that differs from some cell only in its digits."""
    sample = table.rows[first_row : first_row + _SAMPLE_LINES]
    shapes = {re.sub(r"\d", "0", cell.casefold()) for row in sample for cell in row}
    return any(
        is_file_name(word) or re.sub(r"\d", "0", word.casefold()) in shapes
        for word in re.findall(r'[^\s,;"]+', line)
    )


def _check_header(table: Table, lines: list[str], titles: range, layout: Layout) -> None:
    where = f"{table.path}, line {titles.stop + 1}"
    names = [plain_name(cell) for cell in table.header]
    for position in table.positions.values():
        if names.count(names[position]) > 1:
            raise InputError(
                f"{where}: two columns are named '{table.header[position]}'. Rename or remove one."
            )
    for index in titles:
        if _NOT_A_ROW.fullmatch(lines[index]):
            continue
        cells = _trimmed(_split_line(lines[index], table.separator, layout))
        if len(cells) == len(_trimmed(table.header)) and _resembles_data(lines[index], table, 0):
            raise InputError(
                f"{where}: this header is below line {index + 1}, which looks like data. "
                "Move the header to the top or, if that line is a title, start it with '# '."
            )
        logger.info("%s, line %d: read as a title: %.80s", table.path, index + 1, lines[index])


def _fit_to_header(table: Table, layout: Layout) -> None:
    """Drop repeats of the header, as in joined files, and fill or refuse uneven rows."""
    if table.header in table.rows:
        _keep(table, [row != table.header for row in table.rows])
    width = len(table.header)
    widths = Counter(map(len, table.rows))
    if widths.keys() <= {width}:
        return
    usual = widths.most_common(1)[0][0]
    expected = f"the header's {len(_trimmed(table.header))} columns"
    short = []
    for index, row in enumerate(table.rows):
        if len(row) > width and not layout.ragged and (len(row) != usual or any(row[width:])):
            raise table.misfit(index, expected)
        if len(row) < len(_trimmed(table.header)):
            # Between spaces there is no telling which field is the missing one.
            if table.separator == SPACES and not layout.ragged:
                raise table.misfit(index, expected)
            short.append(table.lines[index])
        row.extend([""] * (width - len(row)))
    if short and not layout.ragged:
        logger.warning(
            "%s: %d rows, first line %d, are shorter than the header; their last columns are "
            "taken as empty.",
            *(table.path, len(short), short[0]),
        )


def _drop_titles(table: Table, lines: list[str], layout: Layout) -> None:
    """With no header to mark the start, a title takes two signs, and is reported."""
    if not all(row[-1] for row in table.rows):
        table.rows[:] = map(_trimmed, table.rows)
    sample = table.rows[:_SAMPLE_LINES]
    usual = Counter(map(len, reversed(sample))).most_common(1)[0][0]
    gaps = [i for i in range(1, len(sample)) if _has_blank(lines, *table.lines[i - 1 : i + 1])]
    count = 0
    for index, row in enumerate(sample[: min(_MOST_TITLE_LINES, len(sample) - 1)]):
        line = lines[table.lines[index] - 1]
        gap = next((gap for gap in gaps if index < gap <= _MOST_TITLE_LINES), None)
        rest = gap or index + 1
        signs = [
            gap is not None,
            not layout.grade(row) or (len(row) != usual and not layout.ragged),
            len(re.findall(r"[^\s,;]+", line)) > 1
            and all(any(map(is_file_name, cells)) for cells in sample[rest:]),
            all(_GENERIC_NAME.fullmatch(plain_name(cell)) for cell in row),
        ]
        if sum(signs) < 2 or _resembles_data(line, table, rest):
            break
        logger.warning(
            "%s, line %d: skipped as a title: %.80s", table.path, table.lines[index], line
        )
        count += 1
    del table.rows[:count], table.lines[:count]


def _has_blank(lines: list[str], after: int, before: int) -> bool:
    return any(not line.strip(' \t,;"') for line in lines[after : before - 1])


def _drop_comments(table: Table, lines: list[str], layout: Layout) -> None:
    """Decide on lines like '#a.wav', which may be data: file names can start with that sign."""
    marked = [i for i, number in enumerate(table.lines) if lines[number - 1].lstrip()[:1] == "#"]
    if not marked:
        return
    usual = Counter(len(_trimmed(row)) for row in table.rows).most_common(1)[0][0]
    cells = {cell for row in table.rows for cell in row}
    keep = [True] * len(table.rows)
    for index in marked:
        row = _trimmed(table.rows[index])
        if table.header:
            fits = len(row) >= min(usual, len(table.header))
        else:
            fits = layout.grade(row) > 0 and (len(row) == usual or layout.ragged)
        keep[index] = fits and row[0].lstrip("#") not in cells
    if data := [table.lines[index] for index in marked if keep[index]]:
        logger.warning(
            "%s: %d rows, first line %d, start with '#' and are read as data. "
            "To make a comment, put a space after the '#'.",
            *(table.path, len(data), data[0]),
        )
    _keep(table, keep)


def _keep(table: Table, keep: list[bool]) -> None:
    table.rows[:] = [row for row, kept in zip(table.rows, keep, strict=True) if kept]
    table.lines[:] = [line for line, kept in zip(table.lines, keep, strict=True) if kept]
