"""The errors of a system before and after refitting, on speakers that are left out of the fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xvecflow.analysis.operating_points import Errors, errors_at
from xvecflow.backend.evaluation import Costs, costs
from xvecflow.backend.refitting import LabelledTrials, Tuned, refit
from xvecflow.metrics.detection import equal_error_rate, min_dcf

CHECKED_RATE = 0.01

# With more folds, too few pairs of speakers would share one.
_MOST_FOLDS = 3


@dataclass(frozen=True)
class Figures:
    eer: float
    min_dcf: float
    costs: Costs | None
    """None without a calibration."""
    errors: Errors | None
    """At the threshold for `CHECKED_RATE`. None if the dev scores give none."""


class CrossValidation(NamedTuple):
    folds: int
    trials: int
    before: Figures
    after: Figures


def cross_validate(old: Tuned, data: LabelledTrials, centre: bool) -> CrossValidation:
    """Refit without each fold of speakers in turn, and pool the trials within the folds.

    `data` needs four speakers, of whom two have target trials.
    """
    speakers = len(data.speaker_means)
    folds = min(_MOST_FOLDS, speakers // 2)
    targets = np.bincount(data.speakers[data.enroll[data.labels]], minlength=speakers)
    # Speakers with targets are dealt out first, so that every fit has some.
    order = np.lexsort((np.random.default_rng(0).random(speakers), targets == 0))
    fold_of = (np.argsort(order) % folds)[data.speakers]
    held_out = [data.among(fold_of == fold) for fold in range(folds)]
    refitted = [
        refit(old, data.among(fold_of != fold), centre, larger_enrollments=False)
        for fold in range(folds)
    ]
    before, after = _pooled([old] * folds, held_out), _pooled(refitted, held_out)
    return CrossValidation(folds, sum(len(each.labels) for each in held_out), before, after)


def _pooled(systems: Sequence[Tuned], folds: Sequence[LabelledTrials]) -> Figures:
    scores, llrs, thresholds = [], [], []
    for system, fold in zip(systems, folds, strict=True):
        scores.append(fold.scores(system.backend))
        if system.calibration:
            quality = fold.quality(system.backend)
            llrs.append(system.calibration.llrs(scores[-1], fold.durations, quality))
        if system.dev_scores and (point := system.dev_scores.for_enrollment(1).point(CHECKED_RATE)):
            thresholds.append(np.full(len(fold.labels), point.threshold))
    pooled, labels = np.concatenate(scores), np.concatenate([fold.labels for fold in folds])
    has_llrs, has_thresholds = len(llrs) == len(folds), len(thresholds) == len(folds)
    return Figures(
        equal_error_rate(pooled, labels),
        min_dcf(pooled, labels),
        costs(np.concatenate(llrs), labels) if has_llrs else None,
        errors_at(np.concatenate(thresholds), pooled, labels) if has_thresholds else None,
    )
