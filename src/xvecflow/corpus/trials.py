"""Trial lists: pairs of ids, with a label first (VoxCeleb), last (Kaldi), named, or absent."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress
from operator import not_
from pathlib import Path

from xvecflow.errors import InputError
from xvecflow.formats.delimited.reader import paused_collector, read_table
from xvecflow.formats.delimited.table import Cells, Layout, Table, is_file_name

_LABELS = {
    **dict.fromkeys(("1", "target", "tgt", "true", "yes", "same"), True),
    **dict.fromkeys(("0", "nontarget", "imp", "false", "no", "different"), False),
    **dict.fromkeys(("non-target", "non_target", "non target", "impostor", "imposter"), False),
}
_DECIMAL_LABEL = re.compile(r"([01])([.,]0+)?(e\+0+)?")
_LABEL_HELP = "Use 1/0, target/nontarget, tgt/imp or true/false."
_FORMS = "'label enroll test', 'enroll test label' or 'enroll test'"
_ENDINGS = ("", "id", "file", "path", "wav", "audio", "utt", "utterance", "segment")


@dataclass(frozen=True)
class TrialList:
    path: Path
    enroll: list[str]
    test: list[str]
    labels: list[bool] | None
    """True for a target trial. None if the list has no labels."""
    lines: list[int]


def _meaning(cell: str) -> bool | None:
    word = cell.lower()
    decimal = _DECIMAL_LABEL.fullmatch(word)
    return _LABELS.get(decimal[1] if decimal else word)


def _is_label(cell: str) -> bool:
    return _meaning(cell) is not None


def _grade(row: Cells) -> int:
    if len(row) == 3 and (_is_label(row[0]) or _is_label(row[2])):
        return 4 + sum(map(is_file_name, row))
    return 1 + sum(map(is_file_name, row)) if len(row) == 2 else 0


def _is_header(named: Mapping[str, int], row: Cells) -> bool:
    if "enroll" in named and "test" in named:
        return True
    # 'utt1 utt2 label' is a header, but 'utt1 utt2 target' is a trial.
    return "label" in named and len(row) == 3 and not any(map(_is_label, row))


_LAYOUT = Layout(
    columns={
        "enroll": [
            side + ending
            for side in ("enroll", "enrol", "enrollment", "enrolment", "model", "reference")
            for ending in _ENDINGS
        ],
        "test": [
            *(side + end for side in ("test", "probe") for end in _ENDINGS),
            "segmentid",
            "segment",
        ],
        "label": (
            *("label", "labels", "targettype", "istarget", "target", "key", "truth"),
            *("groundtruth", "samespeaker", "same", "trialtype", "type"),
        ),
    },
    is_header=_is_header,
    grade=_grade,
)


@paused_collector()
def read_trials(path: Path) -> TrialList:
    table = read_table(path, _LAYOUT)
    if not table.rows:
        raise InputError(f"{path}: has no trials. Each line should be {_FORMS}.")
    enroll, test, cells = _named_columns(table) if table.header else _unnamed_columns(table)
    for side, ids in (("enroll", enroll), ("test", test)):
        if not all(ids):
            raise table.error(ids.index(""), f"the {side} id is empty. Fill it in.")
    labels = _labels(table, cells) if any(cells) else None
    if labels:
        _refuse_contradictions(table, enroll, test, labels)
    return TrialList(path, enroll, test, labels, table.lines)


def _named_columns(table: Table) -> tuple[list[str], list[str], list[str]]:
    others = [i for i in range(len(table.header)) if i not in table.positions.values()]
    sides = []
    for side in ("enroll", "test"):
        position = table.positions[side] if side in table.positions else others.pop(0)
        sides.append([row[position] for row in table.rows])
    if "label" not in table.positions:
        for position in others:
            meanings = {_meaning(cell) for cell in {row[position] for row in table.rows}}
            if meanings == {True, False} and table.header[position]:
                raise InputError(
                    f"{table.path}: the column '{table.header[position]}' may hold the labels. "
                    "If it does, name it 'label'; if not, remove it."
                )
    return sides[0], sides[1], table.column("label")


def _unnamed_columns(table: Table) -> tuple[list[str], list[str], list[str]]:
    widths = list(map(len, table.rows))
    width = 3 if widths.count(3) >= widths.count(2) else 2
    if widths.count(width) != len(widths):
        row = next(row for row, found in enumerate(widths) if found != width)
        if width not in widths:
            raise table.misfit(row, f"{_FORMS}, or a header that names those columns")
        like_the_rest = "two ids and a label" if width == 3 else "two ids"
        raise table.misfit(row, f"{like_the_rest}, as on other lines")
    cells = [[row[position] for row in table.rows] for position in range(width)]
    if width == 2:
        return cells[0], cells[1], []
    label = cells.pop(_label_position(table, cells[0], cells[2]))
    return cells[0], cells[1], label


def _label_position(table: Table, first: list[str], last: list[str]) -> int:
    # The start of a long list nearly always settles it, and spares a pass over a million ids.
    for part in (slice(1000), slice(None)):
        counts = [sum(map(_is_label, cells[part])) for cells in (first, last)]
        if counts[0] != counts[1]:
            return 0 if counts[0] > counts[1] else 2
    if counts[0] == 0:
        raise table.error(
            0,
            f"neither '{first[0]}' nor '{last[0]}' is a label. Each line should be {_FORMS}. "
            + _LABEL_HELP,
        )
    # Ids may well be 0 and 1, but hardly 'target' and 'nontarget'.
    words = [all(cell[:1].isalpha() for cell in cells) for cells in (first, last)]
    if words[0] != words[1]:
        return 0 if words[0] else 2
    raise table.error(
        0,
        "the labels could be in the first column or the last. "
        "Add a header: 'label enroll test' or 'enroll test label'.",
    )


def _labels(table: Table, cells: list[str]) -> list[bool]:
    meanings = {}
    for cell in dict.fromkeys(cells):
        meaning = _meaning(cell)
        if meaning is None:
            row = cells.index(cell)
            raise table.error(row, f"'{cell}' is not a label. {_LABEL_HELP}{table.title_hint(row)}")
        meanings[cell] = meaning
    return list(map(meanings.__getitem__, cells))


def _refuse_contradictions(
    table: Table, enroll: list[str], test: list[str], labels: list[bool]
) -> None:
    targets = set(compress(zip(enroll, test, strict=True), labels))
    if targets.isdisjoint(compress(zip(enroll, test, strict=True), map(not_, labels))):
        return
    rows: dict[tuple[str, str], int] = {}
    for row, pair in enumerate(zip(enroll, test, strict=True)):
        first = rows.setdefault(pair, row)
        if labels[first] != labels[row]:
            raise table.error(
                row,
                f"the trial '{pair[0]}' '{pair[1]}' has the opposite label on line "
                f"{table.lines[first]}. Remove the wrong one.",
            )
