"""Scoring trials whose sides may each be one of several speakers."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from xvecflow.arrays import Float32s
from xvecflow.backend.backend import Backend
from xvecflow.corpus.trials.resolved import Side
from xvecflow.diarization.local_speakers import LocalSpeakers
from xvecflow.diarization.shards import Candidates
from xvecflow.diarization.stretches import Stretch
from xvecflow.formats.scores import UNSCORED

Indexes = NDArray[np.int64]
Heard = Mapping[str, tuple[Candidates, float]]
"""By utterance: its candidates, and its seconds of audio."""

_PAIRS_PER_BLOCK = 1 << 22
# A window that is only partly inside a marked stretch may hold someone else.
_INSIDE_POWER = 4


class Options(NamedTuple):
    """Who each enrollment, or each test, of a list may be: a run of rows for each, or none."""

    vectors: Float32s
    counts: Indexes
    """How many x-vectors a row is the mean of."""
    seconds: NDArray[np.float64]
    sizes: Indexes

    @classmethod
    def of(cls, names: Sequence[Sequence[tuple[Float32s, int, float]]], dim: int) -> Self:
        rows = [row for options in names for row in options]
        return cls(
            np.array([row[0] for row in rows], dtype=np.float32).reshape(-1, dim),
            np.array([row[1] for row in rows], dtype=np.int64),
            np.array([row[2] for row in rows], dtype=np.float64),
            np.array(list(map(len, names)), dtype=np.int64),
        )


class Scores(NamedTuple):
    scores: NDArray[np.float64]
    enroll_seconds: NDArray[np.float64]
    test_seconds: NDArray[np.float64]
    """Of the pair that scored best."""


def any_candidate(side: Side, heard: Heard, threshold: float | None, dim: int) -> Options:
    def options(utterance: str) -> list[tuple[Float32s, int, float]]:
        every, seconds = heard[utterance]
        left = every.at(threshold)
        return [(x, 1, share * seconds) for x, share in zip(left.vectors, left.shares, strict=True)]

    names = [[row for u in each if u in heard for row in options(u)] for each in side.utterances]
    return Options.of(names, dim)


def marked_vector(segment: Stretch, start: float, end: float) -> Float32s | None:
    """Return an x-vector for a stretch in seconds, from its windows; or None if it is silent."""
    if isinstance(segment, LocalSpeakers):
        return segment.marked_vector(start, end)
    first, last = map(segment.times.frames_before, (start, end))
    windows = segment.windows
    inside = (np.minimum(windows.ends, last) - np.maximum(windows.starts, first)).clip(0)
    if inside.max() < 1:
        return None
    mean: Float32s = np.average(segment.vectors, axis=0, weights=inside**_INSIDE_POWER)
    return mean


def marked_candidates(
    side: Side,
    heard: Heard,
    marked: Sequence[Float32s | None],
    backend: Backend,
    threshold: float | None,
) -> Options:
    """Enroll each model on the candidate most like its mark, or on the mean of several such."""
    marks, names, scorer = iter(marked), [], backend.without_cohort()
    for utterances in side.utterances:
        chosen = {}
        for utterance, mark in zip(utterances, islice(marks, len(utterances)), strict=True):
            if mark is not None:
                every, seconds = heard[utterance]
                left = every.at(threshold)
                best = scorer.score_matrix(mark[None], [1], left.vectors).argmax()
                chosen[utterance, best] = left.vectors[best], left.shares[best] * seconds
        vectors, lengths = [x for x, _ in chosen.values()], [s for _, s in chosen.values()]
        names.append([(np.mean(vectors, axis=0), len(vectors), sum(lengths))] if chosen else [])
    return Options.of(names, backend.dim)


def best_scores(
    backend: Backend, models: Options, tests: Options, model_of: Indexes, test_of: Indexes
) -> Scores:
    """Give each trial the score of its best pair of options, after any normalisation."""
    found = Scores(np.full(len(model_of), UNSCORED), *np.zeros((2, len(model_of))))
    pairs = models.sizes[model_of] * tests.sizes[test_of]
    first_model, first_test = (np.cumsum(each.sizes) - each.sizes for each in (models, tests))
    blocks = np.array_split(np.flatnonzero(pairs), 1 + pairs.sum() // _PAIRS_PER_BLOCK)
    for trials in filter(len, blocks):
        starts = np.cumsum(pairs[trials]) - pairs[trials]
        trial = np.repeat(trials, pairs[trials])
        within = np.arange(len(trial)) - np.repeat(starts, pairs[trials])
        model, test = np.divmod(within, tests.sizes[test_of[trial]])
        model, test = model + first_model[model_of[trial]], test + first_test[test_of[trial]]
        scores = backend.score(models.vectors, models.counts, tests.vectors, model, test)
        found.scores[trials] = np.maximum.reduceat(scores, starts)
        winners = np.flatnonzero(scores == found.scores[trial])
        best = winners[np.searchsorted(winners, starts)]
        found.enroll_seconds[trials] = models.seconds[model[best]]
        found.test_seconds[trials] = tests.seconds[test[best]]
    return found
