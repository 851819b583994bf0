"""Error rates on a thousand resamples of the speakers at once.

`bootstrap` goes through every trial for every resample, which suits one system on one list. Here
the trials are first counted by score and by speakers, so that many systems and many groups of
trials can be measured on the same resamples.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xvecflow.arrays import Float64s, Indexes
from xvecflow.metrics.bootstrap import FEWEST_SPEAKERS
from xvecflow.metrics.detection import P_TARGET, Labels, rank_trials

Draws = NDArray[np.uint8]
"""How often each speaker (a row) was drawn in each resample (a column)."""

RESAMPLES = 1000

# A curve with more corners than this is thinned, the more so the farther from its EER and minDCF.
_MOST_CORNERS = 400
_CELLS_PER_BLOCK = 1 << 21
_FEWEST_RESAMPLES_PER_BLOCK = 16


class Resampled(NamedTuple):
    """Fractions, one for each resample. They are NaN where there were too few speakers."""

    eer: Float64s
    min_dcf: Float64s
    miss: Float64s
    """At the given threshold, as is `false_alarm`."""
    false_alarm: Float64s


def draw_speakers(speakers: int, resamples: int = RESAMPLES) -> Draws:
    random, draws = np.random.default_rng(0), np.empty((resamples, speakers), np.uint8)
    for row in draws:
        row[:] = np.bincount(random.integers(speakers, size=speakers), minlength=speakers)
    return draws.T


def central_interval(values: Float64s) -> tuple[float, float] | None:
    """Return the bounds of the central 95% of the values that are not NaN, if there are any."""
    known = values[~np.isnan(values)]
    if not len(known):
        return None
    low, high = np.quantile(known, (0.025, 0.975))
    return float(low), float(high)


def resample_errors(
    scores: Float64s, labels: Labels, enroll: Indexes, test: Indexes, draws: Draws, threshold: float
) -> Resampled:
    """Measure trials whose speakers are given as rows of `draws`.

    A trial weighs as much as its enrolled speaker was drawn, times as much as its test speaker if
    it is a non-target of two different speakers. Scores from `threshold` up are accepted.
    """
    thresholds = np.unique([np.inf, threshold, *_telling_thresholds(scores, labels)])[::-1]
    # Each trial is accepted from this threshold on; one past the last means never.
    steps = np.searchsorted(-thresholds, -scores)
    hit, false_alarm = (
        _accepted_shares(steps[kind], len(thresholds), enroll[kind], other[kind], draws)
        for kind, other in ((labels, enroll), (~labels, test))
    )
    miss, at = 1 - hit, np.searchsorted(-thresholds, -threshold)
    costs = _costs(false_alarm, miss).min(axis=0)
    return Resampled(_crossings(false_alarm, miss), costs, miss[at], false_alarm[at])


def _costs(false_alarm: Float64s, miss: Float64s) -> Float64s:
    return miss + (1 - P_TARGET) / P_TARGET * false_alarm


def _telling_thresholds(scores: Float64s, labels: Labels) -> Float64s:
    """Return the scores at the corners of the DET curve, or at enough of them."""
    if labels.all() or not labels.any():
        return np.zeros(0)
    corners = rank_trials(scores, labels).corners()
    accepted = corners.targets_accepted + corners.nontargets_accepted
    if len(accepted) > _MOST_CORNERS:
        false_alarm, miss = corners.error_rates()
        centres = np.array(
            [np.abs(miss - false_alarm).argmin(), _costs(false_alarm, miss).argmin()]
        )
        offsets = np.geomspace(1, len(accepted) + 1, _MOST_CORNERS // 4).round().astype(int) - 1
        around = centres[:, None] + np.append(offsets, -offsets)
        accepted = accepted[np.unique(around.clip(0, len(accepted) - 1))]
    return np.sort(scores)[len(scores) - accepted[accepted > 0]]


def _accepted_shares(
    steps: Indexes, thresholds: int, enroll: Indexes, test: Indexes, draws: Draws
) -> Float64s:
    """Return the accepted share of the trials' weight, for each threshold and resample."""
    speakers, resamples = draws.shape
    if np.count_nonzero(np.bincount(np.append(enroll, test))) < FEWEST_SPEAKERS:
        return np.full((thresholds, resamples), np.nan)
    # Imported here because it is slow, and a list of few speakers does not need it.
    from scipy.sparse import csr_array

    # A cell is one step and one enrolled speaker. Its trials are counted by test speaker, with an
    # extra column that always weighs 1 for the trials that have one speaker on both sides.
    cells, cell_of = np.unique(steps * speakers + enroll, return_inverse=True)
    step_of, enrolled = np.divmod(cells, speakers)
    counts = csr_array(
        (np.ones(len(steps), np.float32), (cell_of, np.where(test == enroll, speakers, test))),
        shape=(len(cells), speakers + 1),
    )
    by_step = csr_array(
        (np.ones(len(cells), np.float32), (step_of, np.arange(len(cells)))),
        shape=(thresholds + 1, len(cells)),
    )
    sums = np.empty((thresholds + 1, resamples))
    width = max(_FEWEST_RESAMPLES_PER_BLOCK, _CELLS_PER_BLOCK // max(len(cells), speakers))
    for start in range(0, resamples, width):
        block = draws[:, start : start + width]
        weights = np.ones((speakers + 1, block.shape[1]), np.float32)
        weights[:-1] = block
        of_cells = counts @ weights
        of_cells *= weights[enrolled]
        sums[:, start : start + width] = by_step @ of_cells
    np.cumsum(sums, axis=0, out=sums)
    shares: Float64s = sums[:-1] / np.where(sums[-1] > 0, sums[-1], np.nan)
    return shares


def _crossings(false_alarm: Float64s, miss: Float64s) -> Float64s:
    """`detection.crossing`, for each column."""
    gap, columns = miss - false_alarm, np.arange(miss.shape[1])
    after = np.argmax(gap <= 0, axis=0)
    gaps, misses = (each[[after, after - 1], columns] for each in (gap, miss))
    with np.errstate(divide="ignore", invalid="ignore"):
        between = misses[0] + gaps[0] / (gaps[0] - gaps[1]) * (misses[1] - misses[0])
    rates: Float64s = np.where(gap[-1] > 0, miss[-1], between)
    return rates
