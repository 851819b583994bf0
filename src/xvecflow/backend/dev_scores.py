"""The scores of a dev list's non-target trials, from which a false-accept rate gives a threshold.

An enrollment that is the mean of several recordings is less noisy, and so scores higher against
similar voices too. The same trials are therefore scored again with larger enrollments.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from xvecflow.arrays import Float32s, Float64s, Indexes
from xvecflow.backend.evaluation import number_speakers
from xvecflow.backend.statistics import Counts
from xvecflow.corpus.trials.resolved import ResolvedTrials
from xvecflow.formats.arrays import read_arrays, write_arrays
from xvecflow.formats.scores import UNSCORED
from xvecflow.formats.table import Column
from xvecflow.formats.versioned import Format, damaged

DEV_SCORES_FORMAT = Format("dev-scores", 1)
DEV_SCORES_FILE = "dev-scores.safetensors"

_ENROLLMENT_SIZES = (2, 4, 8, 16)
# Only scores whose ranks are this far apart are kept, so a million trials take a thousand rows.
_RANK_STEP = 1.01
# Doddington's rule of 30: with that many independent errors, a rate is known to within 30%.
_FEWEST_ERRORS = 30
# Errors are not independent, as two similar voices give many of them.
_FEWEST_PAIRS = 10


class OperatingPoint(NamedTuple):
    threshold: float
    """Scores of this or more are accepted."""
    errors: int
    """How many of the highest non-target scores it rests on."""
    pairs: int
    """How many pairs of speakers those scores come from."""

    @property
    def is_rough(self) -> bool:
        return self.errors < _FEWEST_ERRORS or self.pairs < _FEWEST_PAIRS


@dataclass(frozen=True, eq=False)
class ImpostorScores:
    """Non-target scores from the highest down, thinned out after the first hundred."""

    ranks: Indexes
    """Each score's place among all of them, from 1."""
    scores: Float64s
    pairs: Indexes
    """The number of pairs of speakers in the trials up to each rank."""

    @classmethod
    def of(cls, scores: Float64s, pairs: Indexes) -> Self | None:
        """Rank non-target trials, given their `speaker_pairs`. Return None if none was scored."""
        scored = scores != UNSCORED
        if not (count := int(scored.sum())):
            return None
        order = np.flatnonzero(scored)[np.argsort(-scores[scored], kind="stable")]
        steps = _RANK_STEP ** np.arange(math.log(count, _RANK_STEP))
        ranks = np.unique(np.append(steps.astype(np.int64), count))
        firsts = np.sort(np.unique(pairs[order], return_index=True)[1])
        return cls(ranks, scores[order[ranks - 1]], firsts.searchsorted(ranks))

    @property
    def trials(self) -> int:
        return int(self.ranks[-1])

    @property
    def lowest_rate(self) -> float:
        return 1 / (self.trials + 1)

    def point(self, false_accept: float) -> OperatingPoint | None:
        """Return the threshold for a rate, or None if the rate is below `lowest_rate`.

        A new non-target trial beats the k-th highest of n with a probability of k / (n + 1).
        """
        rank = round(false_accept / self.lowest_rate, 9)
        if (row := int(self.ranks.searchsorted(rank, side="right")) - 1) < 0:
            return None
        threshold = math.nextafter(self.scores[row], math.inf)
        return OperatingPoint(threshold, int(self.ranks[row]), int(self.pairs[row]))


@dataclass(frozen=True, eq=False)
class DevScores:
    name: str
    """The trial list or dataset that they come from."""
    by_recordings: Mapping[int, ImpostorScores]
    """The scores for each number of recordings in an enrollment."""

    def for_enrollment(self, recordings: int) -> ImpostorScores:
        """Return the scores of the smallest enrollments that are as large, or else the largest."""
        sizes = sorted(self.by_recordings)
        return self.by_recordings[next((n for n in sizes if n >= recordings), sizes[-1])]

    def save(self, system: Path) -> None:
        arrays = {
            f"{size}.{field.name}": getattr(scores, field.name)
            for size, scores in self.by_recordings.items()
            for field in fields(scores)
        }
        description = {"name": self.name, "recordings": sorted(self.by_recordings)}
        write_arrays(system / DEV_SCORES_FILE, DEV_SCORES_FORMAT, arrays, description)

    @classmethod
    def load(cls, system: Path) -> Self | None:
        """Return None if the system's folder has none."""
        if not (path := system / DEV_SCORES_FILE).exists():
            return None
        arrays, description = read_arrays(path, DEV_SCORES_FORMAT)
        names = [field.name for field in fields(ImpostorScores)]
        try:
            by_recordings = {
                int(size): ImpostorScores(*(arrays[f"{size}.{name}"] for name in names))
                for size in description["recordings"]
            }
            return cls(str(description["name"]), by_recordings)
        except (KeyError, TypeError, ValueError) as error:
            raise damaged(path, f"{type(error).__name__}: {error}") from error


def speaker_pairs(enroll: Indexes | None, test: Indexes | None, trials: int) -> Indexes:
    """Number each trial's pair of speakers, in either order. If unknown, every pair is new."""
    if enroll is None or test is None:
        return np.arange(trials)
    pairs: Indexes = (np.maximum(enroll, test) << 32) + np.minimum(enroll, test)
    return pairs


def pairs_of(resolved: ResolvedTrials) -> Indexes:
    numbers: dict[str, int] = {}
    enroll, test = (number_speakers(side, numbers) for side in (resolved.enroll, resolved.test))
    return speaker_pairs(enroll, test, len(resolved.test.of_trial))


def score_larger_enrollments(
    vectors: Float32s,
    speakers: Sequence[str],
    score: Callable[[Float32s, Counts], Float64s],
    pairs: Indexes,
) -> dict[int, ImpostorScores]:
    """Score the non-target trials for each size of enrollment that most utterances can fill.

    `score` is given what takes the place of `vectors` as enrollments, and each one's size.
    """
    found = {
        size: ImpostorScores.of(score(means, counts), pairs)
        for size, means, counts in _larger_enrollments(vectors, speakers)
    }
    return {size: scores for size, scores in found.items() if scores}


def _larger_enrollments(
    vectors: Float32s, speakers: Sequence[str]
) -> Iterator[tuple[int, Float32s, Counts]]:
    """Average each x-vector with others of its speaker, which are drawn at random."""
    named = Column.of(speakers)
    owners = named.codes.copy()
    if "" in named.names:
        unlabelled = np.flatnonzero(owners == named.names.index(""))
        owners[unlabelled] = len(named.names) + np.arange(len(unlabelled))
    # Each speaker's rows stand together in `order`, and an enrollment takes the next ones there.
    order = np.lexsort((np.random.default_rng(0).random(len(owners)), owners))
    sizes = np.bincount(owners)
    start, own = (sizes.cumsum() - sizes)[owners], sizes[owners]
    place, sums = np.argsort(order) - start, vectors.astype(np.float32)
    for size in range(2, min(int(np.median(own)), _ENROLLMENT_SIZES[-1]) + 1):
        rows = np.flatnonzero(own >= size)
        sums[rows] += vectors[order[start[rows] + (place[rows] + size - 1) % own[rows]]]
        if size in _ENROLLMENT_SIZES:
            counts = np.minimum(own, size)
            yield size, sums / counts[:, None].astype(np.float32), counts
