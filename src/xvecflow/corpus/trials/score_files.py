"""Reading any toolkit's score file, and matching its lines to the trials of a key."""

import logging
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from xvecflow.arrays import Float64s, Indexes
from xvecflow.corpus.channels import parse_channel
from xvecflow.corpus.trials.ids import IdResolver
from xvecflow.corpus.trials.lists import LAYOUT, TrialList, is_label, read_labels
from xvecflow.errors import InputError
from xvecflow.formats.dialect import SAMPLE_ROWS, Cells, Layout, is_file_name, normalize_name
from xvecflow.formats.lists import read_table
from xvecflow.formats.quantities import counted
from xvecflow.formats.scores import UNSCORED
from xvecflow.formats.table import Column, Table
from xvecflow.formats.tsv import gc_paused

logger = logging.getLogger(__name__)

# What the columns of a file without a header may be.
_FORMS = (
    ("score",),
    ("score", "label"),  # the input of Kaldi's compute-eer
    ("enroll", "test", "score"),  # Kaldi
    ("score", "enroll", "test"),  # VoxCeleb's challenges
    ("enroll", "test", "score", "label"),  # WeSpeaker
    ("enroll", "test", "label", "score"),  # SpeechBrain and 3D-Speaker
    ("label", "enroll", "test", "score"),  # VoxCeleb's key, with a column added
    ("enroll", "test", "test side", "score"),  # NIST
    ("enroll", "test", "enroll side", "test side", "score"),
)
_FORMS_HELP = "'enroll test score' or 'score enroll test', perhaps with a label"
_LLR_NAMES = ("llr", "llrs", "loglikelihoodratio")
_NUMBER = re.compile(r"[-+\u2212]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)
_WHOLE_NUMBER = re.compile(r"\d+([.,]0*)?")
# The same trial may be scored twice, with different rounding errors.
_SAME_SCORE = 1e-4


@dataclass(frozen=True)
class ScoreFile:
    table: Table
    columns: Mapping[str, Column]
    """By their meaning. Only `score` is sure to be there."""
    scores: Float64s
    labels: NDArray[np.bool_] | None
    says_llrs: bool
    """Whether its header or its suffix calls the scores log-likelihood ratios."""


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _is_side(cell: str) -> bool:
    return cell == "-" or parse_channel(cell) is not None


_TESTS: dict[str, Callable[[str], bool]] = {
    "score": _is_number,
    "label": is_label,
    "enroll side": _is_side,
    "test side": _is_side,
}


def _forms(width: int) -> list[tuple[str, ...]]:
    # Further columns may follow a label, such as the measures of quality that go with a score.
    return [form for form in _FORMS if len(form) == width or (form[3:] == ("label",) and width > 4)]


def _fits(form: tuple[str, ...], row: Cells) -> bool:
    return all(_TESTS.get(name, bool)(cell) for name, cell in zip(form, row, strict=False))


def _score_row(row: Cells) -> int:
    if not any(_fits(form, row) for form in _forms(len(row))):
        return 0
    return min(len(row), 3) + sum(map(is_file_name, row))


_LAYOUT = Layout(
    columns={**LAYOUT.columns, "score": ("score", "scores", *_LLR_NAMES, "similarity", "cosine")},
    is_header=lambda named, row: "score" in named and not any(map(_is_number, row)),
    score_row=_score_row,
)


@gc_paused()
def read_score_file(path: Path, has_sides: bool = False) -> ScoreFile:
    """`has_sides` says that the key names channels, so a column of ones is not a label."""
    table = read_table(path, _LAYOUT)
    if not len(table):
        raise InputError(f"{path}: has no scores. Each line should be {_FORMS_HELP}.")
    positions = _named_positions(table) if table.header else _guess_positions(table, has_sides)
    columns = {name: table.column_at(position) for name, position in positions.items()}
    labels = read_labels(table, columns["label"]) if "label" in columns else None
    if all(map(is_label, columns["score"].names)):
        logger.warning("%s: every score is 0 or 1. Check that these are not labels.", path)
    heading = normalize_name(table.header[positions["score"]]) if table.header else ""
    says_llrs = heading in _LLR_NAMES or path.suffix == ".llr"
    return ScoreFile(table, columns, _numbers(table, columns["score"]), labels, says_llrs)


def _named_positions(table: Table) -> dict[str, int]:
    """Under a header like 'utt1 utt2 score', the first other columns are the ids."""
    positions = dict(table.positions)
    others = [n for n, name in enumerate(table.header) if name and n not in positions.values()]
    unnamed = [side for side in ("enroll", "test") if side not in positions]
    if len(others) == len(unnamed):
        return positions | dict(zip(unnamed, others, strict=True))
    if unnamed and (others or len(unnamed) == 1):
        raise InputError(
            f"{table.path}: its header does not say which columns hold a trial's two ids. "
            "Name them 'enroll' and 'test'."
        )
    return positions


def _guess_positions(table: Table, has_sides: bool) -> dict[str, int]:
    width = int(np.bincount(table.widths).argmax())
    if (wrong := table.widths != width).any():
        raise table.wrong_fields(
            int(wrong.argmax()), f"{counted(width, 'field')}, as on most lines"
        )
    # From all over the file, since its first trials may all be targets.
    sample = list(map(table.row, range(0, len(table), 1 + len(table) // SAMPLE_ROWS)))

    def evidence(form: tuple[str, ...]) -> tuple[int, int, bool]:
        # Ids and labels may be numbers too, but they are whole ones.
        fitting = [row[form.index("score")] for row in sample if _fits(form, row)]
        fractions = sum(not _WHOLE_NUMBER.fullmatch(cell) for cell in fitting)
        return fractions, len(fitting), ("test side" in form) == has_sides

    best, *rest = sorted(_forms(width), key=evidence, reverse=True) or [()]
    if not (best and evidence(best)[1]):
        raise table.error(
            0,
            f"'{' '.join(table.row(0)):.200}' is not {_FORMS_HELP}. For any other layout, add a "
            "header that names the columns 'enroll', 'test' and 'score'.",
        )
    if rest and evidence(rest[0]) == evidence(best):
        raise InputError(
            f"{table.path}: its lines could be '{' '.join(best)}' or '{' '.join(rest[0])}'. "
            "Put the right one of these at the top, as a header."
        )
    return {name: position for position, name in enumerate(best)}


def _numbers(table: Table, cells: Column) -> Float64s:
    # Among decimal points, a comma could only be a separator of thousands.
    comma = "," if any("." in cell for cell in cells.names) else "."
    values = np.array([_number(cell.replace(",", comma)) for cell in cells.names])[cells.codes]
    if not (finite := np.isfinite(values)).all():
        row = int(finite.argmin())
        raise table.error(
            row,
            f"the score '{cells[row]:.80}' is not a finite number like 0.53 or -1.2e3. "
            f"Correct it, or remove the line.{table.title_hint(row)}",
        )
    scores: Float64s = np.maximum(values, UNSCORED)
    return scores


def _number(cell: str) -> float:
    return float(cell.replace("\u2212", "-")) if _is_number(cell) and "," not in cell else math.nan


@gc_paused()
def scores_of_key(file: ScoreFile, key: TrialList, allow_missing: bool = False) -> Float64s:
    """Return a score for each trial of the key. With `allow_missing`, some may be unscored."""
    path, trials = file.table.path, len(key.lines)
    if "enroll" in file.columns:
        rows = _matching_rows(file, key)
    elif len(file.scores) == trials:
        rows = np.arange(trials)
    else:
        raise InputError(
            f"{path}: has {counted(len(file.scores), 'score')} and no ids, but {key.path} has "
            f"{counted(trials, 'trial')}. Give one score for each, in the same order."
        )
    if (missing := rows < 0).all():
        raise InputError(
            f"{path}: has none of the trials of {key.path}. Its first is "
            f"'{file.columns['enroll'][0]}' '{file.columns['test'][0]}', and the key's is "
            f"'{key.enroll[0]}' '{key.test[0]}'. Use the same ids, in the same order, in both."
        )
    if missing.any() and not allow_missing:
        first = int(missing.argmax())
        raise InputError(
            f"{key.path}, line {key.lines[first]}: the trial '{key.enroll[first]}' "
            f"'{key.test[first]}' has no score in {path}, which lacks {missing.sum():,} of the "
            f"{trials:,} trials. Score them, or give --allow-missing to count them as rejected."
        )
    if file.labels is not None and (other := (file.labels[rows] != key.labels) & ~missing).any():
        first = int(other.argmax())
        raise file.table.error(
            rows[first],
            f"this trial has the opposite label on line {key.lines[first]} of {key.path}. "
            "Check that the key belongs to these scores.",
        )
    return np.where(missing, UNSCORED, file.scores[rows])


def _matching_rows(file: ScoreFile, key: TrialList) -> Indexes:
    """Return the file's row for each trial of the key, or -1."""
    enroll, wanted_enroll = _number_side(file, "enroll", key.enroll, key.enroll_sides, key.path)
    test, wanted_test = _number_side(file, "test", key.test, key.test_sides, key.path)
    tests = wanted_test.max() + 1
    given = np.where((enroll < 0) | (test < 0) | (test >= tests), -1, enroll * tests + test)
    wanted = wanted_enroll * tests + wanted_test
    trials, firsts, trial_of_row = np.unique(given, return_index=True, return_inverse=True)
    places = trials.searchsorted(wanted).clip(max=len(trials) - 1)
    found = trials[places] == wanted
    used, earlier = np.isin(given, wanted), firsts[trial_of_row]
    differs = used & ~np.isclose(file.scores, file.scores[earlier], _SAME_SCORE, _SAME_SCORE)
    if differs.any():
        row = int(differs.argmax())
        raise file.table.error(
            row,
            f"this trial has another score on line {file.table.lines[earlier[row]]}. "
            "Remove the wrong one.",
        )
    if found.any() and not used.all():
        logger.warning(
            "%s: left out %s that %s does not have, first on line %d.",
            *(file.table.path, counted(int((~used).sum()), "trial"), key.path),
            file.table.lines[int(used.argmin())],
        )
    return np.where(found, firsts[places], -1)


def _number_side(
    file: ScoreFile, side: str, key_ids: Sequence[str], key_sides: Column | None, key: Path
) -> tuple[Indexes, Indexes]:
    """Number one side's ids and channels alike in the file and in the key, with -1 for unknown."""
    ours, theirs = file.columns[side], Column.of(key_ids)
    finder, lines = IdResolver(theirs.names, str(key)), file.table.lines
    found = (
        finder.find(name, file.table.path, lines[row])
        for name, row in zip(ours.names, ours.first_rows(), strict=True)
    )
    given = np.array([-1 if each is None else each for each in found])[ours.codes]
    sides = file.columns.get(f"{side} side")
    if sides is None or key_sides is None:
        return given, theirs.codes
    given_channels, key_channels = (
        np.array([parse_channel(cell) or 0 for cell in each.names])[each.codes]
        for each in (sides, key_sides)
    )
    ids = len(theirs.names)
    return np.where(given < 0, -1, given + ids * given_channels), theirs.codes + ids * key_channels
