"""Detection errors of scored trials. Labels are true for targets; rates are fractions."""

import numpy as np
from numpy.typing import ArrayLike

from xvecflow.metrics.ranking import Rates, rank_trials

P_TARGET = 0.01


def equal_error_rate(scores: ArrayLike, labels: ArrayLike) -> float:
    """Return the rate at which misses equal false alarms, interpolated between thresholds."""
    return crossing(*rank_trials(scores, labels).error_rates())


def min_dcf(scores: ArrayLike, labels: ArrayLike, p_target: float = P_TARGET) -> float:
    """Return the lowest detection cost, as a share of the cost of the best fixed answer."""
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
    """Return the equal error rate of a curve that starts by rejecting everything."""
    gap = miss - false_alarm
    if gap[-1] > 0:
        # So many trials are unscored that no threshold brings the misses down far enough.
        return float(miss[-1])
    after = int(np.argmax(gap <= 0))
    share = gap[after] / (gap[after] - gap[after - 1])
    return float(miss[after] + share * (miss[after - 1] - miss[after]))


def lowest_cost(false_alarm: Rates, miss: Rates, p_target: float) -> float:
    if not 0 < p_target < 1:
        raise ValueError("p_target must lie between 0 and 1.")
    cost = p_target * miss + (1 - p_target) * false_alarm
    return float(cost.min() / min(p_target, 1 - p_target))
