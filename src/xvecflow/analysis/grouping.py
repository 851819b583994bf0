"""Dividing a list's trials into groups: by duration, by session, and by each column."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xvecflow.analysis.described_list import DescribedList, DescribedSide
from xvecflow.analysis.files import GROUPS
from xvecflow.analysis.rows import DURATION, EVERYTHING, Note
from xvecflow.arrays import Indexes

_SESSION = "session"
_DURATION_EDGES = (1, 2, 3, 5, 10, 20, 60)
_MOST_COLUMNS = _MOST_GROUPS = 20
# With more values than this, numbers are put into quartiles, and text may be an id.
_FEW_VALUES = 10
_SHARE_OF_IDS = 0.8
# A column of numbers may also have words such as 'NA' and 'unknown'.
_MOST_WORDS_AMONG_NUMBERS = 3

_UNKNOWN, _SEVERAL, _DIFFERENT, _OTHER = "(unknown)", "(several)", "(different)", "(other)"


class Grouping(NamedTuple):
    by: str
    names: list[str]
    of_trial: NDArray[np.uint8]
    """A position in `names`."""

    def groups(self) -> Iterator[tuple[str, Indexes]]:
        """Yield the name and the trials of each group that has any."""
        for number, name in enumerate(self.names):
            if len(rows := np.flatnonzero(self.of_trial == number)):
                yield name, rows


def find_groupings(trials: DescribedList) -> tuple[list[Grouping], list[Note]]:
    """Return every way to divide the list, and a note on each column that gives none."""
    by_column, unused = list[Grouping](), dict[str, list[str]]()
    for heading in trials.headings:
        found = f"only {_MOST_COLUMNS} columns are taken"
        if len(by_column) < _MOST_COLUMNS:
            if isinstance(grouping := _by_column(trials, heading), Grouping):
                by_column.append(grouping)
                continue
            found = grouping
        unused.setdefault(found, []).append(f"'{heading}'")
    notes = [
        Note(trials.name, GROUPS, f"Not grouped by {', '.join(headings)}: {reason}.")
        for reason, headings in unused.items()
    ]
    return [_by_duration(trials), *_by_session(trials), *by_column], notes


def _by_duration(trials: DescribedList) -> Grouping:
    shorter = np.minimum(*(s.seconds()[s.ids.of_trial] for s in (trials.enroll, trials.test)))
    names = [
        f"under {_DURATION_EDGES[0]} s",
        *(f"{low} to {high} s" for low, high in pairwise(_DURATION_EDGES)),
        f"{_DURATION_EDGES[-1]} s or more",
        "(skipped)",
    ]
    numbers = np.where(shorter > 0, np.digitize(shorter, _DURATION_EDGES), len(names) - 1)
    return Grouping(DURATION, names, numbers.astype(np.uint8))


def _by_session(trials: DescribedList) -> list[Grouping]:
    """Set apart the targets within one session, if the list also has others."""
    numbers: dict[tuple[str, str], int] = {}

    def sessions(side: DescribedSide, unknown: int) -> Indexes:
        found = []
        for utterances, speaker in zip(side.ids.utterances, side.ids.speakers, strict=True):
            session, *others = {side.dataset.clip(each).session for each in utterances}
            is_known = session and not others
            found.append(
                numbers.setdefault((speaker, session), len(numbers)) if is_known else unknown
            )
        return np.array(found)[side.ids.of_trial]

    shared = (sessions(trials.enroll, -1) == sessions(trials.test, -2)) & trials.labels
    if not 0 < shared.sum() < trials.labels.sum():
        return []
    return [Grouping(_SESSION, ["different sessions", "same session"], shared.astype(np.uint8))]


def _by_column(trials: DescribedList, heading: str) -> Grouping | str:
    """Return the groups of a column, or the reason why it gives none."""
    # A side with no value at all, such as unlabelled conversations, leaves it to the other.
    sides = [(s, cells) for s in (trials.enroll, trials.test) if any(cells := s.cells(heading))]
    if not sides:
        return "nothing in this list has a value"
    counts = Counter(value for _, cells in sides for own in cells for value in own)
    classes = _quartiles(counts)
    if classes is None:
        classes = _spellings(counts)
        if len(set(classes.values())) > max(_FEW_VALUES, _SHARE_OF_IDS * _count_owners(sides)):
            return "nearly every value is different"
    names = [*dict.fromkeys(classes.values()), _SEVERAL, _UNKNOWN]
    positions = {name: number for number, name in enumerate(names)}

    def position(cells: set[str]) -> int:
        name, *others = {classes[each] for each in cells} or {_UNKNOWN}
        return positions[_SEVERAL if others else name]

    values = [np.array(list(map(position, cells)))[side.ids.of_trial] for side, cells in sides]
    by = f"{heading} (column)" if heading in (EVERYTHING, DURATION, _SESSION) else heading
    grouping = _by_pairs(by, names, values[0], values[-1], trials.labels)
    if grouping.of_trial.min() == grouping.of_trial.max():
        return "all trials would be in one group"
    return grouping


def _by_pairs(
    by: str, names: list[str], enroll: Indexes, test: Indexes, labels: NDArray[np.bool_]
) -> Grouping:
    """Group trials by the values of their two sides, in either order. The last name is unknown."""
    unknown = len(names) - 1
    pairs, pair_of = np.unique(
        np.minimum(enroll, test) * len(names) + np.maximum(enroll, test), return_inverse=True
    )
    first, second = np.divmod(pairs, len(names))
    targets = np.bincount(pair_of[labels], minlength=len(pairs))
    # Different values with no target among them, such as two sexes, have no EER, and are pooled.
    is_pooled = (first != second) & (targets == 0)
    candidates = np.flatnonzero(~is_pooled & (second != unknown))
    largest = candidates[np.argsort(-targets[candidates], kind="stable")[:_MOST_GROUPS]]
    kept = sorted(largest.tolist(), key=lambda pair: (first[pair] != second[pair], pair))
    groups = [" + ".join(dict.fromkeys((names[first[n]], names[second[n]]))) for n in kept]
    numbers = len(kept) + np.select([second == unknown, is_pooled], [2, 1], default=0)
    numbers[kept] = np.arange(len(kept))
    return Grouping(by, [*groups, _OTHER, _DIFFERENT, _UNKNOWN], numbers.astype(np.uint8)[pair_of])


def _count_owners(sides: list[tuple[DescribedSide, list[set[str]]]]) -> int:
    """Count what has a value: the speakers if each has only one, and else the recordings."""
    recordings, of_speakers = set[str](), dict[str, set[str]]()
    for side, cells in sides:
        for utterances, speaker, own in zip(
            side.ids.utterances, side.ids.speakers, cells, strict=True
        ):
            if own:
                recordings.update(utterances)
                of_speakers.setdefault(speaker, set()).update(own)
    return len(of_speakers if all(len(own) == 1 for own in of_speakers.values()) else recordings)


def _spellings(counts: Counter[str]) -> dict[str, str]:
    """Map each value, in order, to the commonest spelling that differs from it only in case."""
    usual: dict[str, str] = {}
    for value in sorted(counts, key=lambda each: (-counts[each], each)):
        usual.setdefault(value.casefold(), value)
    ordered = sorted(counts, key=lambda each: (_number(each), each.casefold()))
    return {value: usual[value.casefold()] for value in ordered}


def _quartiles(counts: Counter[str]) -> dict[str, str] | None:
    """Map each value, in order, to the range of its quartile, if there are many numbers."""
    numbers = {value: number for value in counts if (number := _number(value)) < math.inf}
    words = sorted(counts.keys() - numbers.keys())
    if len(set(numbers.values())) <= _FEW_VALUES or len(words) > _MOST_WORDS_AMONG_NUMBERS:
        return None
    values = sorted(numbers, key=lambda each: (numbers[each], each))
    ordered = np.array([numbers[each] for each in values])
    everything = ordered.repeat([counts[each] for each in values])
    tops = np.quantile(everything, (0.25, 0.5, 0.75, 1), method="inverted_cdf")
    classes: dict[str, str] = {}
    for start, end in pairwise([0, *np.unique(ordered.searchsorted(tops, side="right"))]):
        name = " to ".join(dict.fromkeys(f"{each:.10g}" for each in ordered[[start, end - 1]]))
        classes |= dict.fromkeys(values[start:end], name)
    return classes | {word: word for word in words}


def _number(cell: str) -> float:
    """Return infinity for a cell that is not a finite number, so that it is sorted last."""
    try:
        number = float(cell.replace(",", "."))
    except ValueError:
        return math.inf
    return number if math.isfinite(number) and "_" not in cell else math.inf
