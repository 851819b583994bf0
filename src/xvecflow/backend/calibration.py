"""Calibration and fusion: from the scores of one or more systems to log-likelihood ratios."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel, ConfigDict, Field

from xvecflow.arrays import Float64s
from xvecflow.formats.scores import UNSCORED

# Penalties on weights, for one speaker's worth of trials: a list tells about as much as it has
# speakers, however many trials it makes of them. Without a penalty, a list with no errors
# would give infinite ratios.
_SCORE_PENALTY, _DURATION_PENALTY = 0.03, 0.2
# Weights are penalised per standard deviation, which must not be taken as smaller than these:
# a share of the gap between the two kinds of score, and a spread of the logarithms of seconds.
_LEAST_SHARE_OF_GAP, _LEAST_LOG_DEVIATION = 1 / 8, 0.5

_MOST_STEPS = 100
_TOLERANCE = 1e-13


class Durations(NamedTuple):
    """Seconds of audio on each trial's sides. A model of several utterances has their sum."""

    enroll: ArrayLike
    test: ArrayLike


class DurationTerms(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    weights: tuple[float, float]
    """Of the logarithms of the shorter and of the longer side's seconds."""
    bounds: tuple[float, float]
    """The seconds met in the fit. Others count as the nearest of these."""


class Calibration(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    fitted_on: str
    """The name of the trial list."""
    slopes: tuple[float, ...] = Field(min_length=1)
    """One for each system. None is negative."""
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
    """Fit on the scored trials of the list `name`, or return None if they are of one kind.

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
    units = np.maximum(within, _LEAST_SHARE_OF_GAP * np.abs(gap))
    penalties = np.full(systems, _SCORE_PENALTY)
    if durations:
        seconds = np.array(durations, dtype=np.float64)[:, scored]
        bounds = (float(seconds.min()), float(seconds.max()))
        logs = _log_seconds(Durations(*seconds), bounds)
        columns = np.hstack([columns, logs])
        units = np.append(units, np.maximum(logs.std(axis=0), _LEAST_LOG_DEVIATION))
        penalties = np.append(penalties, [_DURATION_PENALTY] * 2)

    centres, weights = columns.mean(axis=0), np.zeros(len(units))
    used = np.ptp(columns, axis=0) > 0
    while True:
        standard = (columns[:, used] - centres[used]) / units[used]
        found, offset = fit_logistic(standard, labels, prior, penalties[used] / speakers)
        weights[used] = found / units[used]
        # A better score must never speak against a match, whatever a small list suggests.
        worst = np.argmin((weights * units)[:systems])
        if weights[worst] >= 0:
            break
        used[worst], weights[worst] = False, 0
    terms = DurationTerms(weights=(weights[-2], weights[-1]), bounds=bounds) if durations else None
    slopes, offset = tuple(weights[:systems].tolist()), offset - float(weights @ centres)
    return Calibration(fitted_on=name, slopes=slopes, offset=offset, duration=terms)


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


def fit_logistic(
    columns: Float64s, labels: NDArray[np.bool_], prior: float, penalties: Float64s
) -> tuple[Float64s, float]:
    """Return the weights and offset that give log-likelihood ratios.

    They minimise the cross entropy at `prior`, as a share of the prior's own entropy, plus
    `penalties @ weights**2 / 2`.
    """
    entropy = -prior * np.log(prior) - (1 - prior) * np.log1p(-prior)
    shares = np.where(labels, prior / labels.sum(), (1 - prior) / (~labels).sum()) / entropy
    signed = np.column_stack([columns, np.ones(len(labels))]) * np.where(labels, 1, -1)[:, None]
    ridge, log_odds = np.append(penalties, 0), np.log(prior / (1 - prior))

    def cost(weights: Float64s) -> float:
        return float(shares @ np.logaddexp(0, -signed @ weights) + ridge @ weights**2 / 2)

    weights = np.append(np.zeros(len(penalties)), log_odds)
    for _ in range(_MOST_STEPS):
        wrong = np.exp(-np.logaddexp(0, signed @ weights))
        gradient = ridge * weights - (shares * wrong) @ signed
        hessian = signed.T * (shares * wrong * (1 - wrong)) @ signed + np.diag(ridge)
        step, before = np.linalg.solve(hessian, gradient), cost(weights)
        while gradient @ step > _TOLERANCE and cost(weights - step) >= before:
            step /= 2
        if gradient @ step <= _TOLERANCE:
            break
        weights = weights - step
    return weights[:-1], float(weights[-1] - log_odds)
