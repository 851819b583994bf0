"""Score files: a line `enroll test score` for each trial."""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from xvecflow.errors import InputError
from xvecflow.formats.atomic import atomic_path
from xvecflow.formats.keys import encode_key
from xvecflow.formats.versioned import damaged

# The score of a trial whose audio was skipped. It fits the float32 that Kaldi reads it into.
UNSCORED = -1e30

_LINES_PER_WRITE = 65536


def write_scores(path: Path, enroll: Sequence[str], test: Sequence[str], scores: ArrayLike) -> None:
    """Write the trials in order, with the digits that give back each float64 exactly."""
    values = np.asarray(scores, dtype=np.float64)
    if not len(enroll) == len(test) == len(values):
        raise ValueError("Every trial needs an enroll id, a test id and a score.")
    if not np.isfinite(values).all():
        raise ValueError("Scores must be finite.")
    key = functools.cache(encode_key)
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        for start in range(0, len(values), _LINES_PER_WRITE):
            block = slice(start, start + _LINES_PER_WRITE)
            columns = (
                map(key, enroll[block]),
                map(key, test[block]),
                map(repr, values[block].tolist()),
            )
            lines = "\n".join(map(" ".join, zip(*columns, strict=True))) + "\n"
            file.write(lines.encode("utf-8", "surrogateescape"))


def read_scores(path: Path) -> NDArray[np.float64]:
    try:
        with path.open("rb") as file:
            return np.fromiter(_parse(path, file), dtype=np.float64)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}. Check the path.") from error


def _parse(path: Path, lines: Iterable[bytes]) -> Iterator[float]:
    for number, line in enumerate(lines, start=1):
        try:
            _, _, digits = line.split()
            score = float(digits)
        except ValueError:
            score = math.nan
        # A number that was cut short is still a number; only the missing line end shows it.
        if not (math.isfinite(score) and line.endswith(b"\n")):
            raise damaged(path, f"line {number} is not a whole 'enroll test score' line")
        yield score
