"""The jobs that calibrate, fuse and evaluate score files."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from xvecflow.backend.calibration import (
    Calibration,
    Durations,
    average_standardised,
    fit_calibration,
)
from xvecflow.backend.evaluation import (
    Evaluation,
    costs,
    error_rates,
    histogram,
    number_speakers,
    read_choice,
    write_evaluation,
)
from xvecflow.backend.quality import of_fusion
from xvecflow.config.backends import CalibrationSettings
from xvecflow.corpus.trials.resolved import ResolvedTrials
from xvecflow.formats.atomic import write_text
from xvecflow.formats.scores import (
    UNSCORED,
    read_durations,
    read_scores,
    read_trial_quality,
    write_scores,
)
from xvecflow.formats.versioned import damaged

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
    tuning_trials: Sequence[Path] = (),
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
    ratios = _llrs(fitted, values, durations) if fitted else None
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
    """Evaluate the scores of `system`, which is a model, a layer and a back end."""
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


def fuse_scores(
    scores: list[Path],
    trials: Path,
    systems: list[Path],
    output: Path,
    evaluation: Path,
    members: list[str],
    candidates: list[str],
    model: str,
    layer: str,
    backend: str,
    name: str,
    tune_on: str | None = None,
    calibration: CalibrationSettings | None = None,
    tuning_trials: Sequence[Path] = (),
    tuning_scores: Sequence[Path] = (),
    durations: Sequence[Path] = (),
    tuning_durations: Sequence[Path] = (),
) -> None:
    """Fuse `members`: each is model/layer/backend, or a model whose folder is among `systems`.

    Scores and durations have a file for each of `candidates`, on each list in turn.
    """
    chosen = {c.model: f"{c.model}/{c.layer}/{c.backend}" for c in map(read_choice, systems)}
    fused = [chosen.get(member, member) for member in members]

    def of_members(files: Sequence[Path]) -> list[Path]:
        starts = range(0, len(files), len(candidates))
        return [files[start + candidates.index(each)] for start in starts for each in fused]

    resolved, fitted = ResolvedTrials.load(trials), None
    columns = score_columns(of_members(scores), resolved)
    if tune_on and tuning_trials:
        fitted = tune(
            tune_on,
            tuning_trials,
            of_members(tuning_scores),
            of_members(tuning_durations),
            calibration,
        )
    if fitted:
        values = _llrs(fitted, columns, of_members(durations))
    else:
        values = average_standardised(columns)
    write_scores(output, resolved.enroll.name_per_trial(), resolved.test.name_per_trial(), values)
    measured = measure((model, layer, backend), name, resolved, values, values if fitted else None)
    details = {"calibration": fitted, "members": fused}
    write_evaluation(evaluation, measured.model_copy(update=details))


def tune(
    name: str,
    trials: Sequence[Path],
    scores: Sequence[Path],
    durations: Sequence[Path],
    settings: CalibrationSettings | None,
) -> Calibration | None:
    """Fit a calibration on `trials`: the list called `name`, and any degraded copies of it.

    Scores and durations have a file for each system to fuse, on each list in turn.
    """
    resolved, fitted = ResolvedTrials.load(trials[0]), None
    settings, systems = settings or CalibrationSettings(), len(scores) // len(trials)
    lists = [slice(start, start + systems) for start in range(0, len(scores), systems)]
    if resolved.labels is not None:
        labels, seconds = np.tile(resolved.labels, len(lists)), None
        if settings.duration:
            seconds = Durations(*np.hstack([read_durations(durations[at][0]) for at in lists]))
        measures = [each for at in lists if (each := _quality(durations[at])) is not None]
        fitted = fit_calibration(
            np.vstack([score_columns(scores[at], resolved) for at in lists]),
            labels,
            name,
            _speakers(resolved),
            settings.prior,
            seconds,
            floor=settings.floor,
            quality=np.vstack(measures) if measures else None,
            is_copy=np.arange(len(labels)) >= len(resolved.labels),
        )
    if fitted is None:
        logger.warning("The list '%s' lacks scored trials of both kinds: no calibration.", name)
    elif not any(fitted.slopes):
        logger.warning("%s: is no better than chance, so the ratios ignore the scores.", scores[0])
    return fitted


def score_columns(files: Sequence[Path], resolved: ResolvedTrials) -> NDArray[np.float64]:
    """Read score files into a [trials, files] array."""
    columns, count = [read_scores(path) for path in files], len(resolved.test.of_trial)
    for path, values in zip(files, columns, strict=True):
        if len(values) != count:
            raise damaged(path, f"{len(values)} scores for {count} trials")
    return np.column_stack(columns)


def _llrs(
    fitted: Calibration, scores: NDArray[np.float64], durations: Sequence[Path]
) -> NDArray[np.float64]:
    # The first file's durations serve, since systems that are fused score the same audio.
    seconds = Durations(*read_durations(durations[0])) if durations else None
    return fitted.llrs(scores, seconds, _quality(durations))


def _quality(durations: Sequence[Path]) -> NDArray[np.float64] | None:
    members = [each for each in map(read_trial_quality, durations) if each is not None]
    return of_fusion(members) if members else None


def _speakers(resolved: ResolvedTrials) -> float:
    """Count the enrolled speakers. For n enrollments without labels, guess the root of n."""
    speakers = resolved.enroll.speakers
    return len(set(speakers) - {""}) + math.sqrt(speakers.count(""))
