"""Refitting a back end's centring and its calibration to labelled x-vectors of a new domain.

X-vectors that are centred on their own mean point away from each other, the more so the fewer
speakers they have. Their non-target scores would be lower than those of new speakers, and a
threshold from them would let strangers in. So each trial is scored here with a centre that is
found without its own speakers.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement, compress
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from xvecflow.arrays import Float32s, Float64s, Indexes
from xvecflow.backend.backend import Backend
from xvecflow.backend.calibration import Calibration, Durations, fit_calibration
from xvecflow.backend.cosine import Cosine
from xvecflow.backend.dev_scores import (
    DevScores,
    ImpostorScores,
    score_larger_enrollments,
    speaker_pairs,
)
from xvecflow.backend.quality import measure_tests
from xvecflow.backend.statistics import Counts
from xvecflow.backend.steps import Subtract
from xvecflow.speech.quality import AudioQuality

# A trial's centre leaves out the groups of its two speakers. More groups cost more scoring.
_GROUPS = 10


@dataclass(frozen=True, eq=False)
class LabelledTrials:
    """X-vectors with their speakers' numbers, and trials as pairs of their rows."""

    name: str
    vectors: Float32s
    seconds: Float64s
    speakers: Indexes
    enroll: Indexes
    test: Indexes
    audio: Sequence[AudioQuality] = ()
    """The quality of each x-vector's audio, if the calibration uses it."""

    @cached_property
    def labels(self) -> NDArray[np.bool_]:
        return np.equal(self.speakers[self.enroll], self.speakers[self.test])

    @property
    def durations(self) -> Durations:
        return Durations(self.seconds[self.enroll], self.seconds[self.test])

    def among(self, kept: NDArray[np.bool_]) -> Self:
        """Keep these x-vectors, and the trials that have both sides among them."""
        trials, rows = kept[self.enroll] & kept[self.test], kept.cumsum() - 1
        speakers = np.unique(self.speakers[kept], return_inverse=True)[1]
        sides = rows[self.enroll[trials]], rows[self.test[trials]]
        audio = list(compress(self.audio, kept))
        return type(self)(
            self.name, self.vectors[kept], self.seconds[kept], speakers, *sides, audio
        )

    def quality(self, backend: Backend) -> Float64s | None:
        return measure_tests(backend, self.vectors, self.audio)[self.test] if self.audio else None

    @cached_property
    def speaker_means(self) -> Float64s:
        counts = np.bincount(self.speakers)
        sums = np.zeros((len(counts), self.vectors.shape[1]))
        np.add.at(sums, self.speakers, self.vectors)
        return sums / counts[:, None]

    def scores(self, backend: Backend) -> Float64s:
        ones = np.ones(len(self.vectors))
        return backend.score(self.vectors, ones, self.vectors, self.enroll, self.test)


class Tuned(NamedTuple):
    """All that turns two x-vectors into a decision."""

    backend: Backend
    calibration: Calibration | None
    dev_scores: DevScores | None


def centre_of(backend: Backend) -> Float64s | None:
    """Return the mean that the back end subtracts first, or None if it has no such step to set."""
    if backend.steps and isinstance(backend.steps[0], Subtract):
        return backend.steps[0].mean
    is_plain = not backend.steps and isinstance(backend.scorer, Cosine)
    return np.zeros(backend.dim) if is_plain else None


def recentred(backend: Backend, speaker_means: Float64s) -> Backend:
    """Move the centre towards the mean of these speakers, by the share that is not chance.

    This is the James-Stein estimate. The mean of a few speakers is mostly their own voices.
    """
    old, count = centre_of(backend), len(speaker_means)
    if old is None or count < 2:
        return backend
    shift = speaker_means.mean(axis=0) - old
    by_chance, size = speaker_means.var(axis=0, ddof=1).sum() / count, shift @ shift
    if size <= by_chance:
        return backend
    centre = Subtract(old + (1 - by_chance / size) * shift)
    return replace(backend, steps=(centre, *backend.steps[1:]))


def refit(old: Tuned, data: LabelledTrials, centre: bool, larger_enrollments: bool = True) -> Tuned:
    """Fit on `data`, which must have trials of both kinds. The calibration keeps its form."""

    def score(models: Float32s, counts: Counts, rows: Indexes) -> Float64s:
        scores = np.empty(len(rows))
        parts = _backends_without(old.backend, data, rows) if centre else [(old.backend, rows >= 0)]
        for backend, part in parts:
            sides = data.enroll[rows[part]], data.test[rows[part]]
            scores[part] = backend.score(models, counts, data.vectors, *sides)
        return scores

    scores = score(data.vectors, np.ones_like(data.speakers), np.arange(len(data.labels)))
    durations = data.durations if old.calibration and old.calibration.duration else None
    speakers = len(data.speaker_means)
    backend = recentred(old.backend, data.speaker_means) if centre else old.backend
    calibration = fit_calibration(
        scores,
        data.labels,
        data.name,
        speakers,
        durations=durations,
        floor=bool(old.calibration and old.calibration.floor is not None),
        quality=data.quality(backend),
    )
    others = np.flatnonzero(~data.labels)
    sides = data.speakers[data.enroll[others]], data.speakers[data.test[others]]
    pairs = speaker_pairs(*sides, len(others))
    single = ImpostorScores.of(scores[others], pairs)
    assert single
    found = {1: single}
    if larger_enrollments:
        names = list(map(str, data.speakers))
        found |= score_larger_enrollments(
            data.vectors, names, lambda models, counts: score(models, counts, others), pairs
        )
    return Tuned(backend, calibration, DevScores(data.name, found))


def _backends_without(
    backend: Backend, data: LabelledTrials, rows: Indexes
) -> Iterator[tuple[Backend, NDArray[np.bool_]]]:
    """Yield back ends, each with those of the trials `rows` whose speakers it is not centred on."""
    groups = np.arange(len(data.speaker_means)) % _GROUPS
    low, high = np.sort(groups[data.speakers[[data.enroll[rows], data.test[rows]]]], axis=0)
    for pair in combinations_with_replacement(range(_GROUPS), 2):
        if (part := (low == pair[0]) & (high == pair[1])).any():
            yield recentred(backend, data.speaker_means[~np.isin(groups, pair)]), part
