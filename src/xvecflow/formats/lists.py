"""The reader for every list that users write: datasets, trials, enrollments and speakers.

`dialect` finds the separator and the header, and pandas splits the text into cells. Titles and
comments are then dropped, with care that a malformed row is never mistaken for one.
"""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from io import BytesIO
from itertools import islice
from pathlib import Path

import numpy as np

from xvecflow.errors import InputError
from xvecflow.formats.dialect import (
    MAX_TITLE_LINES,
    NOT_A_ROW,
    SAMPLE_ROWS,
    SPACES,
    Cells,
    Dialect,
    Layout,
    detect_dialect,
    is_blank,
    is_file_name,
    iter_lines,
    normalize_name,
    trimmed,
)
from xvecflow.formats.table import EMPTY, Column, Table
from xvecflow.formats.text import read_text
from xvecflow.formats.tsv import ESCAPED, ESCAPED_COLUMN, unescape

logger = logging.getLogger(__name__)

# pandas cannot hold a file name's bytes that are not UTF-8, so private characters stand in.
_RAW_BYTE = re.compile("[\udc80-\udcff]")
_HIDE_RAW_BYTES = {0xDC00 + byte: 0x10FE00 + byte for byte in range(0x80, 0x100)}
_SHOW_RAW_BYTES = {hidden: raw for raw, hidden in _HIDE_RAW_BYTES.items()}
_BLOCK_CHARACTERS = 1 << 25
# A line that starts with a quote may close a cell of several lines, so it is kept.
_SKIPPED_LINE = re.compile(rf'\n(?![\w"])(?:{NOT_A_ROW.pattern})(?=\n)')
# A spreadsheet's error values start with '#' too.
_MAYBE_COMMENT = re.compile(r"^[^\S\n]*#(?!N/A|DIV/0!|REF!|VALUE!|NAME\?|NUM!|NULL!)", re.MULTILINE)
_QUOTED_CELL = re.compile(r' *"[^"]*(?:""[^"]*)*"')
_GENERIC_NAME = re.compile(r"(file|path|wav|audio|utt|utterance|segment|id)[12ab]?")


def read_table(path: Path, layout: Layout) -> Table:
    """Read a list as text cells. Ids such as `0120` and `NA` stay as they are written."""
    text = read_text(path)
    dialect = detect_dialect(path, text, layout)
    table = _split(path, text, dialect, layout)
    table.drop(np.flatnonzero(table.trimmed_widths() == 0))
    if "#" in text:
        _drop_comments(table, text, layout)
    if table.header:
        _check_header(table, dialect, layout)
        _fit_to_header(table, layout)
        if ESCAPED_COLUMN in (headings := [each.lower() for each in table.header]):
            _unescape(table, headings.index(ESCAPED_COLUMN))
    elif len(table):
        table.widths = table.trimmed_widths()
        _drop_titles(table, text, layout)
    return table


def _split(path: Path, text: str, dialect: Dialect, layout: Layout) -> Table:
    import pandas as pd

    separator, numbers = dialect.separator, {"": EMPTY}
    line_end = f"{separator}\n{separator}"
    parts, offset, line = [], 0, len(dialect.preamble)
    if has_raw_bytes := not text.isascii() and _RAW_BYTE.search(text):
        text = text.translate(_HIDE_RAW_BYTES)
    for block in _blocks(text, dialect, layout):
        if separator == "\t" and '"' in block:
            block = _with_stray_quotes_as_text(block, dialect.header, layout)
        if separator != SPACES and '"' in block:
            _check_quotes(path, block, separator, line)
        # Read as a grid, short rows would be padded and line numbers lost. So pandas reads one
        # long column instead, with a cell for each field and a cell "\n" for each line end.
        cells = pd.read_csv(
            BytesIO(block.replace("\n", line_end).encode()),
            lineterminator=separator,
            sep="\0",
            names=["cell"],
            dtype="category",
            na_filter=False,
            skipinitialspace=True,
            skip_blank_lines=separator == SPACES,
            low_memory=False,
        )["cell"].cat
        names, codes = cells.categories.to_numpy().tolist(), cells.codes.to_numpy()
        ends = np.flatnonzero(codes == names.index("\n"))
        lines = line + 1 + np.arange(len(ends))
        if '"' in block:  # a quoted cell may span lines
            lines = line + np.array([name.count("\n") for name in names])[codes].cumsum()[ends]
        if separator != SPACES:
            names = [name.replace(line_end, "\n").strip() for name in names]
        shared = np.array([numbers.setdefault(name, len(numbers)) for name in names], np.int32)
        parts.append((shared.take(codes), offset + ends[:-1] + 1, np.diff(ends) - 1, lines[:-1]))
        offset, line = offset + len(codes), lines[-1] - 1
    codes, *rows = map(np.concatenate, zip(*parts, strict=True))
    positions = layout.positions(dialect.header)
    names = [name.translate(_SHOW_RAW_BYTES) for name in numbers] if has_raw_bytes else [*numbers]
    return Table(path, separator, dialect.header, positions, Column(names, codes), *rows)


def _blocks(text: str, dialect: Dialect, layout: Layout) -> Iterator[str]:
    """Yield the rows' text in blocks that start and end with a newline, with comments blanked."""
    start = min(len(text), sum(len(line) + 1 for line in dialect.preamble))
    # A quoted cell may span lines, and must not be cut.
    size = len(text) if dialect.separator != SPACES and '"' in text else _BLOCK_CHARACTERS
    while start <= len(text):
        if (end := text.find("\n", start + size)) < 0:
            end = len(text)
        block, start = _SKIPPED_LINE.sub("\n", f"\n{text[start:end]}\n"), end + 1
        if dialect.separator != SPACES:
            yield block
        elif layout.max_fields or '"' in block:
            # The commands in wav.scp hold spaces and quotes of their own, which pandas would split.
            yield "\n".join(_quote_fields(line, layout) for line in block.split("\n"))
        else:
            yield block.replace("\t", " ")


def _quote_fields(line: str, layout: Layout) -> str:
    cells = [] if NOT_A_ROW.fullmatch(line) else layout.split(line, SPACES)
    return " ".join(['"' + cell.replace('"', '""') + '"' for cell in cells])


def _with_stray_quotes_as_text(block: str, header: Cells, layout: Layout) -> str:
    """Quote the stray quotes in unused columns, such as Common Voice's sentences.

    Many programs write tab-separated text with no quoting at all. That is assumed only if each
    line is a whole row, so that no quoted cell can span lines or hold a tab.
    """
    used, lines = set(layout.positions(header).values()), block.split("\n")
    if not used:
        return block
    for number, line in enumerate(lines):
        if not line or ('"' not in line and line.count("\t") == len(header) - 1):
            continue
        cells = line.split("\t")
        # An editor may have trimmed the tabs at the end.
        is_trimmed = len(cells) < len(header) and any(
            is_file_name(cells[position]) for position in used if position < len(cells)
        )
        if len(cells) != len(header) and not is_trimmed:
            return block
        for position, cell in enumerate(cells):
            if position not in used and '"' in cell and not _QUOTED_CELL.fullmatch(cell):
                cells[position] = '"' + cell.replace('"', '""') + '"'
        lines[number] = "\t".join(cells)
    return "\n".join(lines)


def _check_quotes(path: Path, block: str, separator: str, lines_above: int) -> None:
    """pandas would let an unclosed quote swallow the rows up to the next quote."""
    escaped = re.escape(separator)
    for field in re.finditer(
        rf'(?<=[{escaped}\n]) *"[^"]*(?:""[^"]*)*("(?={escaped}| *\n))?', block
    ):
        if not field[1]:
            line = lines_above + block.count("\n", 0, field.start())
            raise InputError(
                f"{path}, line {line}: a double quote is not closed, or text follows the closing "
                "one. Put quotes round the whole field, and double any quote inside it."
            )


def _check_header(table: Table, dialect: Dialect, layout: Layout) -> None:
    """Refuse a header that names a column twice, or that stands below a row of data."""
    where = f"{table.path}, line {len(dialect.preamble)}"
    names = [normalize_name(cell) for cell in table.header]
    for position in table.positions.values():
        if names.count(names[position]) > 1:
            raise InputError(
                f"{where}: two columns are named '{table.header[position]}'. Rename or remove one."
            )
    for index in dialect.titles:
        if NOT_A_ROW.fullmatch(title := dialect.preamble[index]):
            continue
        cells = trimmed(layout.split(title, table.separator))
        if len(cells) == len(trimmed(table.header)) and _resembles_data(cells, table, 0):
            raise InputError(
                f"{where}: this header is below line {index + 1}, which looks like data. "
                "Move the header to the top or, if that line is a title, start it with '# '."
            )
        logger.info("%s, line %d: read as a title: %.80s", table.path, index + 1, title)


def _fit_to_header(table: Table, layout: Layout) -> None:
    """Drop repeats of the header, as in concatenated files, and check the rows' lengths."""
    header, first = table.header, table.column_at(0)
    if header[0] in first.names:
        same_start = (first.codes == first.names.index(header[0])) & (table.widths == len(header))
        table.drop([i for i in np.flatnonzero(same_start).tolist() if table.row(i) == header])
    if layout.ragged or (table.widths == len(header)).all():
        return
    widths, named = table.widths, len(trimmed(header))
    # Extra cells are harmless only if they are empty and most rows have as many.
    long = (widths > len(header)) & (widths != _usual_width(table))
    long |= table.trimmed_widths() > len(header)
    short = widths < named
    # With spaces as the separator, it is unknown which field of a short row is missing.
    if (wrong := long | short if table.separator == SPACES else long).any():
        raise table.wrong_fields(int(wrong.argmax()), f"the header's {named} columns")
    if short.any():
        logger.warning(
            "%s: %d rows, first line %d, are shorter than the header; their last columns are "
            "taken as empty.",
            *(table.path, short.sum(), table.lines[int(short.argmax())]),
        )


def _unescape(table: Table, column: int) -> None:
    """In one of our own tables, take off the apostrophes that keep names from being formulas."""
    marks, names = table.column_at(column), table.cells.names
    numbers = {name: number for number, name in enumerate(names)}
    plain = np.array([numbers.setdefault(unescape(name), len(numbers)) for name in names])
    codes = table.cells.codes.copy()
    for row, mark in enumerate(marks):
        if mark.lower() == ESCAPED:
            cells = slice(table.starts[row], table.starts[row] + table.widths[row])
            codes[cells] = plain[codes[cells]]
    table.cells = Column(list(numbers), codes)


def _drop_titles(table: Table, text: str, layout: Layout) -> None:
    """In a list with no header, drop the first lines if each shows two signs of being a title."""
    sample = list(map(table.row, range(min(len(table), SAMPLE_ROWS))))
    numbers = table.lines[: MAX_TITLE_LINES + 1]
    lines = list(islice(iter_lines(text), numbers[-1]))
    usual = Counter(map(len, reversed(sample))).most_common(1)[0][0]
    after_blank = [
        i
        for i in range(1, len(numbers))
        if any(map(is_blank, lines[numbers[i - 1] : numbers[i] - 1]))
    ]
    titles = []
    for index, row in enumerate(sample[: len(numbers) - 1]):
        line = lines[numbers[index] - 1]
        words = re.findall(r'[^\s,;"]+', line)
        gap = next((i for i in after_blank if i > index), None)
        rest = gap or index + 1
        signs = [
            gap is not None,
            not layout.score_row(row) or (len(row) != usual and not layout.ragged),
            len(words) > 1 and all(any(map(is_file_name, cells)) for cells in sample[rest:]),
            all(_GENERIC_NAME.fullmatch(normalize_name(cell)) for cell in row),
        ]
        if sum(signs) < 2 or _resembles_data(words, table, rest):
            break
        logger.warning("%s, line %d: skipped as a title: %.80s", table.path, numbers[index], line)
        titles.append(index)
    table.drop(titles)


def _drop_comments(table: Table, text: str, layout: Layout) -> None:
    """Decide on lines like '#a.wav', which may be comments or file names that start with '#'."""
    marked_lines, line, position = [], 1, 0
    for found in _MAYBE_COMMENT.finditer(text):
        line, position = line + text.count("\n", position, found.start()), found.start()
        marked_lines.append(line)
    marked = np.flatnonzero(np.isin(table.line_numbers, marked_lines)).tolist()
    if not marked:
        return
    usual, widths = _usual_width(table), table.widths
    if table.header:
        names = set(table.column_at(0).names)
        fitting = [i for i in marked if widths[i] >= min(usual, len(table.header))]
    else:
        names = set(table.cells.names)
        fitting = [i for i in marked if layout.ragged or widths[i] == usual]
        fitting = [i for i in fitting if layout.score_row(trimmed(table.row(i)))]
    # If the name also occurs without the '#', the row has been commented out.
    data = [i for i in fitting if table.row(i)[0].lstrip("#") not in names]
    for rows, verdict in (
        (data, "data. To make a comment, put a space after the '#'"),
        (sorted({*fitting} - {*data}), "comments. To keep a row, quote its first field"),
    ):
        if rows:
            logger.warning(
                "%s: %d rows, first line %d, start with '#' and are read as %s.",
                *(table.path, len(rows), table.lines[rows[0]], verdict),
            )
    table.drop(sorted({*marked} - {*data}))


def _usual_width(table: Table) -> int:
    return Counter(table.widths.data).most_common(1)[0][0]


def _resembles_data(words: Cells, table: Table, first_row: int) -> bool:
    """Whether any word is a file name, or differs from a cell below it only in its digits."""
    rows = range(first_row, min(len(table), first_row + SAMPLE_ROWS))
    cells = (cell for i in rows for cell in table.row(i)[: table.widths[i]])
    shapes = {re.sub(r"\d", "0", cell.casefold()) for cell in cells}
    return any(
        is_file_name(word) or re.sub(r"\d", "0", word.casefold()) in shapes for word in words
    )
