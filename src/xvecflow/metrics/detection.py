"""Metrics of speaker verification: EER, DCF, Cllr and DET curves.

Labels are true for target trials, and rates are fractions.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from xvecflow.errors import InputError
from xvecflow.formats.scores import UNSCORED

Rates = NDArray[np.float64]

P_TARGET = 0.01

Llrs = NDArray[np.float64]
Labels = NDArray[np.bool_]


@dataclass(frozen=True)
class Ranking:
    """Trials sorted by score, and how many of each kind every threshold accepts.

    Thresholds fall from above every score to the lowest, and accept tied trials together.
    """

    targets: NDArray[np.intp]
    """Positions of the target trials in the list, best score first."""
    nontargets: NDArray[np.intp]
    targets_accepted: NDArray[np.intp]
    """A count for each threshold."""
    nontargets_accepted: NDArray[np.intp]

    def error_rates(self) -> tuple[Rates, Rates]:
        """Return the false-alarm and miss rates at each threshold."""
        return (
            self.nontargets_accepted / len(self.nontargets),
            (len(self.targets) - self.targets_accepted) / len(self.targets),
        )

    def corners(self) -> "Ranking":
        """Drop the thresholds inside runs of one label, which lie on a straight line."""
        keep = np.ones(len(self.targets_accepted), dtype=bool)
        for accepted in (self.targets_accepted, self.nontargets_accepted):
            keep[1:-1] &= accepted[:-2] != accepted[2:]
        return replace(
            self,
            targets_accepted=self.targets_accepted[keep],
            nontargets_accepted=self.nontargets_accepted[keep],
        )


def rank_trials(scores: ArrayLike, labels: ArrayLike) -> Ranking:
    """Sort the trials; a true label marks a target. No threshold accepts an unscored trial."""
    values = np.asarray(scores, dtype=np.float64)
    is_target = np.asarray(labels, dtype=bool)
    if values.ndim != 1 or values.shape != is_target.shape:
        raise ValueError("Every trial needs one score and one label.")
    if np.isnan(values).any():
        raise ValueError("Scores must not be NaN.")
    if is_target.all() or not is_target.any():
        missing = "non-target" if is_target.any() else "target"
        raise InputError(f"The list has no {missing} trials. Error rates need both kinds.")

    order = np.argsort(values)[::-1]
    values, is_target = values[order], is_target[order]
    last_of_tie = np.append(values[:-1] != values[1:], True) & (values > UNSCORED)
    accepted = np.append(0, np.flatnonzero(last_of_tie) + 1)
    targets_accepted = np.append(0, np.cumsum(is_target))[accepted]
    return Ranking(
        order[is_target], order[~is_target], targets_accepted, accepted - targets_accepted
    )


def equal_error_rate(scores: ArrayLike, labels: ArrayLike) -> float:
    """Return the rate at which misses equal false alarms, interpolated between thresholds."""
    return crossing(*rank_trials(scores, labels).error_rates())


def min_dcf(scores: ArrayLike, labels: ArrayLike, p_target: float = P_TARGET) -> float:
    """Return minDCF, normalised by the cost of always accepting or always rejecting."""
    return lowest_cost(*rank_trials(scores, labels).error_rates(), p_target)


def det_points(scores: ArrayLike, labels: ArrayLike, most: int = 400) -> tuple[Rates, Rates]:
    """Return false-alarm and miss rates, evenly spaced along the curve on probit axes.

    False alarms rise and misses fall. The ends are included, so rates of 0 and 1 occur.
    """
    from scipy.special import ndtri

    if most < 2:
        raise ValueError("A curve needs at least two points.")
    ranking = rank_trials(scores, labels)
    false_alarm, miss = ranking.error_rates()
    if len(miss) <= most:
        return false_alarm, miss

    def steps(rates: Rates, trials: int) -> Rates:
        half_a_trial = 0.5 / (trials + 1)
        probits: Rates = ndtri(rates.clip(half_a_trial, 1 - half_a_trial))
        return np.diff(probits)

    lengths = np.hypot(
        steps(false_alarm, len(ranking.nontargets)), steps(miss, len(ranking.targets))
    )
    travelled = np.append(0, np.cumsum(lengths))
    kept = np.unique(np.searchsorted(travelled, np.linspace(0, travelled[-1], most)))
    return false_alarm[kept], miss[kept]


def crossing(false_alarm: Rates, miss: Rates) -> float:
    """Return the EER of a curve of error rates that starts by rejecting everything."""
    gap = miss - false_alarm
    if gap[-1] > 0:
        # So many trials are unscored that no threshold brings the misses down far enough.
        return float(miss[-1])
    after = int(np.argmax(gap <= 0))
    share = gap[after] / (gap[after] - gap[after - 1])
    return float(miss[after] + share * (miss[after - 1] - miss[after]))


def lowest_cost(false_alarm: Rates, miss: Rates, p_target: float) -> float:
    """Return the lowest normalised detection cost among the given operating points."""
    if not 0 < p_target < 1:
        raise ValueError("p_target must lie between 0 and 1.")
    cost = p_target * miss + (1 - p_target) * false_alarm
    return float(cost.min() / min(p_target, 1 - p_target))


def bayes_threshold(p_target: float) -> float:
    """Return the log-likelihood ratio above which a target is more probable than a non-target."""
    return float(np.log((1 - p_target) / p_target))


def actual_dcf(llrs: Llrs, labels: Labels, p_target: float = P_TARGET) -> float:
    """Return the normalised detection cost at the Bayes threshold."""
    accepted = llrs > bayes_threshold(p_target)
    false_alarm, hit = (accepted[kind].mean(keepdims=True) for kind in (~labels, labels))
    return lowest_cost(false_alarm, 1 - hit, p_target)


def cllr(llrs: Llrs, labels: Labels) -> float:
    """Return Cllr: the cross entropy at a prior of 0.5, in bits. Always answering 0 costs 1."""
    nats = np.logaddexp(0, -llrs[labels]).mean() + np.logaddexp(0, llrs[~labels]).mean()
    return float(nats / (2 * np.log(2)))


def min_cllr(scores: Llrs, labels: Labels) -> float:
    """Return Cllr after the best monotonic calibration."""
    false_alarm, miss = rank_trials(scores, labels).corners().error_rates()
    # Pool adjacent violators: from the best score down, the share of targets must fall.
    pools: list[tuple[float, float]] = []
    for targets, others in zip(
        (-np.diff(miss)).tolist(), np.diff(false_alarm).tolist(), strict=True
    ):
        while pools and pools[-1][0] * others <= targets * pools[-1][1]:
            earlier = pools.pop()
            targets, others = targets + earlier[0], others + earlier[1]
        pools.append((targets, others))
    bits = (share * np.log2(sum(pool) / share) for pool in pools for share in pool if share)
    return float(sum(bits) / 2)
