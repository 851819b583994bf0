"""What log-likelihood ratios cost when they are taken at their word."""

import numpy as np
from numpy.typing import NDArray

from xvecflow.metrics.detection import P_TARGET, lowest_cost
from xvecflow.metrics.ranking import rank_trials

Llrs = NDArray[np.float64]
Labels = NDArray[np.bool_]


def bayes_threshold(p_target: float) -> float:
    """Return the log-likelihood ratio above which a match is the likelier answer."""
    return float(np.log((1 - p_target) / p_target))


def actual_dcf(llrs: Llrs, labels: Labels, p_target: float = P_TARGET) -> float:
    """Return the detection cost at the threshold that the prior dictates, scaled as minDCF is."""
    accepted = llrs > bayes_threshold(p_target)
    false_alarm, hit = (accepted[kind].mean(keepdims=True) for kind in (~labels, labels))
    return lowest_cost(false_alarm, 1 - hit, p_target)


def cllr(llrs: Llrs, labels: Labels) -> float:
    """Return the cross entropy at even odds, in bits. Always answering 0 costs 1."""
    nats = np.logaddexp(0, -llrs[labels]).mean() + np.logaddexp(0, llrs[~labels]).mean()
    return float(nats / (2 * np.log(2)))


def min_cllr(scores: Llrs, labels: Labels) -> float:
    """Return the Cllr after the best mapping that keeps the scores' order."""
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
