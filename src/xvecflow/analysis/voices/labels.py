"""Checking speaker labels against voices: wrong labels, and one voice under several names.

Scores differ from system to system, and from corpus to corpus. So every threshold is set between
two levels that the labelled data itself gives, on the assumption that most labels are right.
"""

from typing import NamedTuple

import numpy as np

from xvecflow.analysis.voices.search import (
    NONE,
    averaging,
    components,
    nearest_within,
    row_blocks,
    sums_of_products,
)
from xvecflow.arrays import Float32s, Indexes

# Chosen on development speakers: see docs/audit.md. Each is a share of the way from the level of
# strangers, or of the closest stranger, to that of one speaker.
_MATCH, _GOOD_FIT = 0.5, 0.75
_SAME_PERSON = 0.35
# Among few speakers, the closest "stranger" may be the very person that is sought.
_CLOSEST_STRANGER_AT_MOST = 0.7

# How alike a speaker's recordings are is drawn towards the usual value, with this weight.
_PRIOR_RECORDINGS = 2
_SAMPLED_PAIRS = 10_000


class Labelled(NamedTuple):
    """Recordings and their labels. Speakers are numbered dataset by dataset, and a name that is in
    two datasets has two numbers."""

    units: Float32s
    speakers: Indexes
    """For each recording, a number from 0, or `NONE`."""
    sessions: Indexes
    """For each recording, a number from 0. No two speakers share one."""
    datasets: Indexes
    """For each speaker, a number, in ascending order."""


class Match(NamedTuple):
    """A speaker whose voice is that of one with a lower number."""

    speaker: int
    other: int
    similarity: float
    """Adjusted for how much each one's own recordings vary."""


class Suspect(NamedTuple):
    row: int
    other: int
    """The speaker that it sounds like, or `NONE`."""
    own_similarity: float
    similarity: float
    """To the closest other speaker, or NaN."""
    suspicion: float


class LabelCheck(NamedTuple):
    suspects: list[Suspect]
    same_person: list[Match]
    shared: list[Match]
    fits: Float32s
    """Each recording's similarity to its speaker's others, or NaN if there are none."""


class _Levels(NamedTuple):
    strangers: float
    same: float

    def at(self, share: float) -> float:
        return self.strangers + share * (self.same - self.strangers)


def check_labels(data: Labelled) -> LabelCheck | None:
    """Return each list with the most suspect first, or None if no speaker has two recordings."""
    trusted = np.flatnonzero(data.speakers != NONE)
    if np.isnan(fits := _fits(data, trusted)).all():
        return None
    levels = _levels(_means(data, trusted), fits)
    # Wrong recordings blur their speaker, and make the right ones look wrong. So the clearest are
    # set aside, though never the half of a speaker that fits best.
    order = trusted[np.lexsort((fits[trusted], data.speakers[trusted]))]
    owners = data.speakers[order]
    places = np.arange(len(order)) - owners.searchsorted(owners)
    is_worse_half = 2 * (places + 1) < np.bincount(owners)[owners]
    trusted = np.sort(order[~(is_worse_half & (fits[order] < levels.at(_MATCH)))])
    fits, means = _fits(data, trusted), _means(data, trusted)
    levels = _levels(means, fits[trusted])
    same_person, shared = _matches(data, _evened(means, data.speakers[trusted]), levels)
    pairs = np.array([match[:2] for match in same_person + shared], np.int64).reshape(-1, 2)
    suspects = _suspects(data, fits, means, components(pairs, len(means)), levels)
    return LabelCheck(suspects, same_person, shared, fits)


def _means(data: Labelled, trusted: Indexes) -> Float32s:
    means: Float32s = averaging(data.speakers, len(data.datasets), trusted) @ data.units
    return means


def _fits(data: Labelled, trusted: Indexes) -> Float32s:
    """Return each recording's similarity to the other `trusted` recordings of its speaker.

    A whole session may be mislabelled, and would vouch for itself. So a recording's own session
    does not count, unless that has half of the speaker's recordings or more.
    """
    total, count = sums_of_products(data.units, data.speakers - NONE, trusted)
    near_total, near_count = sums_of_products(data.units, data.sessions, trusted)
    is_minor = 2 * near_count + 1 < count
    others, count = total - is_minor * near_total, count - is_minor * near_count
    return np.where(count > 0, others / np.maximum(count, 1), np.nan).astype(np.float32)


def _levels(means: Float32s, fits: Float32s) -> _Levels:
    # Two or three names may all be one person's. Unrelated x-vectors are then taken as orthogonal.
    strangers = 0.0
    if len(means) > 3:
        first, second = np.random.default_rng(0).integers(len(means), size=(2, _SAMPLED_PAIRS))
        strangers = float(np.median(np.vecdot(means[first], means[second])[first != second]))
    return _Levels(strangers, float(np.nanmedian(fits)))


def _evened(means: Float32s, speakers: Indexes) -> Float32s:
    """Scale each mean as if its speaker's recordings were as alike as the usual speaker's.

    Otherwise a speaker with noisy recordings would match nobody, not even their other name.
    """
    others = np.bincount(speakers) - 1
    totals = np.vecdot(means, means) * (others + 1) - 1
    usual = max(float(np.median(totals[others > 0] / others[others > 0])), 1e-3)
    own = (totals + _PRIOR_RECORDINGS * usual) / (others + _PRIOR_RECORDINGS)
    scales: Float32s = np.sqrt(usual / np.maximum(own, usual / 2)).astype(np.float32)
    return means * scales[:, None]


def _matches(data: Labelled, means: Float32s, levels: _Levels) -> tuple[list[Match], list[Match]]:
    """Return the speakers who match an earlier one of their own dataset, and of another."""
    numbers, firsts = np.arange(len(means)), data.datasets.searchsorted(data.datasets)
    within = nearest_within(means, firsts, numbers)
    across = nearest_within(means, np.zeros_like(firsts), firsts)
    # The more speakers there are, the closer is the closest stranger.
    closest = np.maximum(within[1], across[1])[len(means) // 2 :]
    closest_stranger = min(float(np.median(closest)), levels.at(_CLOSEST_STRANGER_AT_MOST))
    least = _Levels(max(closest_stranger, levels.strangers), levels.same).at(_SAME_PERSON)
    same_person, shared = (
        [
            Match(speaker, int(others[speaker]), float(similarities[speaker]))
            for speaker in np.argsort(-similarities, kind="stable").tolist()
            if similarities[speaker] >= least
        ]
        for others, similarities in (within, across)
    )
    return same_person, shared


def _suspects(
    data: Labelled, fits: Float32s, means: Float32s, people: Indexes, levels: _Levels
) -> list[Suspect]:
    """List the recordings that fit their speaker worse than they fit another, or hardly at all.

    `people` gives the same number to the speakers that are one person.
    """
    doubtful, match = np.flatnonzero(fits < levels.at(_GOOD_FIT)), levels.at(_MATCH)
    suspects = []
    for block in row_blocks(len(doubtful), len(means)):
        rows = doubtful[block]
        scores = data.units[rows] @ means.T
        scores[people[data.speakers[rows], None] == people] = -np.inf
        for row, other, best in zip(rows, scores.argmax(axis=1), scores.max(axis=1), strict=True):
            if (suspicion := max(best, match) - fits[row]) > 0:
                similarity = float(best) if np.isfinite(best) else np.nan
                likely = int(other) if best >= match else NONE
                suspects.append(
                    Suspect(int(row), likely, float(fits[row]), similarity, float(suspicion))
                )
    return sorted(suspects, key=lambda each: -each.suspicion)
