"""Confidence intervals from resampling speakers, whose trials are not independent."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from xvecflow.arrays import Indexes
from xvecflow.metrics.detection import P_TARGET, Ranking, Rates, crossing, lowest_cost, rank_trials

# The target and the non-target trials each need this many speakers for a meaningful interval.
FEWEST_SPEAKERS = 5

_TRIALS_PER_BLOCK = 32768


@dataclass(frozen=True)
class Intervals:
    """The (low, high) bounds of 95% intervals. The EER is a fraction."""

    eer: tuple[float, float]
    min_dcf: tuple[float, float]


def speaker_intervals(
    scores: ArrayLike,
    labels: ArrayLike,
    enroll_speakers: ArrayLike,
    test_speakers: ArrayLike | None,
    *,
    resamples: int = 1000,
    seed: int = 0,
) -> Intervals | None:
    """Return percentile intervals, or None if there are too few speakers.

    The arrays give each trial's speakers, in one numbering for both sides. Without
    `test_speakers`, only the enrolled speakers are resampled.
    """
    ranking = rank_trials(scores, labels)
    trials = SpeakerTrials(ranking, enroll_speakers, test_speakers)
    if trials.fewest_speakers() < FEWEST_SPEAKERS:
        return None
    random = np.random.default_rng(seed)
    eers: list[float] = []
    costs: list[float] = []
    while len(eers) < resamples:
        drawn = random.integers(trials.speakers, size=trials.speakers)
        rates = trials.error_rates(np.bincount(drawn, minlength=trials.speakers))
        if rates is not None:
            eers.append(crossing(*rates))
            costs.append(lowest_cost(*rates, P_TARGET))
    # A minimum over thresholds is biased low, and more so on a resample. The interval therefore
    # reaches at least as far above the list's own cost as below it.
    low, high = _central_95(costs)
    mirrored = 2 * lowest_cost(*ranking.error_rates(), P_TARGET) - low
    return Intervals(_central_95(eers), (low, min(max(high, mirrored), 1.0)))


class SpeakerTrials:
    """Ranked trials, to be weighted by how often their speakers were drawn."""

    def __init__(
        self, ranking: Ranking, enroll_speakers: ArrayLike, test_speakers: ArrayLike | None
    ) -> None:
        self._ranking = ranking.corners()
        enroll = np.asarray(enroll_speakers)
        test = enroll if test_speakers is None else np.asarray(test_speakers)
        if not len(enroll) == len(test) == len(ranking.targets) + len(ranking.nontargets):
            raise ValueError("Every trial needs its speakers.")
        sides = (enroll[ranking.targets], enroll[ranking.nontargets], test[ranking.nontargets])
        names = np.unique(np.concatenate(sides))
        self.speakers = len(names)
        self._target, self._enroll, self._test = (np.searchsorted(names, side) for side in sides)
        # A speaker on both sides counts once: the test side gets a number that always weighs 1.
        self._test[self._test == self._enroll] = self.speakers

    def fewest_speakers(self) -> int:
        """Return the number of speakers of the kind of trial that has fewer."""
        nontarget = np.bincount(np.append(self._enroll, self._test))[: self.speakers]
        return int(min(np.count_nonzero(np.bincount(self._target)), np.count_nonzero(nontarget)))

    def error_rates(self, draws: Indexes) -> tuple[Rates, Rates] | None:
        """Return the false-alarm and miss rates, or None if one kind of trial was not drawn."""
        weights = np.append(draws, 1)
        hits, targets = _weigh(weights, self._ranking.targets_accepted, self._target)
        false_alarms, nontargets = _weigh(
            weights, self._ranking.nontargets_accepted, self._enroll, self._test
        )
        if not (targets and nontargets):
            return None
        return false_alarms / nontargets, (targets - hits) / targets


def _weigh(weights: Indexes, accepted: Indexes, *sides: Indexes) -> tuple[Indexes, int]:
    """Return the weight of the first `accepted` trials, for each such count, and of all."""
    sums = np.zeros_like(accepted)
    total = 0
    # Blocks that stay in the cache are several times faster than whole passes.
    for start in range(0, len(sides[0]), _TRIALS_PER_BLOCK):
        stop = start + _TRIALS_PER_BLOCK
        block = weights.take(sides[0][start:stop])
        for side in sides[1:]:
            block *= weights.take(side[start:stop])
        first, last = np.searchsorted(accepted, (start, stop), side="right")
        if first < last:
            sums[first:last] = total + block.cumsum()[accepted[first:last] - start - 1]
        total += int(block.sum())
    return sums, total


def _central_95(values: list[float]) -> tuple[float, float]:
    low, high = np.quantile(values, (0.025, 0.975))
    return float(low), float(high)
