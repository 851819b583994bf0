"""Reading trial lists, and hashing their content for cache keys.

A trial is a pair of ids. Its label comes first (VoxCeleb), last (Kaldi), in a named column, or
not at all.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from json.encoder import encode_basestring_ascii as _json_string
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from xvecflow.corpus import columns
from xvecflow.corpus.channels import channel_column, pair_up, parse_channel
from xvecflow.corpus.trials.enrollments import (
    Enrollments,
    read_assisted_enrollments,
    read_enrollments,
)
from xvecflow.errors import InputError
from xvecflow.formats.dialect import Cells, Layout, is_file_name
from xvecflow.formats.digests import digest
from xvecflow.formats.lists import read_table
from xvecflow.formats.table import Column, Table
from xvecflow.formats.tsv import gc_paused

_LABELS = {
    **dict.fromkeys(("1", "target", "tgt", "true", "yes", "same"), True),
    **dict.fromkeys(("0", "nontarget", "imp", "false", "no", "different"), False),
    **dict.fromkeys(("non-target", "non_target", "non target", "impostor", "imposter"), False),
}
_DECIMAL_LABEL = re.compile(r"([01])([.,]0+)?(e\+0+)?")
_LABEL_HELP = "Use 1/0, target/nontarget, tgt/imp or true/false."
_FORMS = "'label enroll test', 'enroll test label' or 'enroll test'"
_ENROLL = ("enroll", "enrol", "enrollment", "enrolment", "model", "reference")
_ENDINGS = ("", "id", "file", "path", "wav", "audio", "utt", "utterance", "segment")
_CELLS_PER_BLOCK = 1 << 14


@dataclass(frozen=True)
class TrialList:
    path: Path
    enroll: Sequence[str]
    test: Sequence[str]
    labels: list[bool] | None
    """True for a target trial. None if the list has no labels."""
    lines: Sequence[int]
    enroll_sides: Column | None = None
    test_sides: Column | None = None
    """The channels, as the list writes them. None if it names none."""


def _meaning(cell: str) -> bool | None:
    word = cell.lower()
    decimal = _DECIMAL_LABEL.fullmatch(word)
    return _LABELS.get(decimal[1] if decimal else word)


def is_label(cell: str) -> bool:
    return _meaning(cell) is not None


def _score_row(row: Cells) -> int:
    if len(row) == 3 and (is_label(row[0]) or is_label(row[2])):
        return 4 + sum(map(is_file_name, row))
    return 1 + sum(map(is_file_name, row)) if len(row) == 2 else 0


def _is_header(named: Mapping[str, int], row: Cells) -> bool:
    if "enroll" in named and "test" in named:
        return True
    # 'utt1 utt2 label' is a header, but 'utt1 utt2 target' is a trial.
    return "label" in named and len(row) == 3 and not any(map(is_label, row))


LAYOUT = Layout(
    columns={
        "enroll": [side + ending for side in _ENROLL for ending in _ENDINGS],
        "test": [
            *(side + end for side in ("test", "probe") for end in _ENDINGS),
            "segmentid",
            "segment",
        ],
        "label": (
            *("label", "labels", "targettype", "istarget", "target", "key", "truth"),
            *("groundtruth", "samespeaker", "same", "trialtype", "type"),
        ),
        "enroll side": [name + side for name in _ENROLL for side in columns.SIDE],
        "test side": [
            name + side for name in ("test", "probe", "segment", "") for side in columns.SIDE
        ],
    },
    is_header=_is_header,
    score_row=_score_row,
)


@gc_paused()
def read_trials(path: Path) -> TrialList:
    table = read_table(path, LAYOUT)
    if not len(table):
        raise InputError(f"{path}: has no trials. Each line should be {_FORMS}.")
    enroll, test, cells = _named_columns(table) if table.header else _unnamed_columns(table)
    for side, ids in (("enroll", enroll), ("test", test)):
        if "" in ids.names:
            raise table.error(ids[:].index(""), f"the {side} id is empty. Fill it in.")
    enroll_sides, test_sides = _sides(table, "enroll side"), _sides(table, "test side")
    if cells is None or not any(cells.names):
        return TrialList(path, enroll, test, None, table.lines, enroll_sides, test_sides)
    labels = read_labels(table, cells)
    _refuse_contradictions(
        table, _with_channel(enroll, enroll_sides), _with_channel(test, test_sides), labels
    )
    return TrialList(path, enroll, test, labels.tolist(), table.lines, enroll_sides, test_sides)


def _sides(table: Table, name: str) -> Column | None:
    position = table.positions.get(name)
    # Under a header like 'label utt1 utt2', both other columns are ids whatever they are called.
    if position is None or not table.positions.keys() >= {"enroll", "test"}:
        return None
    return channel_column(
        table.column_at(position), table.path, table.header[position], table.error
    )


def _with_channel(ids: Column, sides: Column | None) -> Column:
    """Give each channel of an id its own code, whether it is written as 'a' or as '1'."""
    if sides is None:
        return ids
    channels = Column.of([str(parse_channel(cell)) for cell in sides.names])
    return pair_up(ids, Column(channels.names, channels.codes[sides.codes]))[0]


def _check_widths(table: Table) -> None:
    widths = table.widths
    width = 3 if (widths == 3).sum() >= (widths == 2).sum() else 2
    if (wrong := widths != width).any():
        row = int(wrong.argmax())
        if wrong.all():
            raise table.wrong_fields(row, f"{_FORMS}, or a header that names those columns")
        like_the_rest = "two ids and a label" if width == 3 else "two ids"
        raise table.wrong_fields(row, f"{like_the_rest}, as on other lines")


def _named_columns(table: Table) -> tuple[Column, Column, Column | None]:
    taken = [table.positions.get(name) for name in ("enroll", "test", "label")]
    others = [i for i in range(len(table.header)) if i not in taken]
    enroll, test = (
        table.column_at(table.positions[side] if side in table.positions else others.pop(0))
        for side in ("enroll", "test")
    )
    if "label" in table.positions:
        return enroll, test, table.column_at(table.positions["label"])
    for position in others:
        meanings = set(map(_meaning, table.column_at(position).names))
        if meanings == {True, False} and table.header[position]:
            raise InputError(
                f"{table.path}: the column '{table.header[position]}' may hold the labels. "
                "If it does, name it 'label'; if not, remove it."
            )
    return enroll, test, None


def _unnamed_columns(table: Table) -> tuple[Column, Column, Column | None]:
    _check_widths(table)
    cells = [table.column_at(position) for position in range(table.widths[0])]
    label = cells.pop(_label_position(table, cells[0], cells[2])) if len(cells) == 3 else None
    return cells[0], cells[1], label


def _label_position(table: Table, first: Column, last: Column) -> int:
    # The start of a long list nearly always decides this, which saves a pass over all of it.
    for part in (slice(1000), slice(None)):
        counts = [sum(map(is_label, cells[part])) for cells in (first, last)]
        if counts[0] != counts[1]:
            return 0 if counts[0] > counts[1] else 2
    if counts[0] == 0:
        raise table.error(
            0,
            f"neither '{first[0]}' nor '{last[0]}' is a label. Each line should be {_FORMS}. "
            + _LABEL_HELP,
        )
    # Ids may well be 0 and 1, but hardly 'target' and 'nontarget'.
    words = [all(cell[:1].isalpha() for cell in cells.names) for cells in (first, last)]
    if words[0] != words[1]:
        return 0 if words[0] else 2
    raise table.error(
        0,
        "the labels could be in the first column or the last. "
        "Add a header: 'label enroll test' or 'enroll test label'.",
    )


def read_labels(table: Table, cells: Column) -> NDArray[np.bool_]:
    meanings = list(map(_meaning, cells.names))
    if None in meanings:
        row = int(np.argmax(cells.codes == meanings.index(None)))
        raise table.error(
            row, f"'{cells[row]}' is not a label. {_LABEL_HELP}{table.title_hint(row)}"
        )
    return np.array(meanings, dtype=np.bool_).take(cells.codes)


def _refuse_contradictions(
    table: Table, enroll: Column, test: Column, labels: NDArray[np.bool_]
) -> None:
    # With the label as the last bit, a pair's two labels sort next to each other.
    ordered = enroll.codes * len(test.names)
    ordered += test.codes
    ordered *= 2
    ordered += labels
    ordered.sort()
    if not (ordered[1:] ^ ordered[:-1] == 1).any():
        return
    pairs = enroll.codes * len(test.names) + test.codes
    _, firsts, pair_of_row = np.unique(pairs, return_index=True, return_inverse=True)
    row = int(np.argmax(labels != labels[firsts][pair_of_row]))
    raise table.error(
        row,
        f"the trial '{enroll[row]}' '{test[row]}' has the opposite label on line "
        f"{table.lines[firsts[pair_of_row[row]]]}. Remove the wrong one.",
    )


def read_lists(
    trials: Path, enrollments: Path | None, assisted: bool = False
) -> tuple[TrialList, Enrollments | None, str]:
    """Return the trials, the enrollments, and a hash that ignores encoding and formatting."""
    listed = read_trials(trials)
    enrolled = (
        (read_assisted_enrollments if assisted else read_enrollments)(enrollments)
        if enrollments
        else None
    )
    models = enrolled.models if enrolled else {}
    lines = [line for each in models.values() for _, line in each]
    others: list[object] = [{model: [name for name, _ in each] for model, each in models.items()}]
    if enrolled and enrolled.marks:
        others.append([str(enrolled.marks[line]) for line in lines])
    if enrolled and enrolled.channels:
        others.append({"enrolled channels": [enrolled.channels[line] for line in lines]})
    for name, sides in (("enroll sides", listed.enroll_sides), ("test sides", listed.test_sides)):
        if sides is not None:
            others.append({name: digest(sides[:])})
    return listed, enrolled, _digest(listed, *others)


def named_channels(listed: TrialList, enrolled: Enrollments | None) -> list[set[int | None]]:
    """Return the channels named for enrollments and for tests, with None for an empty cell."""
    enroll, test = (
        {parse_channel(cell) for cell in sides.names} if sides else set()
        for sides in (listed.enroll_sides, listed.test_sides)
    )
    return [enroll.union(enrolled.channels.values() if enrolled else ()), test]


def _digest(listed: TrialList, *others: object) -> str:
    """Compute `digest([enroll, test, labels], *others)` without building all of its JSON."""
    labels: Iterable[bytes] = [b"null"]
    if listed.labels is not None:
        codes = np.frombuffer(bytes(listed.labels), np.uint8)
        labels = _json_list(Column(["false", "true"], codes), str)
    enroll, test = (
        _json_list(Column.of(ids), _json_string) for ids in (listed.enroll, listed.test)
    )
    rest = json.dumps(others, sort_keys=True).removeprefix("[").encode()
    hashed = hashlib.sha256()
    for piece in chain([b"[["], enroll, [b", "], test, [b", "], labels, [b"], ", rest]):
        hashed.update(piece)
    return hashed.hexdigest()[: len(digest())]


def _json_list(column: Column, as_json: Callable[[str], str]) -> Iterator[bytes]:
    items = np.array([f", {as_json(name)}".encode() for name in column.names], dtype=object)
    yield b"[" + as_json(column[0]).encode()
    for start in range(1, len(column), _CELLS_PER_BLOCK):
        yield b"".join(items[column.codes[start : start + _CELLS_PER_BLOCK]].tolist())
    yield b"]"
