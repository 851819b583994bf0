"""Titles and comments: lines that are not data, told apart from data that is broken."""

import logging
import re
from collections import Counter

from xvecflow.errors import InputError
from xvecflow.formats.delimited.header import MOST_TITLE_LINES, plain_name
from xvecflow.formats.delimited.splitting import (
    NOT_A_ROW,
    SAMPLE_LINES,
    is_blank,
    split_line,
    trimmed,
)
from xvecflow.formats.delimited.table import Cells, Layout, Table, is_file_name

logger = logging.getLogger(__name__)

_GENERIC_NAME = re.compile(r"(file|path|wav|audio|utt|utterance|segment|id)[12ab]?")
# A spreadsheet's error values start with '#' too.
_MAYBE_COMMENT = re.compile(r"\s*#(?!N/A|DIV/0!|REF!|VALUE!|NAME\?|NUM!|NULL!)")


def check_titles(table: Table, lines: list[str], titles: range, layout: Layout) -> None:
    """Refuse to skip data for standing above the header."""
    where = f"{table.path}, line {titles.stop + 1}"
    for index in titles:
        if NOT_A_ROW.fullmatch(lines[index]):
            continue
        cells = trimmed(split_line(lines[index], table.separator, layout))
        if len(cells) == len(trimmed(table.header)) and _resembles_data(cells, table, 0):
            raise InputError(
                f"{where}: this header is below line {index + 1}, which looks like data. "
                "Move the header to the top or, if that line is a title, start it with '# '."
            )
        logger.info("%s, line %d: read as a title: %.80s", table.path, index + 1, lines[index])


def drop_titles(table: Table, lines: list[str], layout: Layout) -> None:
    """With no header to mark the start, a title takes two signs, and is reported."""
    if not all(row[-1] for row in table.rows):
        table.rows[:] = map(trimmed, table.rows)
    sample = table.rows[:SAMPLE_LINES]
    usual = Counter(map(len, reversed(sample))).most_common(1)[0][0]
    gaps = [i for i in range(1, len(sample)) if _has_blank(lines, *table.lines[i - 1 : i + 1])]
    count = 0
    for index, row in enumerate(sample[: min(MOST_TITLE_LINES, len(sample) - 1)]):
        line = lines[table.lines[index] - 1]
        words = re.findall(r'[^\s,;"]+', line)
        gap = next((gap for gap in gaps if index < gap <= MOST_TITLE_LINES), None)
        rest = gap or index + 1
        signs = [
            gap is not None,
            not layout.grade(row) or (len(row) != usual and not layout.ragged),
            len(words) > 1 and all(any(map(is_file_name, cells)) for cells in sample[rest:]),
            all(_GENERIC_NAME.fullmatch(plain_name(cell)) for cell in row),
        ]
        if sum(signs) < 2 or _resembles_data(words, table, rest):
            break
        logger.warning(
            "%s, line %d: skipped as a title: %.80s", table.path, table.lines[index], line
        )
        count += 1
    del table.rows[:count], table.lines[:count]


def drop_comments(table: Table, lines: list[str], layout: Layout) -> None:
    """Decide on lines like '#a.wav', which may be data: file names can start with that sign."""
    marked = [i for i, number in enumerate(table.lines) if _MAYBE_COMMENT.match(lines[number - 1])]
    if not marked:
        return
    usual = Counter(map(len, table.rows)).most_common(1)[0][0]
    names = {cell for row in table.rows for cell in row[: 1 if table.header else None]}
    fitting = [i for i in marked if _fits(table, table.rows[i], usual, layout)]
    # A name that occurs elsewhere without the sign has been commented out.
    data = [i for i in fitting if table.rows[i][0].lstrip("#") not in names]
    comments = set(marked).difference(data)
    for rows, verdict in (
        (data, "data. To make a comment, put a space after the '#'"),
        (sorted(comments.intersection(fitting)), "comments. To keep a row, quote its first field"),
    ):
        if rows:
            logger.warning(
                "%s: %d rows, first line %d, start with '#' and are read as %s.",
                *(table.path, len(rows), table.lines[rows[0]], verdict),
            )
    table.keep([index not in comments for index in range(len(table.rows))])


def _fits(table: Table, row: Cells, usual_width: int, layout: Layout) -> bool:
    if table.header:
        return len(row) >= min(usual_width, len(table.header))
    return layout.grade(trimmed(row)) > 0 and (len(row) == usual_width or layout.ragged)


def _resembles_data(words: Cells, table: Table, first_row: int) -> bool:
    """Whether any word is a file name, or differs from some cell only in its digits."""
    sample = table.rows[first_row : first_row + SAMPLE_LINES]
    shapes = {re.sub(r"\d", "0", cell.casefold()) for row in sample for cell in row}
    return any(
        is_file_name(word) or re.sub(r"\d", "0", word.casefold()) in shapes for word in words
    )


def _has_blank(lines: list[str], after: int, before: int) -> bool:
    return any(map(is_blank, lines[after : before - 1]))
