"""Calibration and fusion: from the scores of one or more systems to log-likelihood ratios."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel, ConfigDict, Field

from xvecflow.arrays import Float64s
from xvecflow.backend.quality import QualityTerms
from xvecflow.formats.scores import UNSCORED

# L2 penalties, which are divided by the number of speakers: that, more than the number of trials,
# limits what a list can show. Without a penalty, a list with no errors would give infinite ratios.
_SCORE_PENALTY, _DURATION_PENALTY, _QUALITY_PENALTY = 0.03, 0.2, 0.2
# Columns are standardised before the fit, with these floors on their standard deviations: for
# scores, a share of the gap between the target and non-target means; for log durations, a constant.
_MIN_SHARE_OF_GAP, _MIN_LOG_DEVIATION = 1 / 8, 0.5
# The share of target trials that score like non-targets: its range in the fit, and its first value.
_ODD_SHARES, _FIRST_ODD_SHARE = (1e-5, 0.1), 0.02
# That share rests on a few odd recordings, and other audio may have none. For true shares from 0 to
# the fitted one, the worst loss in Cllr is least with a floor that is lower by this much.
_FLOOR_MARGIN = 1.0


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
    """A map from scores to log-likelihood ratios. It is linear, but for `quality` and `floor`."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    fitted_on: str
    """The name of the trial list."""
    slopes: tuple[float, ...] = Field(min_length=1)
    """One for each system. They are never negative."""
    offset: float
    duration: DurationTerms | None = None
    quality: QualityTerms | None = None
    floor: float | None = None
    """The log-likelihood ratio that ever lower scores approach."""

    def llrs(
        self, scores: ArrayLike, durations: Durations | None = None, quality: Float64s | None = None
    ) -> Float64s:
        """Return natural log-likelihood ratios. An unscored trial stays unscored.

        With several systems, `scores` has a column for each. `quality` is from `measure_tests`;
        without it, the tests are taken to be like those of the tuning list itself.
        """
        values = np.asarray(scores, dtype=np.float64)
        columns = values[..., None] if len(self.slopes) == 1 else values
        llrs = columns @ np.array(self.slopes)
        llrs = (self.quality.apply(llrs, quality) if self.quality else llrs) + self.offset
        if self.duration:
            if durations is None:
                raise ValueError("This calibration needs the durations of each trial's sides.")
            llrs = llrs + _log_seconds(durations, self.duration.bounds) @ self.duration.weights
        if self.floor is not None:
            llrs = np.logaddexp(llrs, self.floor)
        return np.where((columns == UNSCORED).any(axis=-1), UNSCORED, llrs)


def fit_calibration(
    scores: Float64s,
    labels: NDArray[np.bool_],
    name: str,
    speakers: float,
    prior: float = 0.5,
    durations: Durations | None = None,
    *,
    floor: bool = False,
    quality: Float64s | None = None,
    is_copy: NDArray[np.bool_] | None = None,
) -> Calibration | None:
    """Fit on the scored trials of the list `name`. Return None without targets or non-targets.

    `scores` may have a column for each of several systems. The fewer `speakers` the list has,
    the less confident are the ratios. `is_copy` marks the trials that are degraded copies of the
    others. All those together count as much as the list itself.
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

    is_clean = np.ones_like(labels) if is_copy is None else ~is_copy[scored]
    shares = np.where(is_clean, 1, max(1, is_clean.sum()) / max(1, (~is_clean).sum()))
    weights, offset = _fit_line(
        columns, units, systems, labels, prior, shares, penalties / speakers
    )
    measures = None if quality is None else QualityTerms.describing(quality[scored], is_clean)
    lowest = None
    if (floor or measures) and weights[:systems].any():
        # The slope turns about the score that lies halfway between the two kinds of trial.
        centres = (columns[labels].mean(axis=0) + columns[~labels].mean(axis=0)) / 2
        # A fusion's member may give every trial the same score.
        units = np.where(np.ptp(columns, axis=0) > 0, units, np.inf)
        standard = (columns - centres) / units
        known = np.zeros((len(labels), 0))
        if measures and quality is not None:
            known = measures.standardise(quality[scored])
        curve = _fit_curve(
            _Columns(standard[:, :systems], np.hstack([standard[:, systems:], known]), known),
            labels,
            prior,
            shares,
            np.append(penalties, [_QUALITY_PENALTY] * 2 * known.shape[1]) / speakers,
            floor,
        )
        weights = np.append(curve.slopes, curve.shifts)[: len(units)] / units
        offset = curve.offset - float(weights @ centres)
        lowest = curve.floor - _FLOOR_MARGIN if floor else None
        if measures:
            pivot = float(weights[:systems] @ centres[:systems])
            shifts = curve.shifts[len(units) - systems :]
            measures = measures.weighted(shifts, curve.steepenings, pivot)
    terms = DurationTerms(weights=(weights[-2], weights[-1]), bounds=bounds) if durations else None
    slopes = tuple(weights[:systems].tolist())
    return Calibration(
        fitted_on=name, slopes=slopes, offset=offset, duration=terms, quality=measures, floor=lowest
    )


def _fit_line(
    columns: Float64s,
    units: Float64s,
    systems: int,
    labels: NDArray[np.bool_],
    prior: float,
    shares: Float64s,
    penalties: Float64s,
) -> tuple[Float64s, float]:
    """Return a weight for each column, and the offset. The first `systems` columns are scores."""
    centres, weights = columns.mean(axis=0), np.zeros(len(units))
    used = np.ptp(columns, axis=0) > 0
    while True:
        standard = (columns[:, used] - centres[used]) / units[used]
        found, offset = fit_logistic(standard, labels, prior, penalties[used], shares)
        weights[used] = found / units[used]
        # A small list may give a system a negative slope. That system is left out.
        worst = np.argmin((weights * units)[:systems])
        if weights[worst] >= 0:
            return weights, offset - float(weights @ centres)
        used[worst], weights[worst] = False, 0


class _Columns(NamedTuple):
    scores: Float64s
    shifting: Float64s
    steepening: Float64s


class _Curve(NamedTuple):
    slopes: Float64s
    shifts: Float64s
    steepenings: Float64s
    offset: float
    floor: float


def _fit_curve(
    columns: _Columns,
    labels: NDArray[np.bool_],
    prior: float,
    shares: Float64s,
    penalties: Float64s,
    floor: bool,
) -> _Curve:
    """Minimise the same loss as `fit_logistic`, for ratios of the form

    exp(floor) + exp(scores @ slopes * exp(steepening @ steepenings) + shifting @ shifts + offset).
    """
    from scipy.optimize import minimize
    from scipy.special import expit

    ends = np.cumsum([each.shape[1] for each in columns])
    weights, signs = _trial_weights(labels, prior, shares), np.where(labels, 1, -1)
    penalties, prior_odds = np.append(penalties, [0, 0]), math.log(prior / (1 - prior))

    def curve(values: Float64s) -> _Curve:
        slopes, shifts, steepenings, (offset, share) = np.split(values, ends)
        return _Curve(slopes, shifts, steepenings, offset, math.log(share) if floor else -math.inf)

    def loss(values: Float64s) -> tuple[float, Float64s]:
        now = curve(values)
        factor = np.exp(columns.steepening @ now.steepenings)
        scaled = columns.scores @ now.slopes * factor
        line = scaled + columns.shifting @ now.shifts + now.offset
        llrs = np.logaddexp(line, now.floor)
        margins = signs * (llrs + prior_odds)
        by_llr = -weights * signs * expit(-margins)
        by_line = by_llr * np.exp(line - llrs)
        by_share = by_llr @ np.exp(-llrs) if floor else 0
        parts = zip((by_line * factor, by_line, by_line * scaled), columns, strict=True)
        gradient = np.r_[*(a @ b for a, b in parts), by_line.sum(), by_share]
        value = weights @ np.logaddexp(0, -margins) + penalties @ values**2 / 2
        return float(value), gradient + penalties * values

    bounds = [(0, None)] * ends[0] + [(None, None)] * (ends[-1] - ends[0] + 1) + [_ODD_SHARES]
    start = np.r_[np.full(ends[0], 1 / ends[0]), np.zeros(ends[-1] - ends[0] + 1), _FIRST_ODD_SHARE]
    return curve(minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-10).x)


def _trial_weights(labels: NDArray[np.bool_], prior: float, shares: Float64s) -> Float64s:
    entropy = -prior * np.log(prior) - (1 - prior) * np.log1p(-prior)
    of_kind = np.where(labels, prior / shares[labels].sum(), (1 - prior) / shares[~labels].sum())
    weights: Float64s = shares * of_kind / entropy
    return weights


def fit_logistic(
    columns: Float64s,
    labels: NDArray[np.bool_],
    prior: float,
    penalties: Float64s,
    shares: Float64s | None = None,
) -> tuple[Float64s, float]:
    """Return the weights and offset of a logistic regression that gives log-likelihood ratios.

    They minimise the prior-weighted cross entropy, divided by the entropy of `prior`, plus
    `penalties @ weights**2 / 2`. Within its kind, a trial counts in proportion to `shares`.
    """
    if not len(penalties):
        return np.zeros(0), 0.0
    # Imported here: it takes a second, and applying a calibration does not need it.
    from sklearn.linear_model import LogisticRegression

    trial_weights = _trial_weights(
        labels, prior, np.ones(len(labels)) if shares is None else shares
    )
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
