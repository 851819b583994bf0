"""The times of a recording's speech frames, which the feature store does not keep."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from xvecflow.config.features import FeatureSettings
from xvecflow.features.framing import first_sample
from xvecflow.formats.arrays import Arrays, pack_strings, read_arrays, unpack_strings, write_arrays
from xvecflow.formats.versioned import Format

SPEECH_FORMAT = Format("speech-times", 1)


@dataclass(frozen=True)
class SpeechTimes:
    """The start and length of each unbroken run of speech frames."""

    starts: NDArray[np.float64]
    """In seconds from the start of the recording, of which the audio may be a segment."""
    frames: NDArray[np.int64]
    frame_seconds: float

    @classmethod
    def of(cls, speech: NDArray[np.bool_], settings: FeatureSettings, offset: float = 0) -> Self:
        """`speech` holds the decision for each frame of audio that begins at `offset` seconds."""
        first, last = np.flatnonzero(np.diff(speech, prepend=False, append=False)).reshape(-1, 2).T
        step = settings.shift_samples / settings.sample_rate
        if first_sample(settings) == 0:
            # A frame stands for the step around its centre.
            offset += max(0, settings.frame_samples / settings.sample_rate - step) / 2
        return cls(offset + first * step, (last - first).astype(np.int64), step)

    @property
    def ends(self) -> NDArray[np.float64]:
        return self.starts + self.frames * self.frame_seconds

    def frames_before(self, seconds: float) -> float:
        return float(((seconds - self.starts) / self.frame_seconds).clip(0, self.frames).sum())

    def time_of(self, frames: ArrayLike) -> NDArray[np.float64]:
        """Return when each of these speech frames begins."""
        before, at = np.cumsum(self.frames) - self.frames, np.asarray(frames)
        run = np.searchsorted(before, at, side="right") - 1
        times: NDArray[np.float64] = self.starts[run] + (at - before[run]) * self.frame_seconds
        return times


def write_speech_times(path: Path, times: Mapping[str, SpeechTimes]) -> None:
    arrays: Arrays = {
        "utterances": pack_strings(list(times)),
        "runs": np.array([len(each.starts) for each in times.values()], dtype=np.int64),
        "frame_seconds": np.array([each.frame_seconds for each in times.values()]),
        "starts": np.concatenate([np.zeros(0), *(each.starts for each in times.values())]),
        "frames": np.concatenate([np.zeros(0, np.int64), *(t.frames for t in times.values())]),
    }
    write_arrays(path, SPEECH_FORMAT, arrays)


def read_speech_times(path: Path) -> dict[str, SpeechTimes]:
    arrays, _ = read_arrays(path, SPEECH_FORMAT)
    ends = np.cumsum(arrays["runs"])
    rows = map(slice, ends - arrays["runs"], ends)
    return {
        utterance: SpeechTimes(arrays["starts"][runs], arrays["frames"][runs], float(step))
        for utterance, runs, step in zip(
            unpack_strings(arrays["utterances"]), rows, arrays["frame_seconds"], strict=True
        )
    }
