"""Assisted enrollment's table: `model recording start end`, a stretch in which the model speaks."""

import math
import re
from pathlib import Path

from xvecflow.corpus import columns
from xvecflow.corpus.channels import channels_by_line
from xvecflow.corpus.names import composed
from xvecflow.corpus.times import read_spans
from xvecflow.corpus.trials.enrollments import Enrollments
from xvecflow.errors import InputError
from xvecflow.formats.dialect import Cells, Layout
from xvecflow.formats.lists import read_table

_COLUMNS: dict[str, tuple[str, ...]] = {
    "model": (*columns.MODEL, *columns.SPEAKER),
    "recording": ("recording", "recordingid", *columns.UTTERANCE[:-2], *columns.PATH),
    "start": columns.START,
    "end": columns.END,
}
_NUMBER = re.compile(r"-?[\d.,]+")


def _score_row(row: Cells) -> int:
    return 0 if len(row) != len(_COLUMNS) else 1 + all(map(_NUMBER.fullmatch, row[2:]))


_LAYOUT = Layout(
    _COLUMNS | {"side": columns.SIDE},
    is_header=lambda named, _: len(named.keys() & _COLUMNS) > 2,
    score_row=_score_row,
)


def read_assisted_enrollments(path: Path) -> Enrollments:
    table = read_table(path, _LAYOUT)
    expected = f"'{' '.join(_COLUMNS)}'"
    if not len(table):
        raise InputError(f"{path}: marks nothing. Each line should be {expected}.")
    if table.header and (missing := [name for name in _COLUMNS if name not in table.positions]):
        raise InputError(f"{path}: has no column '{missing[0]}'. Its header should be {expected}.")
    rows = list(zip(*map(table.column, _COLUMNS), strict=True) if table.header else table.rows())
    models: dict[str, list[tuple[str, int]]] = {}
    for index, row in enumerate(rows):
        if len(row) != len(_COLUMNS) or not all(row):
            raise table.wrong_fields(index, expected)
        models.setdefault(composed(row[0]), []).append((row[1], table.lines[index]))
    spans = read_spans(table, [row[2] for row in rows], [row[3] for row in rows])
    lines = zip(table.lines, spans, strict=True)
    marks = {line: (start, end or math.inf) for line, (start, end) in lines}
    return Enrollments(path, models, channels_by_line(table), marks)
