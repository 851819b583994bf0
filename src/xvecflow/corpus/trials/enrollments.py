"""Enrollment lists, which name the audio on which each model is enrolled.

A line is `model utt1 utt2 ...`. For assisted enrollment it is `model recording start end`, and
marks a segment in which the model's speaker talks.
"""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from xvecflow.corpus import columns
from xvecflow.corpus.channels import channels_by_line
from xvecflow.corpus.columns import read_spans
from xvecflow.corpus.names import normalize_accents, speaker_names
from xvecflow.errors import InputError
from xvecflow.formats.dialect import Cells, Layout, is_file_name
from xvecflow.formats.lists import read_table
from xvecflow.formats.rttm import Span
from xvecflow.formats.table import Table
from xvecflow.formats.tsv import gc_paused

_ASSIST_COLUMNS: dict[str, tuple[str, ...]] = {
    "model": (*columns.MODEL, *columns.SPEAKER),
    "recording": ("recording", "recordingid", *columns.UTTERANCE[:-2], *columns.PATH),
    "start": columns.START,
    "end": columns.END,
}
_NUMBER = re.compile(r"-?[\d.,]+")


class Enrollments(NamedTuple):
    path: Path
    models: Mapping[str, list[tuple[str, int]]]
    """Each model's utterance ids as written, with their line numbers."""
    channels: Mapping[int, int | None]
    """The channel that each line names, counted from 0. Empty if none does."""
    marks: Mapping[int, Span] | None = None
    """For assisted enrollment: the segment that each line marks."""


def _score_row(row: Cells) -> int:
    if len(row) < 2:
        return 0
    # An id with spaces is plausible only as a file name, with a single extension at its end.
    if all(
        is_file_name(cell) and not any(map(is_file_name, cell.split()[:-1])) for cell in row[1:]
    ):
        return 3
    return 1 if any(" " in cell for cell in row[1:]) else 2


_LAYOUT = Layout(
    columns={
        "model": (*columns.MODEL, *columns.SPEAKER),
        "utterance": (
            *columns.UTTERANCE[:-2],
            *columns.PATH,
            *("utterances", "utts", "files", "recording", "id"),
        ),
        "start": columns.START,
        "side": columns.SIDE,
    },
    is_header=lambda named, _: "model" in named and "utterance" in named,
    score_row=_score_row,
    ragged=True,
)


@gc_paused()
def read_enrollments(path: Path) -> Enrollments:
    table = read_table(path, _LAYOUT)
    if not len(table):
        raise InputError(f"{path}: enrolls no model. Each line should be 'model utterance'.")
    if "start" in table.positions:
        raise InputError(
            f"{path}: has a column of times, but models are enrolled on whole utterances. "
            "Name it under 'assist', or list the segments in the dataset and give their ids here."
        )
    rows = [_model_and_ids(table, index) for index in range(len(table))]
    names = speaker_names(table, [model for model, _ in rows])
    spellings: dict[str, str] = {}
    channels = channels_by_line(table)
    models: dict[str, dict[tuple[str, int | None], int]] = {}
    for index, (model, ids) in enumerate(rows):
        if not model or not ids:
            raise table.wrong_fields(index, "a model and one or more utterances")
        enrolled = models.setdefault(spellings.setdefault(names[index], model), {})
        for name in ids:
            side = (name, channels.get(table.lines[index]))
            if side in enrolled:
                raise table.error(
                    index,
                    f"duplicate id '{name}' for the model '{model}', first on line "
                    f"{enrolled[side]}. Remove one.",
                )
            enrolled[side] = table.lines[index]
    lines = {
        model: [(name, at) for (name, _), at in each.items()] for model, each in models.items()
    }
    return Enrollments(path, lines, channels)


def _model_and_ids(table: Table, index: int) -> tuple[str, list[str]]:
    row = table.row(index)
    if not table.header:
        return row[0], [cell for cell in row[1:] if cell]
    model, first = table.positions["model"], table.positions["utterance"]
    # If the utterance column is the last one named, further utterances may follow it.
    named = max(position for position, name in enumerate(table.header) if name)
    if first != named and any(row[len(table.header) :]):
        raise table.wrong_fields(index, f"the header's {named + 1} columns")
    cells = row[first:] if first == named else row[first : first + 1]
    return row[model], [cell for cell in cells if cell]


def _score_assist_row(row: Cells) -> int:
    return 0 if len(row) != len(_ASSIST_COLUMNS) else 1 + all(map(_NUMBER.fullmatch, row[2:]))


_ASSIST_LAYOUT = Layout(
    _ASSIST_COLUMNS | {"side": columns.SIDE},
    is_header=lambda named, _: len(named.keys() & _ASSIST_COLUMNS) > 2,
    score_row=_score_assist_row,
)


def read_assisted_enrollments(path: Path) -> Enrollments:
    table = read_table(path, _ASSIST_LAYOUT)
    expected = f"'{' '.join(_ASSIST_COLUMNS)}'"
    if not len(table):
        raise InputError(f"{path}: marks nothing. Each line should be {expected}.")
    if table.header and (
        missing := [name for name in _ASSIST_COLUMNS if name not in table.positions]
    ):
        raise InputError(f"{path}: has no column '{missing[0]}'. Its header should be {expected}.")
    rows = list(
        zip(*map(table.column, _ASSIST_COLUMNS), strict=True) if table.header else table.rows()
    )
    models: dict[str, list[tuple[str, int]]] = {}
    for index, row in enumerate(rows):
        if len(row) != len(_ASSIST_COLUMNS) or not all(row):
            raise table.wrong_fields(index, expected)
        models.setdefault(normalize_accents(row[0]), []).append((row[1], table.lines[index]))
    spans = read_spans(table, [row[2] for row in rows], [row[3] for row in rows])
    lines = zip(table.lines, spans, strict=True)
    marks = {line: (start, end or math.inf) for line, (start, end) in lines}
    return Enrollments(path, models, channels_by_line(table), marks)
