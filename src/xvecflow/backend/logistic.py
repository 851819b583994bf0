"""Prior-weighted logistic regression on a few columns, by Newton's method.

scikit-learn has one penalty for all columns, and takes longer to import than this takes to run.
"""

import numpy as np
from numpy.typing import NDArray

from xvecflow.arrays import Float64s

_MOST_STEPS = 100
_TOLERANCE = 1e-13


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
