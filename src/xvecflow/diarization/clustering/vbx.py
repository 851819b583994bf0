"""VBx: a Bayesian HMM whose states are speakers, fitted by variational Bayes.

After Landini, Profant, Diez and Burget, "Bayesian HMM clustering of x-vector sequences (VBx) in
speaker diarization", Computer Speech & Language 71, 2022. A speaker is a point y ~ N(0, I), and
their x-vectors are N(sqrt(psi) y, I). Speakers who explain too little lose their windows.
"""

from typing import NamedTuple

import numpy as np

from xvecflow.arrays import Float64s
from xvecflow.backend.plda import Plda
from xvecflow.backend.steps import apply_steps
from xvecflow.diarization.clustering.inputs import ClusteringInput
from xvecflow.diarization.clustering.labels import (
    Labels,
    SpeakerCount,
    Vectors,
    blocks,
    directions,
    in_order,
    members_of,
)
from xvecflow.diarization.clustering.linkage import MOST_AT_ONCE, link


class Hyperparameters(NamedTuple):
    acoustic_scale: float
    """Fa, which makes up for windows that are not independent."""
    speaker_penalty: float
    """Fb. More gives fewer speakers."""
    loop_probability: float
    """The probability that a window has the same speaker as the one before."""
    initial_leak: float = 0.0
    """A window's initial weight for each other speaker, where that for its own speaker is 1. In a
    long recording, any such weight would swamp a speaker who says little."""


class SpeakerSpace(NamedTuple):
    features: Vectors
    """A row for each window. Their variance within a speaker is 1."""
    psi: Float64s
    """The variances between speakers."""


class _Statistics(NamedTuple):
    """For each speaker: the sum of the windows' posteriors, and of their features times those."""

    occupancy: Float64s
    sums: Float64s


# Chosen on development conversations and meetings: see docs/diarization.md.
_FOR_WINDOWS = Hyperparameters(0.6, 4, 0.9)
_START_SHARE, _MERGE_SHARE, _DIFFERENT_VOICE_QUANTILE = 0.65, 0.5, 0.1
_MOST_STARTED = 200
_MOST_ITERATIONS, _LEAST_GAIN, _LEAST_PRIOR = 40, 1e-6, 1e-9


def cluster(given: ClusteringInput) -> Labels:
    """Refine the clusters of average linkage. VBx can drop speakers, but cannot add any."""
    tree, clusters = given.linkage_and_count(_START_SHARE, given.different_voice_cosine)
    start = tree.labels(max(clusters, given.count.least))
    scorer = given.backend.scorer
    space = _plda_space(given, scorer) if isinstance(scorer, Plda) else _cosine_space(given)
    labels = infer(space, start, _FOR_WINDOWS, given.count)
    if labels is None:
        return tree.labels(given.count.least)
    return labels if given.threshold is not None else _merge_similar(given, in_order(labels))


def _merge_similar(given: ClusteringInput, labels: Labels) -> Labels:
    """Merge speakers who are nearer to the same-voice cosine than to that of strangers.

    The longer the recording, the more evidence VBx has to split one person by their mood or their
    distance from the microphone. A mean cosine does not grow with the length.
    """
    sizes = np.bincount(labels)
    if len(sizes) <= given.count.least:
        return labels
    means = np.array(
        [directions(given.backend, given.vectors[rows]).mean(axis=0) for rows in members_of(labels)]
    )
    cosines, pairs = means @ means.T, np.triu_indices(len(sizes), 1)
    weights = np.outer(sizes, sizes)[pairs]
    strangers = np.quantile(
        cosines[pairs], _DIFFERENT_VOICE_QUANTILE, weights=weights, method="inverted_cdf"
    )
    tree = link(cosines, sizes)
    floor = _stranger_cosine(max(0.0, float(strangers)), given.same_voice_cosine or 0)
    count = tree.count_at(given.cosine_between(floor, _MERGE_SHARE))
    return tree.labels(max(count, given.count.least))[labels]


def _stranger_cosine(lowest: float, same_voice: float) -> float:
    """Discount the cosine of the least similar speakers, who may be one person too.

    It is halved, unless a shared room keeps every cosine high. Strangers need be no farther below
    the same-voice cosine than that is below 1.
    """
    return min(lowest, max(lowest / 2, 2 * same_voice - 1))


def _plda_space(given: ClusteringInput, plda: Plda) -> SpeakerSpace:
    features = np.empty((len(given.vectors), len(plda.psi)), np.float32)
    for rows in blocks(len(features), MOST_AT_ONCE):
        prepared = apply_steps(given.backend.steps, given.vectors[rows].astype(np.float64))
        features[rows] = (prepared - plda.mean) @ plda.transform.T
    return SpeakerSpace(features, plda.psi)


def _cosine_space(given: ClusteringInput) -> SpeakerSpace:
    """Model unit vectors with an isotropic PLDA, in which the same-voice cosine is the share of the
    variance that lies between speakers."""
    units = np.concatenate(
        [
            directions(given.backend, given.vectors[rows]).astype(np.float32)
            for rows in blocks(len(given.vectors), MOST_AT_ONCE)
        ]
    )
    between, size = float(np.clip(given.same_voice_cosine or 0, 0.05, 0.95)), units.shape[1]
    units *= np.sqrt(size / (1 - between))
    return SpeakerSpace(units, np.full(size, between / (1 - between)))


def infer(
    space: SpeakerSpace, start: Labels, hyper: Hyperparameters, count: SpeakerCount
) -> Labels | None:
    """Refine the labels `start`, and return the last labels whose speaker count was within `count`.

    If it converges on too many speakers, it drops the smallest and goes on. None means that the
    count was never within bounds.
    """
    statistics = _initial_statistics(space, start, hyper, max(_MOST_STARTED, count.least))
    priors = np.full(len(statistics.sums), 1 / len(statistics.sums))
    labels, bound, iterations = None, -np.inf, 0
    while True:
        last = bound
        found, statistics, drawn, bound = _iterate(space, statistics, priors, hyper)
        sizes = np.bincount(found, minlength=len(priors))
        speakers, iterations = int(np.count_nonzero(sizes)), iterations + 1
        if speakers < count.least:
            return labels
        is_within = speakers == count.clip(speakers)
        labels = found if is_within else labels
        kept = np.flatnonzero((drawn > _LEAST_PRIOR * drawn.sum()) | (sizes > 0))
        if iterations >= _MOST_ITERATIONS or bound - last < _LEAST_GAIN:
            if is_within:
                return labels
            kept = np.argsort(-sizes, kind="stable")[: count.most]
            bound, iterations = -np.inf, 0
        statistics = _Statistics(statistics.occupancy[kept], statistics.sums[kept])
        priors = drawn[kept] / drawn[kept].sum()


def _initial_statistics(
    space: SpeakerSpace, start: Labels, hyper: Hyperparameters, most: int
) -> _Statistics:
    """Start from the `most` largest clusters, since a long recording has many of outliers."""
    speakers = np.argsort(-np.bincount(start), kind="stable")[:most]
    occupancy, sums = np.zeros(len(speakers)), np.zeros((len(speakers), len(space.psi)))
    for rows in blocks(len(start), MOST_AT_ONCE):
        weights = np.where(start[rows, None] == speakers, 1, hyper.initial_leak)
        weights /= 1 + (len(speakers) - 1) * hyper.initial_leak
        occupancy += weights.sum(axis=0)
        sums += weights.T @ space.features[rows]
    return _Statistics(occupancy, sums)


def _iterate(
    space: SpeakerSpace, statistics: _Statistics, priors: Float64s, hyper: Hyperparameters
) -> tuple[Labels, _Statistics, Float64s, float]:
    """Update the speakers, then the windows. Return the labels, the new statistics, how often each
    speaker is drawn, and the evidence's lower bound without its constant."""
    (features, psi), (fa, fb, loop, _) = space, hyper
    variances = 1 / (1 + fa / fb * statistics.occupancy[:, None] * psi)
    means = fa / fb * variances * np.sqrt(psi) * statistics.sums
    slopes, offsets = np.sqrt(psi) * means, (variances + means**2) @ psi / 2
    bound = fb / 2 * float(np.sum(1 + np.log(variances) - variances - means**2))
    labels, drawn = np.empty(len(features), np.int64), np.zeros(len(priors))
    occupancy, sums = np.zeros(len(priors)), np.zeros_like(means)
    # All blocks share the speakers. Only the chain starts afresh, which bounds the memory.
    for rows in blocks(len(features), MOST_AT_ONCE):
        log_likelihoods = fa * (features[rows] @ slopes.T - offsets)
        posteriors, draws, evidence = forward_backward(log_likelihoods, priors, loop)
        labels[rows] = posteriors.argmax(axis=1)
        occupancy += posteriors.sum(axis=0)
        sums += posteriors.T @ features[rows]
        drawn += draws
        bound += evidence
    return labels, _Statistics(occupancy, sums), drawn, bound


def forward_backward(
    log_likelihoods: Float64s, priors: Float64s, loop: float
) -> tuple[Float64s, Float64s, float]:
    """Return each row's posteriors, how often each speaker is drawn, and the log evidence.

    A row keeps the last speaker with probability `loop`, or else draws one from `priors`. A step
    thus costs as much as there are speakers, not the square of that.
    """
    peaks = log_likelihoods.max(axis=1, keepdims=True)
    likelihoods = np.exp(log_likelihoods - peaks)
    forward, backward = np.empty_like(likelihoods), np.ones_like(likelihoods)
    scales, switch, expected = np.empty(len(peaks)), (1 - loop) * priors, priors
    for t, row in enumerate(likelihoods):
        scales[t] = expected @ row
        forward[t] = expected * row / scales[t]
        expected = loop * forward[t] + switch
    likelihoods /= scales[:, None]
    for t in range(len(peaks) - 1, 0, -1):
        ahead = likelihoods[t] * backward[t]
        backward[t - 1] = loop * ahead + switch @ ahead
    posteriors = forward * backward
    drawn = posteriors[0] + switch * np.sum(likelihoods[1:] * backward[1:], axis=0)
    return posteriors, drawn, float(np.log(scales).sum() + peaks.sum())
