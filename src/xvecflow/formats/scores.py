"""Score files: a line `enroll test score` for each trial, or `enroll test side score`."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from xvecflow.errors import InputError
from xvecflow.formats.atomic import atomic_path
from xvecflow.formats.column import CELLS_PER_BLOCK, Column, joined
from xvecflow.formats.decimals import shortest_decimals
from xvecflow.formats.fields import as_bytes, cut_fields, find_fields, line_blocks
from xvecflow.formats.keys import encode_key
from xvecflow.formats.versioned import damaged

# The score of a trial whose audio was skipped. It fits the float32 that Kaldi reads it into.
UNSCORED = -1e30
# Two ids and a score, and a side for neither id, one or both.
_WIDTHS = (3, 4, 5)


@dataclass(frozen=True, eq=False)
class SidedIds(Column):
    """Ids whose sides are written too, after both ids as in NIST's files."""

    sides: list[str]
    """One for each of `names`. It is empty where the list names none."""


def write_scores(path: Path, enroll: Sequence[str], test: Sequence[str], scores: ArrayLike) -> None:
    """Write the trials in order, with the digits that give back each float64 exactly."""
    values = np.asarray(scores, dtype=np.float64)
    if not len(enroll) == len(test) == len(values):
        raise ValueError("Every trial needs an enroll id, a test id and a score.")
    if not np.isfinite(values).all():
        raise ValueError("Scores must be finite.")
    columns = [Column.of(enroll), Column.of(test)]
    columns += [
        Column([side or "-" for side in each.sides], each.codes)
        for each in columns
        if isinstance(each, SidedIds)
    ]
    words = (each.spelled(_key_and_space) for each in columns)
    starts = range(0, len(values), CELLS_PER_BLOCK)
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        for start, *keys in zip(starts, *words, strict=True):
            digits = shortest_decimals(values[start : start + CELLS_PER_BLOCK])
            file.write(joined(*keys, digits, np.full(len(digits), b"\n")))


def _key_and_space(name: str) -> bytes:
    return encode_key(name).encode("utf-8", "surrogateescape") + b" "


def read_scores(path: Path) -> NDArray[np.float64]:
    parts, lines = [np.zeros(0)], 0
    try:
        with path.open("rb") as file:
            for block in line_blocks(file):
                parts.append(_parse_block(path, block, lines + 1))
                lines += len(parts[-1])
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}. Check the path.") from error
    return np.concatenate(parts)


def _parse_block(path: Path, block: bytes, first_line: int) -> NDArray[np.float64]:
    width = block.count(b" ", 0, block.find(b"\n")) + 1
    if width in _WIDTHS and (fields := find_fields(block, b" ", width)):
        digits = as_bytes(cut_fields(block, fields[0][:, -1], fields[1][:, -1]))
        with suppress(ValueError):
            scores = np.fromiter(map(float, digits), np.float64, len(digits))
            if np.isfinite(scores).all():
                return scores
    return np.fromiter(_parse(path, BytesIO(block), first_line), np.float64)


def _parse(path: Path, lines: Iterable[bytes], first_line: int) -> Iterator[float]:
    width = 0
    for number, line in enumerate(lines, start=first_line):
        words = line.split()
        width = width or len(words)
        try:
            score = float(words[-1]) if len(words) == width and width in _WIDTHS else math.nan
        except ValueError:
            score = math.nan
        # A number that was cut short is still a number; only the missing line end shows it.
        if not (math.isfinite(score) and line.endswith(b"\n")):
            raise damaged(path, f"line {number} is not a whole 'enroll test score' line")
        yield score
