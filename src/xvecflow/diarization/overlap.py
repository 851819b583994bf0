"""From local speakers to a recording's turns, of which two may overlap. Needs no torch."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from xvecflow.arrays import Float32s, Indexes
from xvecflow.backend.backend import Backend
from xvecflow.backend.cosine import Cosine
from xvecflow.config.diarization import DiarizationSettings
from xvecflow.diarization.clustering import cluster_vectors, link_vectors
from xvecflow.diarization.clustering.labels import SpeakerCount, directions, means_of
from xvecflow.diarization.clustering.linkage import Cluster, Tree
from xvecflow.diarization.local_speakers import FRAME_WEIGHTS, LocalSpeakers
from xvecflow.diarization.segmentation.activity import (
    CERTAIN,
    CHUNK_FRAMES,
    CHUNKS_PER_FRAME,
    LOCAL_SPEAKERS,
)
from xvecflow.formats.rttm import Turn

# Chosen on development meetings and conversations: see docs/diarization.md.
_CLUSTERED_SECONDS = 0.7
_SHARE_OF_SAME_VOICE, _SAME_VOICE_QUANTILE, _USUAL_SAME_VOICE = 0.5, 0.75, 0.5
_BRIEF_SHARE = 0.03
_NEIGHBOUR_WEIGHT = 0.25
_CONCURRENT_SHARE = 0.25
_INTERJECTION_SECONDS, _CHANGE_SECONDS = 0.25, 1.0

_FRAMES_PER_BLOCK = 1 << 15
_OUTVOTING = 1000.0
_ROUNDING = 1e-9

Span = tuple[float, float, int]
"""When a speaker, by number, talks."""


def find_overlapping_turns(
    stretches: Sequence[LocalSpeakers],
    backend: Backend,
    settings: DiarizationSettings,
    count: SpeakerCount,
    threshold: float | None,
) -> list[Turn]:
    """Cluster into a known `count`, or else down to `threshold`, or else by an estimated one."""
    if not stretches:
        return []
    vectors, seconds = _joined(stretches)
    rows, method = _clustered(seconds, count.least), settings.method
    cosine = replace(backend, scorer=Cosine(), cohort=None)
    if threshold is None and count.known is None and method == "ahc":
        backend, threshold = cosine, _SHARE_OF_SAME_VOICE * _same_voice_cosine(stretches, cosine)
    # Consecutive rows are mostly parts of one local speaker, and share no audio.
    clusters = cluster_vectors(vectors[rows], backend, method, count, threshold, non_overlap_lag=1)
    kept = _large_enough(clusters, seconds[rows], settings.min_speaker, count.least)
    means = means_of(vectors[rows], clusters)[kept]
    labels = kept[np.concatenate([_assign(each, means, cosine) for each in stretches])]
    weights = np.ones(len(labels))
    spans = _spans(stretches, labels, weights)
    # If voting lost a speaker that the count requires, let that speaker's parts outvote the rest.
    while (heard := {each[2] for each in spans}) and len(heard) < count.least:
        lost = np.isin(clusters, np.setdiff1d(kept, list(heard))) & (weights[rows] == 1)
        if not lost.any():
            break
        labels[rows[lost]], weights[rows[lost]] = clusters[lost], _OUTVOTING
        spans = _spans(stretches, labels, weights)
    return to_turns(spans, settings.max_pause)


def link_parts(stretches: Sequence[LocalSpeakers], backend: Backend) -> Tree:
    """Return the tree of average linkage that a threshold cuts."""
    vectors, seconds = _joined(stretches)
    return link_vectors(backend, vectors[_clustered(seconds)])


def find_candidates(local: LocalSpeakers, backend: Backend, most: int) -> list[Cluster]:
    """As `Tree.candidates`. Parts too short to be clustered join the most similar cluster."""
    rows, tree = _clustered(local.seconds_alone), link_parts([local], backend)
    finest = tree.labels(most)
    means = means_of(local.vectors[rows], finest)
    scores = backend.without_cohort().score_matrix(means, np.ones(len(means)), local.vectors)
    follows = np.unique(finest, return_index=True)[1][scores.argmax(axis=0)]
    follows[rows] = np.arange(len(rows))
    return [each._replace(members=each.members[follows]) for each in tree.candidates(most)]


def _joined(stretches: Sequence[LocalSpeakers]) -> tuple[Float32s, NDArray[np.float64]]:
    vectors = np.concatenate([each.vectors for each in stretches])
    return vectors, np.concatenate([each.seconds_alone for each in stretches])


def _clustered(seconds: NDArray[np.float64], least: int = 1) -> Indexes:
    """Return the parts with enough speech to be clustered, and at least the `least` longest."""
    longest = np.argsort(-seconds, kind="stable")
    return np.sort(longest[: max(least, int(np.count_nonzero(seconds >= _CLUSTERED_SECONDS)))])


def _same_voice_cosine(stretches: Sequence[LocalSpeakers], backend: Backend) -> float:
    """Estimate the cosine within a speaker from consecutive parts of each local speaker.

    Different speakers' cosines lie around 0, so a threshold between the two suits any model.
    """
    cosines = []
    for each in stretches:
        units = directions(backend, each.vectors)
        cosines.append((units[1:] * units[:-1]).sum(axis=1)[np.diff(each.slots) == 0])
    every = np.concatenate(cosines)
    return float(np.quantile(every, _SAME_VOICE_QUANTILE)) if len(every) else _USUAL_SAME_VOICE


def _large_enough(
    clusters: Indexes, seconds: NDArray[np.float64], min_speaker: float, least: int
) -> Indexes:
    """Return the clusters with enough speech. A short recording needs less than `min_speaker`."""
    # Chunks overlap, so this counts each second once for every chunk that covers it.
    embedded = np.bincount(clusters, seconds)
    enough = min(min_speaker * CHUNKS_PER_FRAME, _BRIEF_SHARE * embedded.sum())
    return np.flatnonzero(embedded >= min(enough, np.sort(embedded)[-least:][0]))


def _assign(local: LocalSpeakers, means: Float32s, backend: Backend) -> Indexes:
    """Give each part its most similar speaker. Of two parts that talk at once, the one with the
    lower score must take another speaker."""
    own = backend.score_matrix(means, np.ones(len(means)), local.vectors).T
    scores, weights = own.copy(), _NEIGHBOUR_WEIGHT * (np.diff(local.slots) == 0)[:, None]
    scores[1:] += weights * own[:-1]
    scores[:-1] += weights * own[1:]
    labels: Indexes = scores.argmax(axis=1)
    talking, confidence = local.talking, own[np.arange(len(own)), labels]
    for rows in np.split(np.arange(len(labels)), np.flatnonzero(np.diff(local.chunks)) + 1):
        ranked = rows[np.argsort(-confidence[rows], kind="stable")]
        frames = talking[ranked].astype(np.float32)
        together = frames @ frames.T > _CONCURRENT_SHARE * frames.sum(axis=1, keepdims=True)
        for rank in np.flatnonzero(np.tril(together, -1).any(axis=1)):
            free = np.setdiff1d(np.arange(len(means)), labels[ranked[:rank][together[rank, :rank]]])
            if len(free):
                labels[ranked[rank]] = free[scores[ranked[rank], free].argmax()]
    return labels


def _spans(
    stretches: Sequence[LocalSpeakers], labels: Indexes, weights: NDArray[np.float64]
) -> list[Span]:
    """`labels` and `weights` run through the parts of each stretch in turn."""
    ends, spans = np.cumsum([len(each.parts) for each in stretches]), list[Span]()
    for local, end in zip(stretches, ends, strict=True):
        own, frames = slice(end - len(local.parts), end), local.activity.frames
        for first in range(0, frames, _FRAMES_PER_BLOCK):
            last = min(first + _FRAMES_PER_BLOCK, frames)
            spans += _vote(local, labels[own], weights[own], first, last)
    return spans


def _vote(
    local: LocalSpeakers, labels: Indexes, weights: NDArray[np.float64], first: int, last: int
) -> Iterator[Span]:
    """For each frame, the chunks that cover it vote on how many people talk, and on who they
    are."""
    activity = local.activity
    chunks = np.searchsorted(activity.firsts, [first - CHUNK_FRAMES + 1, last])
    rows = slice(*np.searchsorted(local.chunks, chunks))
    speakers, numbers = np.unique(labels[rows], return_inverse=True)
    origin, length = first - CHUNK_FRAMES, last - first + 2 * CHUNK_FRAMES
    votes = np.zeros((len(speakers), length), np.float32)
    weight_sums, voices = np.zeros((2, length), np.float32)
    for chunk in range(*chunks):
        at = activity.firsts[chunk] - origin
        weight_sums[at : at + CHUNK_FRAMES] += CERTAIN * FRAME_WEIGHTS
        voices[at : at + CHUNK_FRAMES] += activity.levels[chunk].sum(axis=0) * FRAME_WEIGHTS
    parts = zip(local.parts[rows].tolist(), numbers, weights[rows], strict=True)
    for (slot, begin, end), number, weight in parts:
        chunk, speaker = divmod(slot, LOCAL_SPEAKERS)
        at, levels = activity.firsts[chunk] - origin, activity.levels[chunk, speaker, begin:end]
        boost = np.where(levels > CERTAIN // 2, weight, 1)
        votes[number, at + begin : at + end] += boost * levels * FRAME_WEIGHTS[begin:end]
    inside = slice(CHUNK_FRAMES, -CHUNK_FRAMES)
    votes, how_many = votes[:, inside], np.rint(voices[inside] / weight_sums[inside])
    ranks = np.argsort(-votes, axis=0, kind="stable").argsort(axis=0)
    for speaker, talks in zip(speakers.tolist(), (ranks < how_many) & (votes > 0), strict=True):
        edges = first + np.flatnonzero(np.diff(talks, prepend=False, append=False))
        for start, end in activity.time_of(edges).reshape(-1, 2).tolist():
            yield start, end, speaker


def to_turns(spans: Sequence[Span], max_pause: float) -> list[Turn]:
    """Bridge a speaker's pauses in which no other says much, and short ones between speakers."""
    turns: list[Turn] = []
    latest: dict[int, int] = {}
    ordered = sorted(spans)
    edges = np.array([each[:2] for each in ordered]).reshape(-1, 2)
    reach = np.maximum.accumulate(edges[:, 1])
    for index, (start, end, speaker) in enumerate(ordered):
        n = latest.get(speaker)
        if n is not None and start - turns[n].end <= max_pause + _ROUNDING:
            others = edges[np.searchsorted(reach, turns[n].end) : index]
            filled = np.diff(others.clip(min(turns[n].end, start), start)).sum()
            if filled <= _INTERJECTION_SECONDS:
                turns[n] = turns[n]._replace(end=max(end, turns[n].end))
                continue
        name = f"speaker{len(latest) + 1}" if n is None else turns[n].speaker
        latest[speaker] = len(turns)
        turns.append(Turn(start, end, name))
    last = 0
    for n, turn in enumerate(turns):
        if 0 < turn.start - turns[last].end <= min(max_pause, _CHANGE_SECONDS):
            middle = (turns[last].end + turn.start) / 2
            turns[last], turns[n] = turns[last]._replace(end=middle), turn._replace(start=middle)
        last = n if turn.end > turns[last].end else last
    return turns
