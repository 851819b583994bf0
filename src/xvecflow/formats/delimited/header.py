"""Finding a list's header, and holding the rows to it."""

import logging
import re
from collections import Counter

from xvecflow.errors import InputError
from xvecflow.formats.delimited.splitting import NOT_A_ROW, first_rows, split_line, trimmed
from xvecflow.formats.delimited.table import SPACES, Cells, Layout, Table, is_file_name

logger = logging.getLogger(__name__)

MOST_TITLE_LINES = 30
_NAME_NOISE = re.compile(r"[(\[](s|secs?|seconds)[)\]]|[\s_.:-]")


def plain_name(cell: str) -> str:
    """Reduce a header cell to what matters: 'Start_Time (s)' becomes 'starttime'."""
    return _NAME_NOISE.sub("", cell.casefold())


def name_positions(header: Cells, layout: Layout) -> dict[str, int]:
    names = [plain_name(cell) for cell in header]
    positions = {}
    for column, synonyms in layout.columns.items():
        if present := [synonym for synonym in synonyms if synonym in names]:
            positions[column] = names.index(present[0])
    return positions


def find_header(
    lines: list[str], start: int, separators: list[str], layout: Layout
) -> tuple[str, int, Cells] | None:
    """Return the rows' separator, and the header's line index and cells."""
    candidates = []
    for index, line in enumerate(lines[start : start + MOST_TITLE_LINES], start):
        commented = line.lstrip().startswith("#")
        if commented and not all(map(NOT_A_ROW.fullmatch, lines[start:index])):
            continue
        for rank, separator in enumerate(separators):
            cells = split_line(line.lstrip("# "), separator, layout)
            positions = name_positions(cells, layout)
            unknown = len(trimmed(cells)) - len(positions)
            if not positions or any(map(is_file_name, cells)) or (commented and unknown):
                continue
            if layout.is_header(positions, trimmed(cells)):
                merit = (-len(positions), commented, rank, unknown)
                candidates.append((merit, index, separator, cells))
    for (_, commented, *_), index, separator, cells in sorted(candidates):
        below = first_rows(lines[index + 1 :])
        fitting = [
            other
            for other in separators
            if all(len(split_line(line, other, layout)) == len(cells) for line in below)
        ]
        if not commented:
            # Tabs in a header may only line up a list that is typed with spaces.
            spaced = separator == "\t" and separator not in fitting and SPACES in fitting
            if spaced and not all("\t" in line for line in below):
                separator = SPACES
            return separator, index, cells
        # A comment is the header only if it matches the rows, whichever separator they use.
        if fitting:
            return fitting[0], index, cells
    return None


def fit_to_header(table: Table, layout: Layout) -> None:
    """Drop repeats of the header, as in joined files, and fill or refuse uneven rows."""
    if table.header in table.rows:
        table.keep([row != table.header for row in table.rows])
    width = len(table.header)
    widths = Counter(map(len, table.rows))
    if widths.keys() <= {width}:
        return
    usual = widths.most_common(1)[0][0]
    expected = f"the header's {len(trimmed(table.header))} columns"
    short = []
    for index, row in enumerate(table.rows):
        if len(row) > width and not layout.ragged and (len(row) != usual or any(row[width:])):
            raise table.misfit(index, expected)
        if len(row) < len(trimmed(table.header)):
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


def check_names(table: Table, line: int) -> None:
    where = f"{table.path}, line {line}"
    names = [plain_name(cell) for cell in table.header]
    for position in table.positions.values():
        if names.count(names[position]) > 1:
            raise InputError(
                f"{where}: two columns are named '{table.header[position]}'. Rename or remove one."
            )
