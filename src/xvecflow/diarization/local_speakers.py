"""The local speakers that a segmentation model finds in each chunk, and their feature frames.

The model may take two people for one local speaker, so each is embedded in several parts.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from xvecflow.arrays import Float32s, Indexes
from xvecflow.diarization.segmentation.activity import (
    CERTAIN,
    CHUNK_FRAMES,
    FRAME_SECONDS,
    LOCAL_SPEAKERS,
    Activity,
)
from xvecflow.features.speech_times import SpeechTimes

# With less speech of its own, a local speaker is embedded with its overlapped frames.
_LEAST_ALONE_SECONDS = 0.25
_LEAST_SECONDS = 0.1
# A part that is only partly inside a marked stretch may hold someone else.
_INSIDE_POWER = 4

FRAME_WEIGHTS = 0.1 + np.hanning(CHUNK_FRAMES).astype(np.float32)
"""The weight of each frame of a chunk. Those near its ends have little context."""


@dataclass(frozen=True)
class LocalSpeakers:
    """The embedded local speakers of a recording, or of one segment or block of it."""

    activity: Activity
    parts: Indexes
    """A row for each part, in order: its slot, and its first and last frame within the chunk."""
    vectors: Float32s

    @property
    def slots(self) -> Indexes:
        """Each part's local speaker, as chunk x `LOCAL_SPEAKERS` + the speaker's number in the
        chunk."""
        return self.parts[:, 0]

    @property
    def chunks(self) -> Indexes:
        return self.slots // LOCAL_SPEAKERS

    @property
    def talking(self) -> NDArray[np.bool_]:
        """Whether each part's speaker talks, as [parts, frames of the chunk]."""
        return self._own(_talking(self.activity))

    @cached_property
    def seconds_alone(self) -> NDArray[np.float64]:
        seconds: NDArray[np.float64] = self._own(_alone(self.activity)).sum(axis=1) * FRAME_SECONDS
        return seconds

    def _own(self, talks: NDArray[np.bool_]) -> NDArray[np.bool_]:
        frames, (slots, firsts, lasts) = np.arange(CHUNK_FRAMES), self.parts.T
        own: NDArray[np.bool_] = (
            talks[slots] & (firsts[:, None] <= frames) & (frames < lasts[:, None])
        )
        return own

    def marked_vector(self, start: float, end: float) -> Float32s | None:
        """Return an x-vector for a stretch in seconds, from its parts; or None if it is silent."""
        activity = self.activity
        if end <= activity.start or start >= activity.end:
            return None
        first, last = activity.frame_at([start, end])[:, None] - activity.firsts[self.chunks]
        frames = np.arange(CHUNK_FRAMES)
        marked = (first[:, None] <= frames) & (frames <= last[:, None])
        for talks in (_alone(activity), _talking(activity)):
            inside = (self._own(talks) & marked).sum(axis=1)
            if inside.any():
                weights = (inside / inside.max()) ** _INSIDE_POWER
                mean: Float32s = np.average(self.vectors, axis=0, weights=weights).astype(
                    np.float32
                )
                return mean
        return None


class LocalFrames:
    """Cuts a front end's frames, whose `times` are given, into pieces for the local speakers."""

    def __init__(self, activity: Activity, times: SpeechTimes, part_seconds: float) -> None:
        self.activity = activity = _within(activity, times)
        centres = times.time_of(np.arange(times.frames.sum())) + times.frame_seconds / 2
        on_grid, talking, alone = activity.frame_at(centres), _talking(activity), _alone(activity)
        owners, best = np.full(len(centres), -1), np.zeros(len(centres), np.float32)
        self.kept = np.zeros(len(centres), np.bool_)
        """Which frames are anybody's speech. Pieces are counted in these alone."""
        parts: list[tuple[int, int, int]] = []
        runs = []
        for slot, begin, end, own in _parts(talking, alone, part_seconds / FRAME_SECONDS):
            chunk = slot // LOCAL_SPEAKERS
            first, last = np.searchsorted(on_grid, activity.firsts[chunk] + np.array([begin, end]))
            inside = on_grid[first:last] - activity.firsts[chunk]
            chosen = own[inside]
            if chosen.sum() * times.frame_seconds < _LEAST_SECONDS:
                continue
            centrality = FRAME_WEIGHTS[inside] * alone[slot, inside]
            owners[first:last][centrality > best[first:last]] = len(parts)
            best[first:last] = np.maximum(best[first:last], centrality)
            self.kept[first:last] |= chosen
            runs.append(first + np.flatnonzero(np.diff(chosen, prepend=False, append=False)))
            parts.append((slot, begin, end))
        self.parts: Indexes = np.array(parts, np.int64).reshape(-1, 3)
        before, owners = np.append(0, np.cumsum(self.kept)), owners[self.kept]
        self._runs = [before[each] for each in runs]
        changes = np.flatnonzero(np.diff(owners)) + 1
        self.cuts: Indexes = np.unique(np.concatenate([changes, *self._runs]))
        self.owners: Indexes = owners[self.cuts[:-1]]
        """For each piece, the part in whose chunk it lies most centrally, or -1 for overlapped
        speech."""

    def speakers(self, vectors: Float32s) -> LocalSpeakers:
        return LocalSpeakers(self.activity, self.parts, vectors)

    def pieces_of_parts(self) -> list[Indexes]:
        bounds = (np.searchsorted(self.cuts, each).reshape(-1, 2) for each in self._runs)
        return [np.concatenate([np.arange(*run) for run in each]) for each in bounds]

    def pieces_of_cluster(self, members: NDArray[np.bool_]) -> Indexes:
        """Return a cluster's pieces without overlapped speech, unless it has no others."""
        pieces = np.flatnonzero((self.owners >= 0) & members[self.owners])
        return pieces if len(pieces) else self.pieces_of_parts()[members.argmax()]

    def share_of(self, members: NDArray[np.bool_]) -> float:
        """Return a cluster's share of the speech that is not overlapped."""
        lengths = np.diff(self.cuts)
        own = lengths[self.pieces_of_cluster(members)].sum()
        return float(own / max(own, lengths[self.owners >= 0].sum()))


def _parts(
    talking: NDArray[np.bool_], alone: NDArray[np.bool_], length: float
) -> Iterator[tuple[int, int, int, NDArray[np.bool_]]]:
    """Yield each part's slot and bounds, with the frames on which its speaker is embedded."""
    for slot in np.flatnonzero(talking.any(axis=1)).tolist():
        talks_alone = alone[slot].sum() * FRAME_SECONDS >= _LEAST_ALONE_SECONDS
        own = alone[slot] if talks_alone else talking[slot]
        bounds = [0, *_cuts(np.flatnonzero(own), length), CHUNK_FRAMES]
        yield from ((slot, begin, end, own) for begin, end in pairwise(bounds))


def _cuts(frames: Indexes, length: float) -> list[int]:
    """Cut at the longest pauses that leave half of `length` on each side, and then evenly."""
    least = max(1, round(length / 2))
    pauses = np.diff(frames[least - 1 : len(frames) - least + 1])
    if len(pauses) and pauses.max() > 1:
        at = least + int(pauses.argmax())
        middle = int(frames[at - 1] + frames[at] + 1) // 2
        return [*_cuts(frames[:at], length), middle, *_cuts(frames[at:], length)]
    count = round(len(frames) / length)
    return [int(frames[len(frames) * n // count]) for n in range(1, count)]


def _talking(activity: Activity) -> NDArray[np.bool_]:
    """Return whether each local speaker talks, as [slots, frames]."""
    return (activity.levels > CERTAIN // 2).reshape(-1, CHUNK_FRAMES)


def _alone(activity: Activity) -> NDArray[np.bool_]:
    talking = _talking(activity).reshape(activity.levels.shape)
    alone: NDArray[np.bool_] = talking & (talking.sum(axis=1, keepdims=True, dtype=np.uint8) == 1)
    return alone.reshape(-1, CHUNK_FRAMES)


def _within(activity: Activity, times: SpeechTimes) -> Activity:
    """Silence what speech marks have left out, and the padding of short audio."""
    kept = np.zeros(activity.firsts[-1] + CHUNK_FRAMES, np.bool_)
    for first, last in activity.frame_at([times.starts, times.ends]).T:
        kept[first : last + 1] = True
    of_chunks = np.lib.stride_tricks.sliding_window_view(kept, CHUNK_FRAMES)[activity.firsts]
    return replace(activity, levels=activity.levels * of_chunks[:, None])
