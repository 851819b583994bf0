"""Trials sorted by score, and how many of each kind every threshold accepts."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from xvecflow.errors import InputError
from xvecflow.formats.scores import UNSCORED

Rates = NDArray[np.float64]


@dataclass(frozen=True)
class Ranking:
    """Thresholds fall from above every score to the lowest, and accept tied trials together."""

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
