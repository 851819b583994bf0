"""A trial list whose ids have been matched to utterances."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from xvecflow.corpus.ids import IdResolver
from xvecflow.corpus.names import composed
from xvecflow.corpus.trial_files import Enrollments
from xvecflow.corpus.trials import TrialList
from xvecflow.errors import InputError, did_you_mean
from xvecflow.formats.arrays import Arrays, pack_strings, read_arrays, unpack_strings, write_arrays
from xvecflow.formats.column import Column
from xvecflow.formats.delimited.reader import paused_collector
from xvecflow.formats.versioned import Format

TRIALS_FORMAT = Format("trials", 1)


@dataclass(frozen=True)
class Side:
    """The distinct enrollments, or the distinct tests, of a list."""

    names: list[str]
    """As the list writes them."""
    utterances: list[list[str]]
    speakers: list[str]
    """Empty where unknown."""
    of_trial: NDArray[np.int64]
    marks: NDArray[np.float64] | None = None
    """For assisted enrollment: a start and an end for each of `utterances`, one after another."""

    def name_per_trial(self) -> Column:
        return Column(self.names, self.of_trial)


@dataclass(frozen=True)
class ResolvedTrials:
    enroll: Side
    test: Side
    labels: NDArray[np.bool_] | None

    def save(self, path: Path) -> None:
        arrays: Arrays = {} if self.labels is None else {"labels": self.labels}
        for name, side in (("enroll", self.enroll), ("test", self.test)):
            arrays |= {
                f"{name}/names": pack_strings(side.names),
                f"{name}/utterances": pack_strings([u for each in side.utterances for u in each]),
                f"{name}/counts": np.array([len(each) for each in side.utterances]),
                f"{name}/speakers": pack_strings(side.speakers),
                f"{name}/of_trial": side.of_trial,
            }
        if self.enroll.marks is not None:
            arrays["enroll/marks"] = self.enroll.marks
        write_arrays(path, TRIALS_FORMAT, arrays)

    @classmethod
    @paused_collector()
    def load(cls, path: Path) -> Self:
        arrays, _ = read_arrays(path, TRIALS_FORMAT)

        def side(name: str) -> Side:
            flat = unpack_strings(arrays[f"{name}/utterances"])
            ends = np.cumsum(arrays[f"{name}/counts"]).tolist()
            return Side(
                unpack_strings(arrays[f"{name}/names"]),
                [flat[start:end] for start, end in pairwise([0, *ends])],
                unpack_strings(arrays[f"{name}/speakers"]),
                arrays[f"{name}/of_trial"],
                arrays.get(f"{name}/marks"),
            )

        return cls(side("enroll"), side("test"), arrays.get("labels"))


class Roster(NamedTuple):
    """The ids that one side of a list may name."""

    dataset: str
    speakers: Mapping[str, str]
    """The speaker of each id."""


@paused_collector()
def resolve(
    trials: TrialList, enroll: Roster, test: Roster, enrollments: Enrollments | None = None
) -> ResolvedTrials:
    first = IdResolver(list(enroll.speakers), enroll.dataset)
    second = first if test is enroll else IdResolver(list(test.speakers), test.dataset)
    return ResolvedTrials(
        _resolve_side(trials, trials.enroll, enroll, first, enrollments),
        _resolve_side(trials, trials.test, test, second, None),
        None if trials.labels is None else np.array(trials.labels, dtype=np.bool_),
    )


def _resolve_side(
    trials: TrialList,
    written: Sequence[str],
    roster: Roster,
    resolver: IdResolver,
    enrollments: Enrollments | None,
) -> Side:
    ids, speakers = list(roster.speakers), list(roster.speakers.values())
    column = Column.of(written)
    first_lines = [trials.lines[row] for row in column.first_rows().tolist()]
    lines = zip(column.names, first_lines, strict=True)
    if not enrollments:
        found = [resolver.resolve(name, trials.path, line) for name, line in lines]
        return Side(
            column.names, [[ids[at]] for at in found], [speakers[at] for at in found], column.codes
        )
    models = {composed(name): each for name, each in enrollments.models.items()}
    utterances, marks = [], []
    for name, line in lines:
        if composed(name) not in models:
            raise InputError(
                f"{trials.path}, line {line}: the model '{name}' is not in {enrollments.path}."
                + (did_you_mean(name, models) or " Add it there.")
            )
        named = models[composed(name)]
        marks += [enrollments.marks[at] for _, at in named] if enrollments.marks else []
        utterances.append([ids[resolver.resolve(each, enrollments.path, at)] for each, at in named])
    return Side(
        column.names,
        utterances,
        [roster.speakers[each[0]] for each in utterances],
        column.codes,
        np.array(marks, dtype=np.float64) if marks else None,
    )
