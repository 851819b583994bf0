"""What the scores show beyond error rates: which system is best, and where it errs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xvecflow.analysis.results import Estimate, ListResults, Result
from xvecflow.backend.evaluation import number_speakers
from xvecflow.backend.evaluation_stage import score_columns
from xvecflow.corpus.trials.resolved import ResolvedTrials
from xvecflow.formats.scores import UNSCORED
from xvecflow.metrics.bootstrap import FEWEST_SPEAKERS, SpeakerTrials
from xvecflow.metrics.detection import crossing, rank_trials

Scores = NDArray[np.float64]

_RESAMPLES = 400
# The bootstrap is slow on long lists, so there only the closest rivals are compared.
_MOST_TRIALS_OF_RIVALS = 250_000

SHOWN = 5


@dataclass(frozen=True)
class Rival:
    result: Result
    gap: Estimate
    """How far its EER lies above the winner's, in percentage points."""

    @property
    def is_beaten(self) -> bool:
        return self.gap.interval is not None and self.gap.interval[0] > 0


@dataclass(frozen=True)
class Comparison:
    winner: Result
    rivals: list[Rival]
    """The other systems, lowest EER first."""
    left_out: int
    """How many systems were not compared."""


def compare(
    trials: ListResults, resolved: ResolvedTrials, scores: Callable[[Result], Scores]
) -> Comparison | None:
    """Compare the models' systems and the fusions, or else the systems of the only model."""
    winner, *others = trials.leading if len(trials.leading) > 1 else trials.results
    if not others or winner.eer is None:
        return None
    near = others[: max(1, _MOST_TRIALS_OF_RIVALS // winner.evaluation.count)]
    eers, rivals = paired_eers([scores(each) for each in (winner, *near)], resolved), []
    for column, each in enumerate(near, start=1):
        interval = None
        if eers is not None:
            low, high = np.quantile(100 * (eers[:, column] - eers[:, 0]), (0.025, 0.975))
            interval = float(low), float(high)
        if each.eer:
            rivals.append(Rival(each, Estimate(each.eer.value - winner.eer.value, interval)))
    return Comparison(winner, rivals, len(others) - len(near))


def paired_eers(systems: Sequence[Scores], resolved: ResolvedTrials) -> NDArray[np.float64] | None:
    """Return a paired bootstrap: a row per resampling of speakers, with every system's EER.

    Return None if there are too few labelled speakers.
    """
    numbers: dict[str, int] = {}
    enroll, test = (number_speakers(side, numbers) for side in (resolved.enroll, resolved.test))
    if enroll is None or resolved.labels is None:
        return None
    ranked = [SpeakerTrials(rank_trials(each, resolved.labels), enroll, test) for each in systems]
    if ranked[0].fewest_speakers() < FEWEST_SPEAKERS:
        return None
    random, speakers = np.random.default_rng(0), ranked[0].speakers
    rows: list[list[float]] = []
    while len(rows) < _RESAMPLES:
        draws = np.bincount(random.integers(speakers, size=speakers), minlength=speakers)
        curves = [each.error_rates(draws) for each in ranked]
        if all(curves):
            rows.append([crossing(*curve) for curve in curves if curve])
    return np.array(rows)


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
    """Return a system's worst trials and speakers, at the threshold of its EER."""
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

    threshold = _eer_threshold(scores, labels)
    speakers = _worst_speakers(resolved, labels, scores >= threshold)
    return Mistakes(result, threshold, first(~labels, -scores), first(labels, scores), speakers)


def _eer_threshold(scores: NDArray[np.float64], labels: NDArray[np.bool_]) -> float:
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
    with_errors = [each for each in speakers if each.name and each.misses + each.false_alarms]
    return sorted(with_errors, key=lambda each: -each.misses - each.false_alarms)[:SHOWN]


@dataclass(frozen=True)
class Findings:
    """The comparison of systems on one trial list, and the best system's worst errors."""

    trials: ListResults
    comparison: Comparison | None
    mistakes: Mistakes | None


def read_findings(
    lists: list[ListResults], trials: Sequence[Path], scores: Sequence[Path]
) -> list[Findings]:
    """Each of `trials` is named for its list, and `scores` end in model/layer/backend/list."""
    resolved = {path.stem: path for path in trials}
    files = {(*path.parts[-4:-1], path.stem): path for path in scores}
    return [
        _findings(each, ResolvedTrials.load(resolved[each.name]), files)
        for each in lists
        if each.has_rates and each.name in resolved
    ]


def _findings(
    trials: ListResults, resolved: ResolvedTrials, files: dict[tuple[str, ...], Path]
) -> Findings:
    @cache
    def read(path: Path) -> Scores:
        return score_columns([path], resolved)[:, 0]

    def scores(result: Result) -> Scores:
        return read(files[*result.system, trials.name])

    best = trials.leading[0]
    return Findings(
        trials, compare(trials, resolved, scores), find_mistakes(best, resolved, scores(best))
    )
