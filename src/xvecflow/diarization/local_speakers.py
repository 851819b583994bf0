"""The speakers of each chunk of a segmentation, and the speech frames that stand for each."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from xvecflow.diarization.segmentation.activity import (
    CERTAIN,
    CHUNK_FRAMES,
    FRAME_SECONDS,
    LOCAL_SPEAKERS,
    Activity,
    Indexes,
)
from xvecflow.features.speech import SpeechTimes

Floats = NDArray[np.float32]

# With less speech of its own, a local speaker is embedded with its overlapped frames.
_LEAST_ALONE_SECONDS = 0.25
_LEAST_SECONDS = 0.1
# A local speaker who talks only briefly in a marked stretch is likely someone else.
_INSIDE_POWER = 4

TRUST = 0.1 + np.hanning(CHUNK_FRAMES).astype(np.float32)
"""The weight of each frame of a chunk. Those near its ends have little context."""


@dataclass(frozen=True)
class LocalSpeakers:
    """Of a recording, or of one of several stretches that are clustered together."""

    activity: Activity
    slots: Indexes
    """For each local speaker who talks: its chunk x `LOCAL_SPEAKERS` + its number there."""
    vectors: Floats

    @property
    def chunks(self) -> Indexes:
        return self.slots // LOCAL_SPEAKERS

    @property
    def seconds_alone(self) -> NDArray[np.float64]:
        seconds: NDArray[np.float64] = _alone(self.activity)[self.slots].sum(axis=1) * FRAME_SECONDS
        return seconds

    def marked_vector(self, start: float, end: float) -> Floats | None:
        """Return an x-vector for whoever talks most in a stretch; or None if it is silent."""
        activity = self.activity
        if end <= activity.start or start >= activity.end:
            return None
        first, last = activity.frame_at([start, end])
        frames = activity.firsts[self.chunks, None] + np.arange(CHUNK_FRAMES)
        for talks in (_alone(activity), _talking(activity)):
            inside = (talks[self.slots] & (first <= frames) & (frames <= last)).sum(axis=1)
            if inside.any():
                weights = (inside / inside.max()) ** _INSIDE_POWER
                mean: Floats = np.average(self.vectors, axis=0, weights=weights).astype(np.float32)
                return mean
        return None


class LocalFrames:
    """Cuts a front end's frames, whose `times` are given, into pieces for the local speakers."""

    def __init__(self, activity: Activity, times: SpeechTimes) -> None:
        self.activity = activity = _within(activity, times)
        centres = times.time_of(np.arange(times.frames.sum())) + times.frame_seconds / 2
        on_grid, talking, alone = activity.frame_at(centres), _talking(activity), _alone(activity)
        bounds = np.searchsorted(on_grid, [activity.firsts, activity.firsts + CHUNK_FRAMES])
        owners, best = np.full(len(centres), -1), np.zeros(len(centres), np.float32)
        self.kept = np.zeros(len(centres), np.bool_)
        """Which frames are anybody's speech. Pieces are counted in these alone."""
        slots: list[int] = []
        runs = []
        for slot in np.flatnonzero(talking.any(axis=1)).tolist():
            chunk = slot // LOCAL_SPEAKERS
            first, last = bounds[:, chunk]
            inside = on_grid[first:last] - activity.firsts[chunk]
            is_alone = alone[slot].sum() * FRAME_SECONDS >= _LEAST_ALONE_SECONDS
            chosen = (alone if is_alone else talking)[slot, inside]
            if chosen.sum() * times.frame_seconds < _LEAST_SECONDS:
                continue
            trust = TRUST[inside] * alone[slot, inside]
            owners[first:last][trust > best[first:last]] = len(slots)
            best[first:last] = np.maximum(best[first:last], trust)
            self.kept[first:last] |= chosen
            runs.append(first + np.flatnonzero(np.diff(chosen, prepend=False, append=False)))
            slots.append(slot)
        self.slots: Indexes = np.array(slots, np.int64)
        before, owners = np.append(0, np.cumsum(self.kept)), owners[self.kept]
        self._runs = [before[each] for each in runs]
        changes = np.flatnonzero(np.diff(owners)) + 1
        self.cuts: Indexes = np.unique(np.concatenate([changes, *self._runs]))
        self.owners: Indexes = owners[self.cuts[:-1]]
        """For each piece, the local speaker who has it most centrally; or -1 if it is overlap."""

    def pieces_of_speakers(self) -> list[Indexes]:
        bounds = (np.searchsorted(self.cuts, each).reshape(-1, 2) for each in self._runs)
        return [np.concatenate([np.arange(*run) for run in each]) for each in bounds]

    def pieces_of_cluster(self, members: NDArray[np.bool_]) -> Indexes:
        """Leaves out overlap, unless the cluster has nothing else."""
        pieces = np.flatnonzero((self.owners >= 0) & members[self.owners])
        return pieces if len(pieces) else self.pieces_of_speakers()[members.argmax()]

    def share_of(self, members: NDArray[np.bool_]) -> float:
        return float(np.diff(self.cuts)[self.pieces_of_cluster(members)].sum() / self.cuts[-1])


def _talking(activity: Activity) -> NDArray[np.bool_]:
    """[slots, frames]."""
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
