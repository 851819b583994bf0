"""The trials and speakers on which a system does worst."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xvecflow.analysis.results import Result
from xvecflow.backend.speakers import number_speakers
from xvecflow.corpus.trials.resolved import ResolvedTrials
from xvecflow.formats.scores import UNSCORED

SHOWN = 5


class Trial(NamedTuple):
    enroll: str
    test: str
    score: float


class Speaker(NamedTuple):
    name: str
    misses: int
    targets: int
    false_alarms: int
    nontargets: int


@dataclass(frozen=True)
class Mistakes:
    result: Result
    threshold: float
    """Trials that score this or more count as accepted."""
    nontargets: list[Trial]
    targets: list[Trial]
    speakers: list[Speaker]


def find_mistakes(
    result: Result, resolved: ResolvedTrials, scores: NDArray[np.float64]
) -> Mistakes | None:
    labels, scored = resolved.labels, scores != UNSCORED
    if labels is None or not scored.any():
        return None

    def first(kind: NDArray[np.bool_], order: NDArray[np.float64]) -> list[Trial]:
        rows = np.flatnonzero(kind & scored)
        enroll, test = resolved.enroll, resolved.test
        return [
            Trial(enroll.names[enroll.of_trial[n]], test.names[test.of_trial[n]], float(scores[n]))
            for n in rows[np.argsort(order[rows], kind="stable")[:SHOWN]]
        ]

    threshold = _balancing_threshold(scores, labels)
    speakers = _worst_speakers(resolved, labels, scores >= threshold)
    return Mistakes(result, threshold, first(~labels, -scores), first(labels, scores), speakers)


def _balancing_threshold(scores: NDArray[np.float64], labels: NDArray[np.bool_]) -> float:
    """Return the score at which the rates of misses and false alarms are nearest."""
    candidates = np.unique(scores[scores != UNSCORED])
    misses, rejections = (
        np.searchsorted(np.sort(each), candidates) / len(each)
        for each in (scores[labels], scores[~labels])
    )
    return float(candidates[np.argmin(np.abs(misses + rejections - 1))])


def _worst_speakers(
    resolved: ResolvedTrials, labels: NDArray[np.bool_], accepted: NDArray[np.bool_]
) -> list[Speaker]:
    numbers: dict[str, int] = {}
    enroll, test = (number_speakers(side, numbers) for side in (resolved.enroll, resolved.test))
    if enroll is None:
        return []

    def count(trials: NDArray[np.bool_], both_sides: bool = False) -> list[int]:
        counts = np.bincount(enroll[trials], minlength=len(numbers))
        if both_sides and test is not None:
            counts += np.bincount(test[trials & (test != enroll)], minlength=len(numbers))
        return [int(each) for each in counts]

    columns = (
        *(count(labels & ~accepted), count(labels)),
        *(count(~labels & accepted, both_sides=True), count(~labels, both_sides=True)),
    )
    speakers = [Speaker(*row) for row in zip(numbers, *columns, strict=True)]
    erring = [each for each in speakers if each.name and each.misses + each.false_alarms]
    return sorted(erring, key=lambda each: -each.misses - each.false_alarms)[:SHOWN]
