"""Calibration and fusion: from the scores of one or more systems to log-likelihood ratios."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel, ConfigDict, Field

from xvecflow.arrays import Float64s
from xvecflow.formats.scores import UNSCORED

# L2 penalties, which are divided by the number of speakers: that, more than the number of trials,
# limits what a list can show. Without a penalty, a list with no errors would give infinite ratios.
_SCORE_PENALTY, _DURATION_PENALTY = 0.03, 0.2
# Columns are standardised before the fit, with these floors on their standard deviations: for
# scores, a share of the gap between the target and non-target means; for log durations, a constant.
_MIN_SHARE_OF_GAP, _MIN_LOG_DEVIATION = 1 / 8, 0.5


class Durations(NamedTuple):
    """Seconds of audio on each trial's sides. A model of several utterances has their sum."""

    enroll: ArrayLike
    test: ArrayLike


class DurationTerms(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    weights: tuple[float, float]
    """The weights of the log durations of a trial's shorter and longer side."""
    bounds: tuple[float, float]
    """The range of seconds seen in the fit. Other durations are clipped to it."""


class Calibration(BaseModel):
    """A linear map from scores, and perhaps log durations, to log-likelihood ratios."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    fitted_on: str
    """The name of the trial list."""
    slopes: tuple[float, ...] = Field(min_length=1)
    """One for each system. They are never negative."""
    offset: float
    duration: DurationTerms | None = None

    def llrs(self, scores: ArrayLike, durations: Durations | None = None) -> Float64s:
        """Return natural log-likelihood ratios. An unscored trial stays unscored.

        With several systems, `scores` has a column for each.
        """
        values = np.asarray(scores, dtype=np.float64)
        columns = values[..., None] if len(self.slopes) == 1 else values
        llrs = columns @ np.array(self.slopes) + self.offset
        if self.duration:
            if durations is None:
                raise ValueError("This calibration needs the durations of each trial's sides.")
            llrs = llrs + _log_seconds(durations, self.duration.bounds) @ self.duration.weights
        return np.where((columns == UNSCORED).any(axis=-1), UNSCORED, llrs)


def fit_calibration(
    scores: Float64s,
    labels: NDArray[np.bool_],
    name: str,
    speakers: float,
    prior: float = 0.5,
    durations: Durations | None = None,
) -> Calibration | None:
    """Fit on the scored trials of the list `name`. Return None without targets or non-targets.

    `scores` may have a column for each of several systems. The fewer `speakers` the list has,
    the less confident are the ratios.
    """
    columns = scores.reshape(len(labels), -1)
    scored, systems = (columns != UNSCORED).all(axis=1), columns.shape[1]
    columns, labels = columns[scored], labels[scored]
    if labels.all() or not labels.any():
        return None
    within = np.sqrt((columns[labels].var(axis=0) + columns[~labels].var(axis=0)) / 2)
    gap = columns[labels].mean(axis=0) - columns[~labels].mean(axis=0)
    units = np.maximum(within, _MIN_SHARE_OF_GAP * np.abs(gap))
    penalties = np.full(systems, _SCORE_PENALTY)
    if durations:
        seconds = np.array(durations, dtype=np.float64)[:, scored]
        bounds = (float(seconds.min()), float(seconds.max()))
        logs = _log_seconds(Durations(*seconds), bounds)
        columns = np.hstack([columns, logs])
        units = np.append(units, np.maximum(logs.std(axis=0), _MIN_LOG_DEVIATION))
        penalties = np.append(penalties, [_DURATION_PENALTY] * 2)

    centres, weights = columns.mean(axis=0), np.zeros(len(units))
    used = np.ptp(columns, axis=0) > 0
    while True:
        standard = (columns[:, used] - centres[used]) / units[used]
        found, offset = fit_logistic(standard, labels, prior, penalties[used] / speakers)
        weights[used] = found / units[used]
        # A small list may give a system a negative slope. That system is left out.
        worst = np.argmin((weights * units)[:systems])
        if weights[worst] >= 0:
            break
        used[worst], weights[worst] = False, 0
    terms = DurationTerms(weights=(weights[-2], weights[-1]), bounds=bounds) if durations else None
    slopes, offset = tuple(weights[:systems].tolist()), offset - float(weights @ centres)
    return Calibration(fitted_on=name, slopes=slopes, offset=offset, duration=terms)


def fit_logistic(
    columns: Float64s, labels: NDArray[np.bool_], prior: float, penalties: Float64s
) -> tuple[Float64s, float]:
    """Return the weights and offset of a logistic regression that gives log-likelihood ratios.

    They minimise the prior-weighted cross entropy, divided by the entropy of `prior`, plus
    `penalties @ weights**2 / 2`.
    """
    if not len(penalties):
        return np.zeros(0), 0.0
    # Imported here: it takes a second, and applying a calibration does not need it.
    from sklearn.linear_model import LogisticRegression

    entropy = -prior * np.log(prior) - (1 - prior) * np.log1p(-prior)
    trial_weights = np.where(labels, prior / labels.sum(), (1 - prior) / (~labels).sum()) / entropy
    # scikit-learn has one penalty for all columns, so each column is scaled to fit its own.
    scales = penalties**-0.5
    model = LogisticRegression(C=1, solver="newton-cholesky", tol=1e-10)
    model.fit(columns * scales, labels, sample_weight=trial_weights)
    return model.coef_[0] * scales, float(model.intercept_[0] - np.log(prior / (1 - prior)))


def average_standardised(scores: Float64s) -> Float64s:
    """Fuse the columns without labels: each is first given zero mean and unit variance."""
    scored, fused = (scores != UNSCORED).all(axis=1), np.full(len(scores), UNSCORED)
    if scored.any():
        deviations = scores[scored].std(axis=0)
        standard = (scores[scored] - scores[scored].mean(axis=0)) / np.where(
            deviations, deviations, 1
        )
        fused[scored] = standard.mean(axis=1)
    return fused


def _log_seconds(durations: Durations, bounds: tuple[float, float]) -> Float64s:
    sides = np.stack(np.broadcast_arrays(*durations), axis=-1)
    logs: Float64s = np.log(np.sort(sides, axis=-1).clip(*bounds))
    return logs
