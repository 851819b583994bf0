"""What a segmentation model finds in a stretch of audio, and its stored form. Needs no torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from xvecflow.arrays import Indexes
from xvecflow.formats.arrays import Arrays, pack_strings, read_arrays, unpack_strings, write_arrays
from xvecflow.formats.versioned import Format

ACTIVITY_FORMAT = Format("speaker-activity", 1)

SAMPLE_RATE = 16_000
CHUNK_SAMPLES, CHUNK_FRAMES, FRAME_SAMPLES = 160_000, 589, 270
FRAME_SECONDS = FRAME_SAMPLES / SAMPLE_RATE
STEP_FRAMES = 296
"""The hop between chunks, which is 5 s. Half of that costs twice as much, and is no better."""
CHUNKS_PER_FRAME = CHUNK_FRAMES / STEP_FRAMES
LOCAL_SPEAKERS = 3
CERTAIN = 255
"""A probability of 1, as it is stored."""

# A frame is timed at the centre of its receptive field, which is 991 samples wide.
_FIRST_FRAME_SECONDS = (991 - FRAME_SAMPLES) / 2 / SAMPLE_RATE


@dataclass(frozen=True)
class Activity:
    """The model's output for overlapping chunks of audio, on one grid of frames.

    Each chunk numbers its speakers independently of the others.
    """

    start: float
    end: float
    """`start` and `end` bound the audio, in seconds from the start of its recording."""
    firsts: Indexes
    """The first frame of each chunk, in ascending order."""
    levels: NDArray[np.uint8]
    """[chunks, local speakers, frames]: the probability that one talks, out of `CERTAIN`."""

    @property
    def frames(self) -> int:
        """The number of frames, without those of the padding of short audio."""
        heard = int(np.ceil((self.end - self.start - _FIRST_FRAME_SECONDS) / FRAME_SECONDS))
        return max(1, min(heard, int(self.firsts[-1]) + CHUNK_FRAMES))

    def frame_at(self, seconds: ArrayLike) -> Indexes:
        frames = (np.asarray(seconds) - self.start - _FIRST_FRAME_SECONDS) // FRAME_SECONDS
        found: Indexes = frames.astype(np.int64).clip(0, self.frames - 1)
        return found

    def time_of(self, frames: Indexes) -> NDArray[np.float64]:
        """Return when frames begin. The first and the last reach to the ends of the audio."""
        times = self.start + _FIRST_FRAME_SECONDS + frames * FRAME_SECONDS
        return np.select([frames <= 0, frames >= self.frames], [self.start, self.end], times)


def pack_activities(activities: Mapping[str, Activity]) -> Arrays:
    every = list(activities.values())
    no_levels = np.zeros((0, LOCAL_SPEAKERS, CHUNK_FRAMES), np.uint8)
    return {
        "utterances": pack_strings(list(activities)),
        "spans": np.array([(each.start, each.end) for each in every], np.float64).reshape(-1, 2),
        "chunks": np.array([len(each.firsts) for each in every], np.int64),
        "firsts": np.concatenate([np.zeros(0, np.int64), *(each.firsts for each in every)]),
        "levels": np.concatenate([no_levels, *(each.levels for each in every)]),
    }


def unpack_activities(arrays: Arrays) -> dict[str, Activity]:
    ends = np.cumsum(arrays["chunks"])
    chunks = map(slice, ends - arrays["chunks"], ends)
    return {
        utterance: Activity(start, end, arrays["firsts"][own], arrays["levels"][own])
        for utterance, (start, end), own in zip(
            unpack_strings(arrays["utterances"]), arrays["spans"].tolist(), chunks, strict=True
        )
    }


def write_activities(path: Path, activities: Mapping[str, Activity]) -> None:
    write_arrays(path, ACTIVITY_FORMAT, pack_activities(activities))


def read_activities(path: Path) -> dict[str, Activity]:
    return unpack_activities(read_arrays(path, ACTIVITY_FORMAT)[0])
