"""Sliding windows over a recording's speech, and the turns that follow from their x-vectors."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from xvecflow.arrays import Indexes
from xvecflow.backend.backend import Backend
from xvecflow.config.diarization import DiarizationSettings
from xvecflow.config.features import FeatureSettings
from xvecflow.diarization.clustering import cluster_vectors, link_vectors
from xvecflow.diarization.clustering.labels import (
    Labels,
    SpeakerCount,
    Vectors,
    blocks,
    in_order,
    members_of,
)
from xvecflow.diarization.clustering.linkage import Tree
from xvecflow.features.speech_times import SpeechTimes
from xvecflow.formats.rttm import Turn

# Chosen on development conversations: see docs/diarization.md.
_SNAP_SHIFTS = 0.6
_ANY_NUMBER = SpeakerCount()
_WINDOWS_PER_BLOCK = 1024


class Spacing(NamedTuple):
    """The length of a window and the shift between windows, in frames."""

    length: int
    shift: int

    @classmethod
    def of(cls, settings: DiarizationSettings, features: FeatureSettings) -> Self:
        rate = features.sample_rate / features.shift_samples
        return cls(max(1, round(settings.window * rate)), max(1, round(settings.shift * rate)))


class Windows:
    """Overlapping windows over speech frames. The last ends with the speech, and speech that is
    shorter than a window gets one window."""

    def __init__(self, frames: int, spacing: Spacing) -> None:
        last = max(0, frames - spacing.length)
        # A window that would all but repeat the last is left out, if that leaves no gap.
        nearest = min(spacing.shift // 2, spacing.length - spacing.shift)
        regular = np.arange(0, max(1, last - nearest), spacing.shift)
        self.starts: Indexes = np.union1d(regular, [last])
        self.ends: Indexes = np.minimum(self.starts + spacing.length, frames)
        middles = (self.starts[1:] + self.ends[:-1] + 1) // 2
        self.edges: Indexes = np.concatenate([[0], middles, [frames]])
        """The frames from edge n to the next are nearest to window n, and take its label."""

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def cuts(self) -> Indexes:
        """The bounds of the pieces of which every window, and every cluster's speech, is made."""
        return np.unique(np.concatenate([self.starts, self.ends, self.edges]))

    def pieces_of_windows(self) -> list[Indexes]:
        return list(map(np.arange, *np.searchsorted(self.cuts, [self.starts, self.ends])))

    def pieces_of_cluster(self, members: NDArray[np.bool_]) -> Indexes:
        return np.flatnonzero(members[np.searchsorted(self.edges, self.cuts[:-1], "right") - 1])

    def share_of(self, members: NDArray[np.bool_]) -> float:
        return float(np.diff(self.edges) @ members / self.edges[-1])


@dataclass(frozen=True)
class Segment:
    """The embedded windows of a recording, or of one segment or block of it."""

    vectors: NDArray[np.float32]
    """A row for each window."""
    times: SpeechTimes
    spacing: Spacing
    continues: bool = False
    """Whether it is a block that follows the one before directly, so that a pause may span both."""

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
    """Cluster into a known `count`, or else down to `threshold`, or else by an estimated one."""
    if not segments:
        return []
    length, shift = segments[0].spacing
    method, non_overlap_lag = settings.method, math.ceil(length / shift)
    labels = cluster_vectors(
        _vectors(segments), backend, method, count, threshold, non_overlap_lag=non_overlap_lag
    )
    return to_turns(segments, labels, backend, settings, count)


def cluster(segments: Sequence[Segment], backend: Backend) -> Tree:
    return link_vectors(backend, _vectors(segments))


def to_turns(
    segments: Sequence[Segment],
    labels: Labels,
    backend: Backend,
    settings: DiarizationSettings,
    count: SpeakerCount = _ANY_NUMBER,
) -> list[Turn]:
    """Turn the windows' labels, which run through the segments in order, into turns.

    If the labels have `count.least` speakers, so have the turns.
    """
    fewest, least = math.ceil(settings.min_speaker / settings.shift), count.least
    least = min(least, len(np.unique(labels)))
    labels = _reassign(_vectors(segments), labels, backend, fewest, least)
    turns = _joined(_turns(segments, labels, settings.max_pause, _SNAP_SHIFTS))
    if len({turn.speaker for turn in turns}) < least:
        # A speaker with one window was lost when both its boundaries moved to the same pause.
        return _joined(_turns(segments, labels, settings.max_pause, 0))
    return turns


def _vectors(segments: Sequence[Segment]) -> Vectors:
    return np.concatenate([each.vectors for each in segments])


def _joined(turns: Iterable[Turn]) -> list[Turn]:
    """Merge a speaker's turns where they touch or overlap, as those of two segments may."""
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
    vectors: Vectors, labels: Labels, backend: Backend, fewest: int, least: int
) -> Labels:
    """Give each window to the nearest centroid among the clusters that have `fewest` windows.

    At least the `least` largest clusters are kept. This corrects early merges, and dissolves the
    small clusters formed by windows that span a speaker change.
    """
    sizes, members = np.bincount(labels), members_of(labels)
    kept = np.flatnonzero(sizes >= min(fewest, np.sort(sizes)[-least]))
    means = np.array([vectors[members[label]].mean(axis=0) for label in kept])
    score, nearest = backend.without_cohort().score_matrix, np.empty_like(labels)
    for rows in blocks(len(vectors), _WINDOWS_PER_BLOCK):
        nearest[rows] = kept[score(means, np.ones(len(kept)), vectors[rows]).argmax(axis=0)]
    if len(np.unique(nearest)) < least:
        return in_order(np.where(np.isin(labels, kept), labels, nearest))
    return in_order(nearest)


def _turns(
    segments: Sequence[Segment], labels: Labels, max_pause: float, snap_shifts: float
) -> Iterator[Turn]:
    parts = np.split(labels, np.cumsum([len(each.vectors) for each in segments])[:-1])
    before: Turn | None = None
    for segment, part in zip(segments, parts, strict=True):
        turns = list(_turns_within(segment, part, max_pause, snap_shifts))
        first = turns[0]
        if before and segment.continues and 0 < first.start - before.end <= max_pause + 1e-9:
            middle = (before.end + first.start) / 2
            yield Turn(before.end, middle, before.speaker)
            yield Turn(middle, first.start, first.speaker)
        yield from turns
        before = turns[-1]


def _turns_within(
    segment: Segment, labels: Labels, max_pause: float, snap_shifts: float
) -> Iterator[Turn]:
    times, changes = segment.times, np.flatnonzero(np.diff(labels)) + 1
    starts, ends = times.starts, times.ends
    speakers = labels[np.append(0, changes)]
    bounds = np.concatenate([[-np.inf], _change_times(segment, changes, snap_shifts), [np.inf]])
    breaks = starts[1:] - ends[:-1] > max_pause + 1e-9
    for start, end in zip(
        starts[np.append(True, breaks)], ends[np.append(breaks, True)], strict=True
    ):
        for n in range(np.searchsorted(bounds, start, "right") - 1, np.searchsorted(bounds, end)):
            span = float(max(start, bounds[n])), float(min(end, bounds[n + 1]))
            # Two changes that moved to one pause leave nothing between them.
            if span[1] > span[0]:
                yield Turn(*span, f"speaker{speakers[n] + 1}")


def _change_times(
    segment: Segment, changes: NDArray[np.int64], snap_shifts: float
) -> NDArray[np.float64]:
    """Return the times of speaker changes. Windows locate a change only to within their shift, so
    it is moved to the longest pause nearby."""
    times, frames = segment.times, segment.windows.edges[changes]
    pause_at, pause_starts = np.cumsum(times.frames)[:-1], times.ends[:-1]
    pauses, reach = times.starts[1:] - pause_starts, snap_shifts * segment.spacing.shift
    found = times.time_of(frames)
    nearby = np.searchsorted(pause_at, [frames - reach, frames + reach])
    for change, (first, last) in enumerate(nearby.T):
        if last > first:
            longest = first + pauses[first:last].argmax()
            found[change] = pause_starts[longest] + pauses[longest] / 2
    return np.maximum.accumulate(found)
