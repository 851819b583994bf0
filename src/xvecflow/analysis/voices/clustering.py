"""Grouping unlabelled recordings by speaker, by average linkage on their cosines."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from xvecflow.analysis.voices.search import averaging, cells, components
from xvecflow.arrays import Float32s, Indexes
from xvecflow.diarization.clustering.labels import in_order
from xvecflow.diarization.clustering.linkage import MOST_AT_ONCE, link

# Chosen on development speakers: see docs/audit.md.
_LOWEST_ESTIMATE = 0.2
_ONE_VOICE = 0.5
_CLEAR_SILHOUETTE = 0.25

_THRESHOLD_STEP = 0.01
# A round takes only the best of the merges on offer, since a better partner may be in another cell.
_SHARE_TAKEN = 0.7
# The rounds end when this many in a row offer merges for less than this share of the clusters.
_IDLE_ROUNDS, _IDLE_SHARE = 2, 0.002
_MOST_ROUNDS = 40
_SCORES_PER_ROUND, _SMALLEST_CELL = 4 * 10**8, 1000


class Clusters(NamedTuple):
    labels: Indexes
    """From 0, in order of appearance."""
    threshold: float | None
    """None if the number of speakers was given."""
    is_doubtful: bool
    """Whether the threshold is an estimate that no clear clusters support."""


class Cut(NamedTuple):
    threshold: float
    quality: float


def cluster_voices(
    units: Float32s,
    *,
    threshold: float | None = None,
    speakers: int | None = None,
    most_at_once: int = MOST_AT_ONCE,
) -> Clusters:
    """Merge clusters until `speakers` remain, or none have a similarity of `threshold`.

    With neither, the threshold is estimated from `units`. Up to `most_at_once` rows are clustered
    exactly. More are first merged within cells of similar rows, and `units` is never copied.
    """
    labels, least, is_doubtful = np.arange(len(units)), speakers or 1, False
    if threshold is None and (speakers is None or len(units) > most_at_once):
        threshold, clarity = estimate_threshold(units, most_at_once)
        is_doubtful = speakers is None and clarity < _CLEAR_SILHOUETTE
    if threshold is not None:
        labels = _merge_in_cells(units, threshold, least, most_at_once, speakers is not None)
    if least < (count := labels.max() + 1) <= most_at_once:
        means = averaging(labels, count) @ units
        tree = link(means @ means.T, np.bincount(labels))
        labels = tree.labels(speakers or tree.count_at(threshold or 0))[labels]
    return Clusters(in_order(labels), None if speakers else threshold, is_doubtful)


def _merge_in_cells(
    units: Float32s, threshold: float, least: int, most_at_once: int, must_reach_least: bool
) -> Indexes:
    labels, random = np.arange(len(units)), np.random.default_rng(0)
    rounds = idle = 0
    while (count := labels.max() + 1) > max(most_at_once, least):
        is_done = idle >= _IDLE_ROUNDS or rounds >= _MOST_ROUNDS
        if is_done and not must_reach_least:
            break
        size = min(most_at_once, max(_SMALLEST_CELL, _SCORES_PER_ROUND // count))
        pairs = _merges_on_offer(units, labels, -math.inf if is_done else threshold, size, random)
        is_idle = len(pairs) < _IDLE_SHARE * count
        share = 1 if is_idle else _SHARE_TAKEN / 4 if is_done else _SHARE_TAKEN
        taken = min(math.ceil(share * len(pairs)), count - least)
        labels = components(pairs[:taken], count)[labels]
        rounds, idle = rounds + 1, idle + 1 if is_idle or is_done else 0
    return labels


def _merges_on_offer(
    units: Float32s, labels: Indexes, threshold: float, size: int, random: np.random.Generator
) -> Indexes:
    """Return the pairs of clusters that average linkage merges within each cell, best first."""
    sizes = np.bincount(labels)
    average = averaging(labels, len(sizes))
    pairs, heights = [np.zeros((0, 2), np.int64)], [np.zeros(0)]
    for rows in cells(lambda rows: average[rows] @ units, len(sizes), random, size):
        means = average[rows] @ units
        scores = means @ means.T
        np.fill_diagonal(scores, -np.inf)
        # A mean of scores under the threshold is under it too, so the others can never merge.
        if len(active := np.flatnonzero(scores.max(axis=1) >= threshold)) > 1:
            tree = link(scores[np.ix_(active, active)], sizes[rows[active]])
            wanted = tree.scores >= threshold
            pairs.append(rows[active][tree.pairs[wanted]])
            heights.append(tree.scores[wanted])
    return np.concatenate(pairs)[np.argsort(-np.concatenate(heights), kind="stable")]


def estimate_threshold(units: Float32s, most_at_once: int = MOST_AT_ONCE) -> Cut:
    """Return the threshold whose clusters have the best mean silhouette, and that silhouette.

    Many rows are sampled in two ways, and the clearer answer counts. A random sample suits few
    speakers. Among many it would hold nobody twice, unlike a sample of neighbouring cells.
    """
    samples, random = [np.arange(len(units))], np.random.default_rng(0)
    if len(units) > most_at_once:
        near: list[Indexes] = []
        for rows in cells(units.__getitem__, len(units), random, most_at_once // 2):
            if sum(map(len, near)) + len(rows) > most_at_once:
                break
            near.append(rows)
        samples = [random.choice(len(units), most_at_once, replace=False), np.concatenate(near)]
    cuts = [_clearest_cut(units[rows]) for rows in samples]
    return max(cuts, key=lambda cut: cut.quality)


def _clearest_cut(units: Float32s) -> Cut:
    tree = link(units @ units.T)
    # A silhouette needs two clusters and a pair, so it cannot find one speaker, or judge two rows.
    if len(units) < 3 or tree.scores[-1] >= _ONE_VOICE:
        return Cut(_ONE_VOICE, 0)
    return _best_cut(
        tree.count_at, lambda count: silhouette(units, tree.labels(count)), _LOWEST_ESTIMATE
    )


def silhouette(units: Float32s, labels: Indexes) -> float:
    """The mean silhouette by cosine distance. scikit-learn's would score all pairs for each cut."""
    sizes, rows = np.bincount(labels), np.arange(len(labels))
    if len(sizes) < 2:
        return 0.0
    distances = 1 - units @ (averaging(labels, len(sizes)) @ units).T
    own = distances[rows, labels] * sizes[labels] / np.maximum(sizes[labels] - 1, 1)
    distances[rows, labels] = np.inf
    other = distances.min(axis=1)
    widths = (other - own) / np.maximum(np.maximum(own, other), 1e-6)
    return float(np.mean(widths * (sizes[labels] > 1)))


def tune_threshold(units: Float32s, speakers: Indexes) -> Cut:
    """Return the threshold that best recovers known speakers, and its adjusted Rand index.

    Of many rows, a sample is used in which no speaker has more than a twentieth.
    """
    # Imported here, as it takes a second.
    from sklearn.metrics import adjusted_rand_score

    if len(units) > MOST_AT_ONCE:
        random = np.random.default_rng(0)
        order = random.permutation(len(units))
        keys = random.permutation(speakers.max() + 1)[speakers[order]]
        order, keys = order[keys.argsort(kind="stable")], np.sort(keys)
        places = np.arange(len(keys)) - keys.searchsorted(keys)
        rows = order[places < MOST_AT_ONCE // 20][:MOST_AT_ONCE]
        units, speakers = units[rows], speakers[rows]
    tree = link(units @ units.T)
    return _best_cut(tree.count_at, lambda n: adjusted_rand_score(speakers, tree.labels(n)), 0)


def _best_cut(
    count_at: Callable[[float], int], quality: Callable[[int], float], lowest: float
) -> Cut:
    """Of equally good thresholds, take the middle one."""
    thresholds = np.arange(lowest, 1, _THRESHOLD_STEP).round(2).tolist()
    qualities = np.array(list(map(cache(quality), map(count_at, thresholds))))
    best = np.flatnonzero(qualities == qualities.max())
    return Cut(thresholds[best[len(best) // 2]], float(qualities.max()))
