"""From local speakers to a recording's turns, of which two may overlap. Needs no torch."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from xvecflow.backend.backend import Backend
from xvecflow.backend.cosine import Cosine
from xvecflow.config.diarization import DiarizationSettings
from xvecflow.diarization.clustering import cluster_vectors
from xvecflow.diarization.count import SpeakerCount
from xvecflow.diarization.local_speakers import TRUST, LocalSpeakers
from xvecflow.diarization.segmentation.activity import (
    CERTAIN,
    CHUNK_FRAMES,
    LOCAL_SPEAKERS,
    Indexes,
)
from xvecflow.formats.rttm import Turn

_RELIABLE_SECONDS = 1.0
_COSINE = 0.4
_TALKS = (0.5, 1.5)
_FRAMES_PER_BLOCK = 1 << 15


def find_overlapping_turns(
    stretches: Sequence[LocalSpeakers],
    backend: Backend,
    settings: DiarizationSettings,
    count: SpeakerCount,
    threshold: float | None,
) -> list[Turn]:
    """Cluster into a known `count`, or else down to `threshold`, or else by the cosines."""
    if not stretches:
        return []
    vectors = np.concatenate([each.vectors for each in stretches])
    chosen = reliable(np.concatenate([each.seconds_alone for each in stretches]), count.least)
    if threshold is None and count.known is None:
        backend, threshold = replace(backend, scorer=Cosine()), _COSINE
    labels = cluster_vectors(
        vectors[chosen], backend, settings.clustering, count, threshold, in_sequence=False
    )
    means = np.array([vectors[chosen[labels == n]].mean(axis=0) for n in range(labels.max() + 1)])
    scorer, ones = backend.without_cohort(), np.ones(len(means))
    spans = []
    for each in stretches:
        spans += _spans(each, _assign(each, scorer.score_matrix(means, ones, each.vectors).T))
    return _turns(spans, settings.max_pause)


def reliable(seconds_alone: NDArray[np.float64], least: int = 1) -> Indexes:
    """Return the local speakers with enough speech to be clustered, or else the `least` longest."""
    longest = np.argsort(-seconds_alone, kind="stable")
    return np.sort(longest[: max(least, np.count_nonzero(seconds_alone >= _RELIABLE_SECONDS))])


def _assign(local: LocalSpeakers, scores: NDArray[np.float64]) -> Indexes:
    labels: Indexes = scores.argmax(axis=1)
    for rows in np.split(np.arange(len(labels)), np.flatnonzero(np.diff(local.chunks)) + 1):
        matched, speakers = linear_sum_assignment(scores[rows], maximize=True)
        labels[rows[matched]] = speakers
    return labels


def _spans(local: LocalSpeakers, labels: Indexes) -> Iterator[tuple[float, float, int]]:
    activity = local.activity
    for first in range(0, activity.frames, _FRAMES_PER_BLOCK):
        last = min(first + _FRAMES_PER_BLOCK, activity.frames)
        speakers, talks = _vote(local, labels, first, last)
        for speaker, own in zip(speakers.tolist(), talks, strict=True):
            edges = first + np.flatnonzero(np.diff(own, prepend=False, append=False))
            for start, end in activity.time_of(edges).reshape(-1, 2).tolist():
                yield start, end, speaker


def _vote(
    local: LocalSpeakers, labels: Indexes, first: int, last: int
) -> tuple[Indexes, NDArray[np.bool_]]:
    """Return the speakers heard in these frames, and in which each talks."""
    activity = local.activity
    chunks = np.searchsorted(activity.firsts, [first - CHUNK_FRAMES + 1, last])
    rows = slice(*np.searchsorted(local.chunks, chunks))
    speakers, own_labels = np.unique(labels[rows], return_inverse=True)
    origin, length = first - CHUNK_FRAMES, last - first + 2 * CHUNK_FRAMES
    votes = np.zeros((len(speakers), length), np.float32)
    trust, voices = np.zeros((2, length), np.float32)
    for chunk in range(*chunks):
        at = activity.firsts[chunk] - origin
        trust[at : at + CHUNK_FRAMES] += CERTAIN * TRUST
        voices[at : at + CHUNK_FRAMES] += activity.levels[chunk].sum(axis=0) * TRUST
    for slot, label in zip(local.slots[rows].tolist(), own_labels, strict=True):
        chunk, speaker = divmod(slot, LOCAL_SPEAKERS)
        at = activity.firsts[chunk] - origin
        votes[label, at : at + CHUNK_FRAMES] += activity.levels[chunk, speaker] * TRUST
    inside = slice(CHUNK_FRAMES, -CHUNK_FRAMES)
    votes, talking = votes[:, inside], np.searchsorted(_TALKS, voices[inside] / trust[inside])
    ranks = np.argsort(-votes, axis=0, kind="stable").argsort(axis=0)
    return speakers, (ranks < talking) & (votes > 0)


def _turns(spans: list[tuple[float, float, int]], max_pause: float) -> list[Turn]:
    turns: list[Turn] = []
    latest: dict[int, int] = {}
    for start, end, speaker in sorted(spans):
        n = latest.get(speaker)
        if n is not None and start <= turns[n].end + max_pause + 1e-9:
            turns[n] = turns[n]._replace(end=max(end, turns[n].end))
        else:
            name = f"speaker{len(latest) + 1}" if n is None else turns[n].speaker
            latest[speaker] = len(turns)
            turns.append(Turn(start, end, name))
    return turns
