"""Score files, and the durations that are stored beside them.

A score file has a line `enroll test score` for each trial, or `enroll test side score`.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic_core import to_json

from xvecflow.errors import InputError
from xvecflow.formats.arrays import read_arrays, write_arrays
from xvecflow.formats.atomic import atomic_path
from xvecflow.formats.keys import encode_key
from xvecflow.formats.table import Column
from xvecflow.formats.versioned import Format, damaged

# The score of a trial whose audio was skipped. It fits the float32 that Kaldi reads it into.
UNSCORED = -1e30
# Fields in a line: two ids, up to two sides, and the score.
_WIDTHS = (3, 4, 5)
_LINES_PER_WRITE = 1 << 14
_BYTES_PER_READ = 1 << 16
DURATIONS_FORMAT = Format("durations", 1)


@dataclass(frozen=True, eq=False)
class SidedIds(Column):
    """Ids with a side (channel) each. Sides are written after both ids, as in NIST's files."""

    sides: list[str]
    """The side of each of `names`, or an empty string where the list gives none."""


def write_scores(path: Path, enroll: Sequence[str], test: Sequence[str], scores: ArrayLike) -> None:
    """Write the trials in order, with enough digits to read each float64 back exactly."""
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
    # Not DataFrame.to_csv, which takes several times as long as the scoring itself.
    keys = [np.array(list(map(_key_and_space, each.names)), dtype=object) for each in columns]
    width = len(columns) + 2
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        for start in range(0, len(values), _LINES_PER_WRITE):
            rows = slice(start, start + _LINES_PER_WRITE)
            words = [b"\n"] * (width * len(values[rows]))
            for position, column in enumerate(columns):
                words[position::width] = keys[position][column.codes[rows]].tolist()
            words[width - 2 :: width] = _format_floats(values[rows])
            file.write(b"".join(words))


def _format_floats(values: NDArray[np.float64]) -> list[bytes]:
    """Return each value's `repr`. pydantic's encoder is faster, and differs only in exponents."""
    words = to_json(values.tolist())[1:-1].split(b",")
    for row in np.flatnonzero((abs(values) < 1e-4) | (abs(values) >= 1e15)).tolist():
        words[row] = repr(float(values[row])).encode()
    return words


def _key_and_space(name: str) -> bytes:
    return encode_key(name).encode("utf-8", "surrogateescape") + b" "


def read_scores(path: Path) -> NDArray[np.float64]:
    try:
        with path.open("rb") as file:
            if (scores := _parse_in_blocks(file)) is not None:
                return scores
            file.seek(0)
            return np.fromiter(_parse(path, file), np.float64)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}. Check the path.") from error


def _parse_in_blocks(file: BinaryIO) -> NDArray[np.float64] | None:
    """Read a sound file quickly. Return None for any other, whose fault `_parse` then finds."""
    parts, width = [np.zeros(0)], 0
    while block := file.read(_BYTES_PER_READ) + file.readline():
        width = width or len(block.partition(b"\n")[0].split())
        # Each line's end becomes a word, which shows that all lines have as many.
        lines, words = block.count(b"\n"), block.replace(b"\n", b" \0 ").split()
        ends = words[width :: width + 1]
        if width not in _WIDTHS or len(words) != lines * (width + 1) or set(ends) != {b"\0"}:
            return None
        try:
            parts.append(np.fromiter(map(float, words[width - 1 :: width + 1]), np.float64, lines))
        except ValueError:
            return None
    scores = np.concatenate(parts)
    return scores if np.isfinite(scores).all() else None


def _parse(path: Path, lines: Iterable[bytes]) -> Iterator[float]:
    width = 0
    for number, line in enumerate(lines, start=1):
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


def write_durations(
    path: Path, enroll: ArrayLike, test: ArrayLike, quality: ArrayLike | None = None
) -> None:
    arrays = {"seconds": np.array([enroll, test], dtype=np.float32)}
    if quality is not None:
        arrays["quality"] = np.asarray(quality, dtype=np.float32)
    write_arrays(path, DURATIONS_FORMAT, arrays)


def read_trial_quality(path: Path) -> NDArray[np.float64] | None:
    """Return a row of measures for each trial's test side, if the file of durations has them."""
    arrays, _ = read_arrays(path, DURATIONS_FORMAT)
    return arrays["quality"].astype(np.float64) if "quality" in arrays else None


def read_durations(path: Path) -> NDArray[np.float64]:
    """Return each trial's seconds of audio: one row for enrollment, and one for test."""
    return read_arrays(path, DURATIONS_FORMAT)[0]["seconds"].astype(np.float64)
