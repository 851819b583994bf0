"""A trial list whose ids have been matched to utterances."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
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

    def name_per_trial(self) -> list[str]:
        return [self.names[position] for position in self.of_trial.tolist()]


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
    def load(cls, path: Path) -> Self:
        arrays, _ = read_arrays(path, TRIALS_FORMAT)

        def side(name: str) -> Side:
            flat = iter(unpack_strings(arrays[f"{name}/utterances"]))
            return Side(
                unpack_strings(arrays[f"{name}/names"]),
                [[next(flat) for _ in range(count)] for count in arrays[f"{name}/counts"]],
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


def resolve(
    trials: TrialList, enroll: Roster, test: Roster, enrollments: Enrollments | None = None
) -> ResolvedTrials:
    return ResolvedTrials(
        _resolve_side(trials, trials.enroll, enroll, enrollments),
        _resolve_side(trials, trials.test, test, None),
        None if trials.labels is None else np.array(trials.labels, dtype=np.bool_),
    )


def _resolve_side(
    trials: TrialList, written: Sequence[str], roster: Roster, enrollments: Enrollments | None
) -> Side:
    ids = list(roster.speakers)
    resolver = IdResolver(ids, roster.dataset)
    first_lines: dict[str, int] = {}
    for name, line in zip(written, trials.lines, strict=True):
        first_lines.setdefault(name, line)
    models = (
        {composed(name): each for name, each in enrollments.models.items()} if enrollments else {}
    )
    utterances, marks = [], []
    for name, line in first_lines.items():
        origin, named = trials.path, [(name, line)]
        if enrollments:
            if composed(name) not in models:
                raise InputError(
                    f"{trials.path}, line {line}: the model '{name}' is not in {enrollments.path}."
                    + (did_you_mean(name, models) or " Add it there.")
                )
            origin, named = enrollments.path, models[composed(name)]
            marks += [enrollments.marks[at] for _, at in named] if enrollments.marks else []
        utterances.append([ids[resolver.resolve(each, origin, at)] for each, at in named])
    positions = {name: position for position, name in enumerate(first_lines)}
    return Side(
        list(first_lines),
        utterances,
        [roster.speakers[each[0]] for each in utterances],
        np.array([positions[name] for name in written], dtype=np.int64),
        np.array(marks, dtype=np.float64) if marks else None,
    )
