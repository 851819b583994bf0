"""The job that calibrates a score file and turns it into error rates."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from xvecflow.backend.evaluation import Evaluation, costs, error_rates, histogram, write_evaluation
from xvecflow.backend.speakers import number_speakers
from xvecflow.backend.tuning import first_durations, score_columns, tune
from xvecflow.config.calibration import CalibrationSettings
from xvecflow.corpus.trials.resolved import ResolvedTrials
from xvecflow.formats.atomic import write_text
from xvecflow.formats.scores import UNSCORED, write_scores

logger = logging.getLogger(__name__)


def evaluate_scores(
    scores: Path,
    trials: Path,
    output: Path,
    model: str,
    layer: str,
    backend: str,
    name: str,
    llrs: Path | None = None,
    tune_on: str | None = None,
    calibration: CalibrationSettings | None = None,
    tuning_trials: Path | None = None,
    tuning_scores: Sequence[Path] = (),
    durations: Sequence[Path] = (),
    tuning_durations: Sequence[Path] = (),
) -> None:
    """Measure the scores of the trial list called `name`.

    They are calibrated on the list called `tune_on`, if there is one, and written to `llrs`.
    """
    resolved, fitted = ResolvedTrials.load(trials), None
    values = score_columns([scores], resolved)[:, 0]
    if tune_on and tuning_trials:
        fitted = tune(tune_on, tuning_trials, tuning_scores, tuning_durations, calibration)
    ratios = fitted.llrs(values, first_durations(durations)) if fitted else None
    if llrs and ratios is not None:
        write_scores(llrs, resolved.enroll.name_per_trial(), resolved.test.name_per_trial(), ratios)
    elif llrs and tune_on:
        write_text(llrs, "")
    elif llrs:
        # Ratios of an earlier config would pass for those of these scores.
        llrs.unlink(missing_ok=True)
    measured = measure((model, layer, backend), name, resolved, values, ratios)
    write_evaluation(output, measured.model_copy(update={"calibration": fitted}))


def measure(
    system: tuple[str, str, str],
    name: str,
    resolved: ResolvedTrials,
    scores: NDArray[np.float64],
    llrs: NDArray[np.float64] | None,
) -> Evaluation:
    labels, rates = resolved.labels, None
    numbers: dict[str, int] = {}
    enroll_speakers = number_speakers(resolved.enroll, numbers)
    speakers = len(numbers) if enroll_speakers is not None else None
    if labels is not None and labels.any() and not labels.all():
        rates = error_rates(
            scores, labels, enroll_speakers, number_speakers(resolved.test, numbers)
        )
    elif labels is not None:
        logger.warning("The list '%s' has only one kind of trial, so no error rates.", name)
    model, layer, backend = system
    return Evaluation(
        model=model,
        layer=layer,
        backend=backend,
        trials=name,
        count=len(scores),
        targets=None if labels is None else int(labels.sum()),
        unscored=int(np.count_nonzero(scores == UNSCORED)),
        speakers=speakers,
        rates=rates,
        histogram=histogram(scores, labels),
        costs=None if llrs is None or labels is None else costs(llrs, labels),
    )
