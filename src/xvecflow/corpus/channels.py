"""Parsing channels (the sides of a call) in lists, and in utterance ids such as `call@ch2`."""

import logging
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from xvecflow.errors import InputError
from xvecflow.formats.table import Column, Table

logger = logging.getLogger(__name__)

CHANNEL_HINT = "channels count from 1, or are A and B."

_LETTERS = {"a": 0, "b": 1, "l": 0, "r": 1, "left": 0, "right": 1}
_NUMBER = re.compile(r"0*([1-9]\d{0,3})([.,]0*)?([eE]\+0+)?")
_SIDE_ID = re.compile(r"(.+)@ch([1-9]\d{0,3})", re.DOTALL)


def parse_channel(cell: str) -> int | None:
    """Return the channel that a cell names, counted from 0, or None if it names none."""
    number = _NUMBER.fullmatch(cell)
    return int(number[1]) - 1 if number else _LETTERS.get(cell.lower())


def side_id(name: str, channel: int) -> str:
    return f"{name}@ch{channel + 1}"


def split_side_id(name: str) -> tuple[str, int | None]:
    """Undo `side_id`. Any other id is returned unchanged, with None."""
    found = _SIDE_ID.fullmatch(name) if "@ch" in name else None
    return (found[1], int(found[2]) - 1) if found else (name, None)


def channel_column(
    cells: Sequence[str], path: Path, heading: str, error: Callable[[int, str], InputError]
) -> Column | None:
    """Check a list's column of sides. Return None if it names no channel at all."""
    column = Column.of(cells)
    if "0" in column.names and set(column.names) <= {"0", "1", ""}:
        logger.warning("%s: the column '%s' has a 0, so 0 is side a and 1 side b.", path, heading)
        return Column([{"0": "a", "1": "b"}.get(cell, cell) for cell in column.names], column.codes)
    filled = [cell for cell in column.names if cell]
    unknown = [cell for cell in filled if parse_channel(cell) is None]
    if len(unknown) == len(filled):
        # NIST's keys also use this heading for the type of channel, such as 'phone'.
        if unknown:
            logger.warning(
                "%s: the column '%s' is not used, since it has values like '%s', and %s",
                *(path, heading, unknown[0], CHANNEL_HINT),
            )
        return None
    if unknown:
        row = column[:].index(unknown[0])
        raise error(row, f"{heading} is '{unknown[0]}'. In a list, {CHANNEL_HINT}")
    return column


def pair_up(ids: Column, sides: Column) -> tuple[Column, list[str]]:
    """Number each distinct pair of id and side. Return the ids, and the side of each pair."""
    import pandas as pd

    codes, pairs = pd.factorize(ids.codes * len(sides.names) + sides.codes)
    id_codes, side_codes = divmod(pairs, len(sides.names))
    return Column(Column(ids.names, id_codes)[:], codes), Column(sides.names, side_codes)[:]


def channels_by_line(table: Table) -> dict[int, int | None]:
    """Read the column 'side' of an enrollment table. Empty if it names no channel."""
    heading = table.header[table.positions["side"]] if "side" in table.positions else ""
    sides = channel_column(table.column("side"), table.path, heading, table.error)
    return dict(zip(table.lines, map(parse_channel, sides), strict=True)) if sides else {}
