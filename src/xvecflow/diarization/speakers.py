"""From the x-vectors of a recording's windows to its speakers' turns. Needs no torch."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from xvecflow.backend.backend import Backend
from xvecflow.backend.cosine import Cosine
from xvecflow.config.diarization import DiarizationSettings
from xvecflow.diarization.count import SpeakerCount
from xvecflow.diarization.tree import Tree, link, pair_scores
from xvecflow.diarization.windows import Spacing, Windows
from xvecflow.features.speech import SpeechTimes
from xvecflow.formats.rttm import Turn

# Chosen on development conversations: see docs/diarization.md.
_SHARE_OF_NEIGHBOURS, _NEIGHBOUR_QUANTILE = 0.6, 0.75
_SNAP_SHIFTS = 0.6
_ANY_NUMBER = SpeakerCount()


@dataclass(frozen=True)
class Segment:
    """A recording with speech in it, or one of several stretches that are clustered together."""

    vectors: NDArray[np.float32]
    """A row for each window."""
    times: SpeechTimes
    spacing: Spacing

    @property
    def windows(self) -> Windows:
        return Windows(int(self.times.frames.sum()), self.spacing)


def find_turns(
    segments: Sequence[Segment],
    backend: Backend,
    settings: DiarizationSettings,
    count: SpeakerCount = _ANY_NUMBER,
    threshold: float | None = None,
) -> list[Turn]:
    """Cluster into a known `count`, or else down to `threshold`, or else as the audio suggests."""
    if not segments:
        return []
    speakers = count.known
    if speakers is None and threshold is None:
        tree, threshold = _cluster_untuned(segments, backend)
    else:
        tree = cluster(segments, backend)
    found = count.clip(tree.count_at(threshold or 0.0))
    return to_turns(segments, tree.labels(found), backend, settings, keep_all=bool(speakers))


def cluster(segments: Sequence[Segment], backend: Backend) -> Tree:
    return link(pair_scores(backend, np.concatenate([each.vectors for each in segments])))


def to_turns(
    segments: Sequence[Segment],
    labels: NDArray[np.int64],
    backend: Backend,
    settings: DiarizationSettings,
    keep_all: bool = False,
) -> list[Turn]:
    """`labels` runs through the windows of each segment in turn."""
    fewest = 1 if keep_all else math.ceil(settings.min_speaker / settings.shift)
    moved = _reassign(np.concatenate([each.vectors for each in segments]), labels, backend, fewest)
    if not keep_all or moved.max() == labels.max():
        labels = moved
    parts = np.split(labels, np.cumsum([len(each.vectors) for each in segments])[:-1])
    return _joined(
        turn
        for segment, part in zip(segments, parts, strict=True)
        for turn in _turns(segment, part, settings.max_pause)
    )


def _joined(turns: Iterable[Turn]) -> list[Turn]:
    """Make one of a speaker's turns that meet or overlap, as those of two segments may."""
    joined: list[Turn] = []
    latest: dict[str, int] = {}
    for turn in sorted(turns):
        n = latest.get(turn.speaker)
        if n is not None and turn.start <= joined[n].end + 1e-9:
            joined[n] = joined[n]._replace(end=max(turn.end, joined[n].end))
        else:
            latest[turn.speaker] = len(joined)
            joined.append(turn)
    return joined


def _reassign(
    vectors: NDArray[np.float32], labels: NDArray[np.int64], backend: Backend, fewest: int
) -> NDArray[np.int64]:
    """Give each window to the nearest mean of a cluster of `fewest` windows, or of the largest.

    Early merges are never undone, and windows that span a change form small clusters of their own.
    """
    sizes = np.bincount(labels)
    kept = np.flatnonzero(sizes >= min(fewest, sizes.max()))
    means = np.array([vectors[labels == label].mean(axis=0) for label in kept])
    nearest = backend.without_cohort().score_matrix(means, np.ones(len(kept)), vectors).argmax(0)
    _, firsts, distinct = np.unique(nearest, return_index=True, return_inverse=True)
    in_order: NDArray[np.int64] = firsts.argsort().argsort()[distinct]
    return in_order


def _turns(segment: Segment, labels: NDArray[np.int64], max_pause: float) -> Iterator[Turn]:
    times, changes = segment.times, np.flatnonzero(np.diff(labels)) + 1
    starts, ends = times.starts, times.ends
    speakers = labels[np.append(0, changes)]
    bounds = np.concatenate([[-np.inf], _change_times(segment, changes), [np.inf]])
    breaks = starts[1:] - ends[:-1] > max_pause + 1e-9
    for start, end in zip(
        starts[np.append(True, breaks)], ends[np.append(breaks, True)], strict=True
    ):
        for n in range(np.searchsorted(bounds, start, "right") - 1, np.searchsorted(bounds, end)):
            span = float(max(start, bounds[n])), float(min(end, bounds[n + 1]))
            # Two changes that moved to one pause leave nothing between them.
            if span[1] > span[0]:
                yield Turn(*span, f"speaker{speakers[n] + 1}")


def _change_times(segment: Segment, changes: NDArray[np.int64]) -> NDArray[np.float64]:
    """Windows place a change only to within their shift, so it goes to the longest pause nearby."""
    times, frames = segment.times, segment.windows.edges[changes]
    pause_at, pause_starts = np.cumsum(times.frames)[:-1], times.ends[:-1]
    pauses, reach = times.starts[1:] - pause_starts, _SNAP_SHIFTS * segment.spacing.shift
    found = times.time_of(frames)
    nearby = np.searchsorted(pause_at, [frames - reach, frames + reach])
    for change, (first, last) in enumerate(nearby.T):
        if last > first:
            longest = first + pauses[first:last].argmax()
            found[change] = pause_starts[longest] + pauses[longest] / 2
    return np.maximum.accumulate(found)


def _cluster_untuned(segments: Sequence[Segment], backend: Backend) -> tuple[Tree, float]:
    """Return a tree, and a threshold that the recording itself suggests.

    Strangers' cosines lie around 0, and windows that follow each other without overlap are mostly
    one person's. The threshold lies between the two. PLDA's scores have no such fixed point.
    """
    vectors = np.concatenate([each.vectors for each in segments])
    scores = pair_scores(replace(backend, scorer=Cosine()), vectors)
    length, shift = segments[0].spacing
    neighbours = np.diagonal(scores, min(math.ceil(length / shift), len(scores) - 1))
    threshold = _SHARE_OF_NEIGHBOURS * float(np.quantile(neighbours, _NEIGHBOUR_QUANTILE))
    # With no two windows apart, nothing shows how alike one voice is.
    is_judged = len(scores) > math.ceil(length / shift)
    return link(scores), threshold if is_judged else -np.inf
