"""Scoring trials in which a side may hold several speakers, and tuning its clustering."""

import logging
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from xvecflow.arrays import Float32s, Indexes
from xvecflow.backend.backend import Backend
from xvecflow.backend.xvector_set import XvectorSet, average_side
from xvecflow.corpus.trials.resolved import ResolvedTrials, Side
from xvecflow.diarization.embedded import Embedded
from xvecflow.diarization.local_speakers import LocalSpeakers
from xvecflow.diarization.shards import Candidates, SystemKey, read_candidates, read_segments
from xvecflow.diarization.side_files import SideFiles
from xvecflow.diarization.thresholds import best_threshold, read_threshold, write_threshold
from xvecflow.errors import InputError
from xvecflow.formats.scores import UNSCORED, write_durations, write_scores
from xvecflow.metrics.detection import equal_error_rate

CandidatesById = Mapping[str, tuple[Candidates, float]]
"""For each utterance, its candidates and its length in seconds."""

_PAIRS_PER_BLOCK = 1 << 22
# A window that is only partly inside a marked stretch may hold someone else.
_INSIDE_POWER = 4

logger = logging.getLogger(__name__)


class SideCandidates(NamedTuple):
    """The candidate speaker embeddings for one side of a trial list.

    Each enrollment or test has a run of rows, whose length is in `sizes` and may be 0.
    """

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
    """Both durations are those of the pair of candidates that scored best."""


def any_candidate(
    side: Side, candidates: CandidatesById, threshold: float | None, dim: int
) -> SideCandidates:
    def options(utterance: str) -> list[tuple[Float32s, int, float]]:
        every, seconds = candidates[utterance]
        left = every.at(threshold)
        return [(x, 1, share * seconds) for x, share in zip(left.vectors, left.shares, strict=True)]

    names = [
        [row for u in each if u in candidates for row in options(u)] for each in side.utterances
    ]
    return SideCandidates.of(names, dim)


def marked_vector(segment: Embedded, start: float, end: float) -> Float32s | None:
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
    candidates: CandidatesById,
    marked: Sequence[Float32s | None],
    backend: Backend,
    threshold: float | None,
) -> SideCandidates:
    """Enroll each model on the candidate most like its mark, or on the mean of several such."""
    marks, names, scorer = iter(marked), [], backend.without_cohort()
    for utterances in side.utterances:
        chosen = {}
        for utterance, mark in zip(utterances, islice(marks, len(utterances)), strict=True):
            if mark is not None:
                every, seconds = candidates[utterance]
                left = every.at(threshold)
                best = scorer.score_matrix(mark[None], [1], left.vectors).argmax()
                chosen[utterance, best] = left.vectors[best], left.shares[best] * seconds
        vectors, lengths = [x for x, _ in chosen.values()], [s for _, s in chosen.values()]
        names.append([(np.mean(vectors, axis=0), len(vectors), sum(lengths))] if chosen else [])
    return SideCandidates.of(names, backend.dim)


def best_scores(
    backend: Backend,
    models: SideCandidates,
    tests: SideCandidates,
    model_of: Indexes,
    test_of: Indexes,
) -> Scores:
    """Give each trial the score of its best pair of candidates, after any score normalisation."""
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


class _LoadedSide:
    def __init__(self, side: Side, files: SideFiles, key: SystemKey, backend: Backend) -> None:
        self._side, self._files, self._layer, self._backend = side, files, key.layer, backend
        self.candidates = read_candidates(files.candidates, key)

    def options(self, threshold: float | None) -> SideCandidates:
        side, backend = self._side, self._backend
        if not self._files.candidates:
            return self._whole
        if side.marks is None:
            return any_candidate(side, self.candidates, threshold, backend.dim)
        return marked_candidates(side, self.candidates, self._marked, backend, threshold)

    @cached_property
    def _whole(self) -> SideCandidates:
        xvectors = XvectorSet(self._files.shards, self._files.dataset, self._layer).whole()
        vectors, counts, seconds = average_side(self._side, xvectors)
        found = counts > 0
        return SideCandidates(vectors[found], counts[found], seconds[found], found.astype(int))

    @cached_property
    def _marked(self) -> list[Float32s | None]:
        assert self._side.marks is not None
        utterances = [utterance for each in self._side.utterances for utterance in each]
        rows: dict[str, list[int]] = {}
        for row, utterance in enumerate(utterances):
            rows.setdefault(utterance, []).append(row)
        vectors: list[Float32s | None] = [None] * len(utterances)
        for name, segment in read_segments(self._files.windows, self._files.speech, self._layer):
            for row in rows.get(name, ()):
                vectors[row] = marked_vector(segment, *self._side.marks[row])
        if silent := [row for row, vector in enumerate(vectors) if vector is None]:
            logger.warning(
                "%d marked stretches hold no speech and enroll nobody, such as %g to %g s of %s.",
                *(len(silent), *self._side.marks[silent[0]], utterances[silent[0]]),
            )
        return vectors


class _DiarizedTrials:
    def __init__(self, trials: Path, backend: Path, layer: str, *files: SideFiles) -> None:
        self.resolved, self._backend = ResolvedTrials.load(trials), Backend.load(backend)
        key, sides = SystemKey(layer, backend.stem), (self.resolved.enroll, self.resolved.test)
        self.sides = [
            _LoadedSide(*pair, key, self._backend) for pair in zip(sides, files, strict=True)
        ]

    def score(self, threshold: float | None) -> Scores:
        models, tests = (side.options(threshold) for side in self.sides)
        of_trials = self.resolved.enroll.of_trial, self.resolved.test.of_trial
        return best_scores(self._backend, models, tests, *of_trials)


def score_diarized(
    trials: Path,
    backend: Path,
    output: Path,
    durations: Path,
    layer: str,
    enroll: SideFiles,
    test: SideFiles,
    threshold: Sequence[Path] = (),
) -> None:
    """Score each trial by its best candidates: all, or those left by a tuned `threshold`."""
    listed = _DiarizedTrials(trials, backend, layer, enroll, test)
    found, resolved = listed.score(next(map(read_threshold, threshold), None)), listed.resolved
    if unscored := np.count_nonzero(found.scores == UNSCORED):
        logger.warning(
            "%s: %d of %d trials have audio that was skipped, and score %g.",
            *(output, unscored, len(found.scores), UNSCORED),
        )
    names = resolved.enroll.name_per_trial(), resolved.test.name_per_trial()
    write_scores(output, *names, found.scores)
    write_durations(durations, found.enroll_seconds, found.test_seconds)


def tune_stop(
    trials: Path, backend: Path, output: Path, layer: str, enroll: SideFiles, test: SideFiles
) -> None:
    """Find the clustering threshold that gives a labelled list its lowest EER."""
    listed = _DiarizedTrials(trials, backend, layer, enroll, test)
    labels = listed.resolved.labels
    if labels is None:
        raise InputError(f"{trials}: has no labels to tune on. Name another list as 'tune_on'.")
    merges = [each.absorbed for side in listed.sides for each, _ in side.candidates.values()]
    threshold, eer = best_threshold(
        merges, lambda value: equal_error_rate(listed.score(value).scores, labels)
    )
    logger.info("threshold %g, with an EER of %.2f%%", threshold, 100 * eer)
    write_threshold(output, threshold)
