"""The tab-separated tables that the workflow writes. Every cell is read back as text.

A spreadsheet runs a cell that starts with `=` or the like as a formula, so such a cell is written
behind an apostrophe. Its table gains a last column that marks the rows concerned: only there is an
apostrophe taken off again, so a name in any other table may really start with one.
"""

import csv
import gc
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

from xvecflow.formats.atomic import atomic_path
from xvecflow.formats.versioned import damaged

ESCAPED_COLUMN, ESCAPED = "escaped", "yes"
_ZEROS = "\0" * 64

# A name that already has apostrophes before such a sign gets one more, so that it comes back too.
_SIGN = r"'*[=+\-@\t\r]"
# A negative number and a lone dash are no formulas.
_HARMLESS = r"-(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|inf)?"
_STARTS_WITH_SIGN = re.compile(_SIGN)
_FORMULA = re.compile(rf"(?!{_HARMLESS}\Z){_SIGN}", re.ASCII)
# This finds every formula in a written line, and also some text inside a quoted cell.
_SUSPECT_LINE = re.compile(
    rf"""\t(?=["'=+\-@])(?!{_HARMLESS}[\t\r])"?{_SIGN}""",
    re.ASCII,
)


@contextmanager
def gc_paused() -> Iterator[None]:
    """Pause the garbage collector, which would repeatedly scan a million newly read rows."""
    was_running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()


def write_tsv(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with atomic_path(path) as scratch:
        # Few tables need escaping, and their rows may be too many to hold, so it is a second pass.
        if _write_rows(scratch, columns, rows):
            with atomic_path(scratch) as second:
                written = islice(_read_rows(scratch), 1, None)
                _write_rows(second, [*columns, ESCAPED_COLUMN], map(_escaped, written))


def read_tsv(path: Path) -> Iterator[dict[str, str]]:
    rows = _read_rows(path)
    columns = next(rows)
    has_escapes = ESCAPED_COLUMN in columns
    for row in rows:
        cells = dict(zip(columns, row, strict=True))
        if has_escapes and cells.pop(ESCAPED_COLUMN) == ESCAPED:
            cells = {column: unescape(cell) for column, cell in cells.items()}
        yield cells


def unescape(cell: str) -> str:
    """Return the text that a cell of an escaped row stands for."""
    return cell[1:] if cell.startswith("'") and _STARTS_WITH_SIGN.match(cell) else cell


def _escaped(row: list[str]) -> list[str]:
    """Return a row's cells as they are written, and then its cell of `ESCAPED_COLUMN`."""
    if not any(map(_FORMULA.match, row)):
        return [*row, ""]
    return [*("'" + cell if _FORMULA.match(cell) else cell for cell in row), ESCAPED]


def _read_rows(path: Path) -> Iterator[list[str]]:
    """Yield the header, and then each row."""

    def checked(line: str) -> str:
        # Zeros, as a crash leaves them, can join two rows into one with the right number of cells.
        if _ZEROS in line:
            raise damaged(path, "part of it is zeros")
        return line

    with path.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
        reader = csv.reader(map(checked, file), delimiter="\t")
        columns = next(reader, None)
        if columns is None:
            raise damaged(path, "no header")
        yield columns
        for row in reader:
            if len(row) != len(columns):
                raise damaged(path, f"line {reader.line_num} has {len(row)} columns")
            yield row


def _write_rows(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> bool:
    """Write the rows as they are, and return whether any of their cells needs escaping."""
    found = False

    def write_line(line: str) -> None:
        nonlocal found
        if not found and _SUSPECT_LINE.search("\t" + line):
            found = any(map(_FORMULA.match, next(csv.reader([line], delimiter="\t"))))
        file.write(line[:-2] + "\n")

    with path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
        # csv quotes only the line breaks that are in its terminator, so it gets both.
        writer = csv.writer(
            SimpleNamespace(write=write_line), delimiter="\t", lineterminator="\r\n"
        )
        writer.writerow(columns)
        writer.writerows(rows)
    return found
