"""Fitting a calibration to the score files of a labelled list."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from xvecflow.backend.calibration import Calibration, Durations, fit_calibration
from xvecflow.config.calibration import CalibrationSettings
from xvecflow.corpus.trials.resolved import ResolvedTrials
from xvecflow.formats.durations import read_durations
from xvecflow.formats.scores import read_scores
from xvecflow.formats.versioned import damaged

logger = logging.getLogger(__name__)


def tune(
    name: str,
    trials: Path,
    scores: Sequence[Path],
    durations: Sequence[Path],
    settings: CalibrationSettings | None,
) -> Calibration | None:
    """Fit on the list called `name`, with a score file for each system to combine."""
    resolved, fitted = ResolvedTrials.load(trials), None
    if resolved.labels is not None:
        columns, prior = score_columns(scores, resolved), (settings or CalibrationSettings()).prior
        fitted = fit_calibration(
            columns, resolved.labels, name, _speakers(resolved), prior, first_durations(durations)
        )
    if fitted is None:
        logger.warning("The list '%s' lacks scored trials of both kinds: no calibration.", name)
    elif not any(fitted.slopes):
        logger.warning("%s: is no better than chance, so the ratios ignore the scores.", scores[0])
    return fitted


def score_columns(files: Sequence[Path], resolved: ResolvedTrials) -> NDArray[np.float64]:
    columns, count = [read_scores(path) for path in files], len(resolved.test.of_trial)
    for path, values in zip(files, columns, strict=True):
        if len(values) != count:
            raise damaged(path, f"{len(values)} scores for {count} trials")
    return np.column_stack(columns)


def first_durations(files: Sequence[Path]) -> Durations | None:
    """Systems that are fused heard the same audio, so the first one's durations serve."""
    return Durations(*read_durations(files[0])) if files else None


def _speakers(resolved: ResolvedTrials) -> float:
    """Count the enrolled speakers. For n enrollments without labels, guess the root of n."""
    speakers = resolved.enroll.speakers
    return len(set(speakers) - {""}) + math.sqrt(speakers.count(""))
