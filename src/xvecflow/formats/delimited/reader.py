"""Users' lists, split into rows however they were typed or exported.

A `Layout` says what one kind of list holds. The separator is the one under which a header names
the most columns or, with no header, the one under which the first lines fit the layout best.
"""

import gc
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from xvecflow.formats.delimited.header import (
    check_names,
    find_header,
    fit_to_header,
    name_positions,
)
from xvecflow.formats.delimited.remarks import check_titles, drop_comments, drop_titles
from xvecflow.formats.delimited.splitting import choose_separator, split_lines
from xvecflow.formats.delimited.table import SEPARATORS, Cells, Layout, Table
from xvecflow.formats.text import read_text

_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t ]*', re.IGNORECASE)


@contextmanager
def paused_collector() -> Iterator[None]:
    """Hold off the cycle collector, which otherwise rescans a million new rows again and again."""
    was_running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()


def read_table(path: Path, layout: Layout) -> Table:
    return parse_table(path, read_text(path), layout)


@paused_collector()
def parse_table(path: Path, text: str, layout: Layout) -> Table:
    lines = text.removesuffix("\n").split("\n")
    separators = list(SEPARATORS)
    start = 0
    if declared := _SEP_LINE.fullmatch(lines[0]):
        separators, start = [declared[1]], 1
    header: Cells = []
    if found := find_header(lines, start, separators, layout):
        separator, header_index, header = found
        titles, start = range(start, header_index), header_index + 1
    else:
        separator, titles = choose_separator(path, lines[start:], separators, layout), range(0)
    rows, numbers = split_lines(path, text, lines, start, separator, layout)
    table = Table(path, separator, header, name_positions(header, layout), rows, numbers)
    if "#" in text:
        drop_comments(table, lines, layout)
    if header:
        check_names(table, start)
        check_titles(table, lines, titles, layout)
        fit_to_header(table, layout)
    elif rows:
        drop_titles(table, lines, layout)
    return table
