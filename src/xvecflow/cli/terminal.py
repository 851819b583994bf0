"""Answers go to stdout, and all else to stderr. Users' text is never taken for markup."""

import json
import logging
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

# Controls, bytes that are not UTF-8, and line breaks; and what turns the direction of a line.
_UNPRINTABLE = ("Cc", "Cs", "Zl", "Zp")
_DIRECTIONS = frozenset("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def printable(text: str) -> str:
    escaped = "".join(
        ascii(each)[1:-1]
        if unicodedata.category(each) in _UNPRINTABLE or each in _DIRECTIONS
        else each
        for each in text
    )
    encoding = sys.stdout.encoding or "utf-8"
    return escaped.encode(encoding, "backslashreplace").decode(encoding)


def say(line: str) -> None:
    print(printable(line))


def note(text: str) -> None:
    print(*map(printable, text.split("\n")), sep="\n", file=sys.stderr)


def complain(error: Exception) -> None:
    if isinstance(error, OSError) and error.filename:
        note(f"Error: {error.filename}: {error.strerror}.")
    else:
        note(f"Error: {error}")


def print_json(value: object) -> None:
    print(json.dumps(value, allow_nan=False))


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]], align: str) -> None:
    """`align` has < or > for each column. Nothing is cut or folded, so a line can be searched."""
    from rich.cells import cell_len

    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = []
        for cell, width, side in zip(line, widths, align, strict=True):
            padding = " " * (width - cell_len(cell))
            cells.append(cell + padding if side == "<" else padding + cell)
        print("  ".join(cells).rstrip())


def percent(probability: float) -> str:
    """Format as a percentage, but never as 0 or 100, which no calibration can justify."""
    if probability < 0.001:
        return "<0.1%"
    return ">99.9%" if probability > 0.999 else f"{probability:.1%}"


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(f"WARNING: {record.getMessage()}")


@contextmanager
def showing_warnings() -> Iterator[None]:
    library, handler = logging.getLogger("xvecflow"), _Warnings(logging.WARNING)
    library.addHandler(handler)
    try:
        yield
    finally:
        library.removeHandler(handler)
