"""The thresholds for some false-accept rates, and the errors that they give on each trial list."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xvecflow.analysis.results import ListResults, Result
from xvecflow.arrays import Float64s, Indexes
from xvecflow.backend.dev_scores import ImpostorScores, OperatingPoint, pairs_of
from xvecflow.backend.evaluation import Choice
from xvecflow.backend.evaluation_stage import score_columns
from xvecflow.corpus.trials.resolved import ResolvedTrials

_RATES = (0.1, 0.01, 0.001, 0.0001)


class Errors(NamedTuple):
    false_accepts: int
    nontargets: int
    misses: int
    targets: int

    @property
    def false_accept_rate(self) -> float:
        return self.false_accepts / self.nontargets

    @property
    def miss_rate(self) -> float:
        return self.misses / self.targets


def errors_at(threshold: float | Float64s, scores: Float64s, labels: NDArray[np.bool_]) -> Errors:
    """Count the errors when scores of `threshold` or more are accepted."""
    accepted = scores >= threshold
    kinds = (accepted & ~labels, ~labels, ~accepted & labels, labels)
    return Errors(*(int(each.sum()) for each in kinds))


def thresholds_of(
    scores: Float64s, labels: NDArray[np.bool_], pairs: Indexes
) -> dict[float, OperatingPoint]:
    """Return the threshold for each power of ten that the list is long enough for."""
    impostors = ImpostorScores.of(scores[~labels], pairs[~labels])
    points = {rate: impostors.point(rate) for rate in _RATES} if impostors else {}
    return {rate: point for rate, point in points.items() if point}


class ThresholdRow(NamedTuple):
    rate: float
    point: OperatingPoint
    errors: list[tuple[ListResults, Errors]]


@dataclass(frozen=True)
class ThresholdTable:
    """One model's chosen system, at thresholds that are set on the list `tuned_on`."""

    result: Result
    tuned_on: str
    rows: list[ThresholdRow]


def read_threshold_tables(
    lists: list[ListResults], choices: list[Choice], trials: Sequence[Path], scores: Sequence[Path]
) -> list[ThresholdTable]:
    """Each of `trials` is named for its list, and `scores` end in model/layer/backend/list."""
    named = {path.stem: path for path in trials}
    files = {(*path.parts[-4:-1], path.stem): path for path in scores}
    usable = {each.name: each for each in lists if each.has_rates and each.name in named}
    resolved = cache(lambda name: ResolvedTrials.load(named[name]))

    def labelled(result: Result, name: str) -> tuple[Float64s, NDArray[np.bool_]]:
        labels = resolved(name).labels
        assert labels is not None
        return score_columns([files[*result.system, name]], resolved(name))[:, 0], labels

    tables = []
    for choice in choices:
        if (dev := choice.chosen_on) is None or dev not in usable:
            continue
        (result,) = (each for each in usable[dev].chosen if each.system.model == choice.model)
        points = thresholds_of(*labelled(result, dev), pairs_of(resolved(dev)))
        rows = [ThresholdRow(rate, point, []) for rate, point in points.items()]
        for name, listed in usable.items() if rows else ():
            found = labelled(result, name)
            for row in rows:
                row.errors.append((listed, errors_at(row.point.threshold, *found)))
        tables += [ThresholdTable(result, dev, rows)] if rows else []
    return tables
