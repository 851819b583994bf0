"""Which system won on a list, and whether by more than the luck of its speakers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from xvecflow.analysis.results import Estimate, ListResults, Result
from xvecflow.backend.speakers import number_speakers
from xvecflow.corpus.trials.resolved import ResolvedTrials
from xvecflow.metrics.bootstrap import FEWEST_SPEAKERS, SpeakerTrials
from xvecflow.metrics.detection import crossing
from xvecflow.metrics.ranking import rank_trials

Scores = NDArray[np.float64]

_RESAMPLES = 400
# On long lists, fewer rivals are compared, and always the nearest.
_MOST_TRIALS_OF_RIVALS = 250_000


@dataclass(frozen=True)
class Rival:
    result: Result
    gap: Estimate
    """How far its EER lies above the winner's, in points."""

    @property
    def is_beaten(self) -> bool:
        return self.gap.interval is not None and self.gap.interval[0] > 0


@dataclass(frozen=True)
class Comparison:
    winner: Result
    rivals: list[Rival]
    """Nearest first."""
    left_out: int


def compare(
    trials: ListResults, resolved: ResolvedTrials, scores: Callable[[Result], Scores]
) -> Comparison | None:
    """Compare the models' systems and the fusions, or else the systems of the only model."""
    winner, *others = trials.leading if len(trials.leading) > 1 else trials.results
    if not others or winner.eer is None:
        return None
    near = others[: max(1, _MOST_TRIALS_OF_RIVALS // winner.evaluation.count)]
    eers, rivals = paired_eers([scores(each) for each in (winner, *near)], resolved), []
    for column, each in enumerate(near, start=1):
        interval = None
        if eers is not None:
            low, high = np.quantile(100 * (eers[:, column] - eers[:, 0]), (0.025, 0.975))
            interval = float(low), float(high)
        if each.eer:
            rivals.append(Rival(each, Estimate(each.eer.value - winner.eer.value, interval)))
    return Comparison(winner, rivals, len(others) - len(near))


def paired_eers(systems: Sequence[Scores], resolved: ResolvedTrials) -> NDArray[np.float64] | None:
    """Return a row for each draw of speakers, with every system's EER on those same speakers.

    None if there are too few labelled speakers.
    """
    numbers: dict[str, int] = {}
    enroll, test = (number_speakers(side, numbers) for side in (resolved.enroll, resolved.test))
    if enroll is None or resolved.labels is None:
        return None
    ranked = [SpeakerTrials(rank_trials(each, resolved.labels), enroll, test) for each in systems]
    if ranked[0].fewest_speakers() < FEWEST_SPEAKERS:
        return None
    random, speakers = np.random.default_rng(0), ranked[0].speakers
    rows: list[list[float]] = []
    while len(rows) < _RESAMPLES:
        draws = np.bincount(random.integers(speakers, size=speakers), minlength=speakers)
        curves = [each.error_rates(draws) for each in ranked]
        if all(curves):
            rows.append([crossing(*curve) for curve in curves if curve])
    return np.array(rows)
