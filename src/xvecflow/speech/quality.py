"""Rough measures of a recording's quality, and the file that stores a shard's.

They come from the levels of its frames alone, so they need no model and no speech detector.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from xvecflow.audio.samples import Samples, Signal
from xvecflow.formats.arrays import Arrays, pack_strings, read_arrays, unpack_strings, write_arrays
from xvecflow.formats.versioned import Format
from xvecflow.speech.regions import Regions, covers

QUALITY_FORMAT = Format("audio-quality", 1)

_FRAME_SECONDS, _SAMPLES_PER_BLOCK = 0.032, 1 << 20
_QUIET_PERCENTILE, _LOUD_PERCENTILE = 10, 90
# Digital silence in the pauses would make the SNR infinite.
_MOST_SNR = 50.0
# A frequency is within the bandwidth if the mean spectrum there is at most this far below its peak.
_BAND_FLOOR_DB = 50


class AudioQuality(NamedTuple):
    speech: float
    """Seconds in which the level is nearer, in dB, to the loud frames than to the quiet ones."""
    snr: float
    """In dB: the loud frames over the quiet ones. Reverberation lowers it too."""
    bandwidth: float
    """In Hz."""


class QualityMeter:
    """Takes a recording whole, or in consecutive blocks. With `marks`, it measures only those."""

    def __init__(self, sample_rate: int, marks: Regions | None = None) -> None:
        self._rate, self._size = sample_rate, round(_FRAME_SECONDS * sample_rate)
        self._marks, self._frames = marks, 0
        self._window = np.hanning(self._size)
        self._rest: Samples = np.zeros(0, np.float32)
        self._powers = [np.zeros(0)]
        self._spectrum = np.zeros(self._size // 2 + 1)

    def add(self, samples: Signal) -> None:
        for start in range(0, len(samples), _SAMPLES_PER_BLOCK):
            block = np.append(self._rest, samples[start : start + _SAMPLES_PER_BLOCK])
            whole, self._rest = np.split(block, [len(block) // self._size * self._size])
            frames = whole.reshape(-1, self._size)
            centres = (self._frames + 0.5 + np.arange(len(frames))) * self._size / self._rate
            self._frames += len(frames)
            if self._marks is not None:
                frames = frames[covers(self._marks, centres)]
            frames = (frames - frames.mean(axis=1, keepdims=True)) * self._window
            spectra = np.abs(np.fft.rfft(frames)) ** 2
            self._powers.append(spectra.sum(axis=1))
            self._spectrum += spectra.sum(axis=0)

    def result(self) -> AudioQuality:
        powers = np.concatenate(self._powers)
        if not powers.any():
            return AudioQuality(_FRAME_SECONDS, 0.0, 0.0)
        quiet, loud = np.percentile(powers, [_QUIET_PERCENTILE, _LOUD_PERCENTILE])
        # Where under a tenth of the recording is sound, the loudest frame must stand in.
        loud = loud or powers.max()
        quiet = max(quiet, loud * 10 ** (-_MOST_SNR / 10))
        speech = max(1, int((powers > np.sqrt(quiet * loud)).sum())) * self._size / self._rate
        least = self._spectrum.max() * 10 ** (-_BAND_FLOOR_DB / 10)
        bandwidth = np.flatnonzero(self._spectrum > least)[-1] * self._rate / self._size
        return AudioQuality(float(speech), float(10 * np.log10(loud / quiet)), float(bandwidth))


def quality_of(samples: Signal, sample_rate: int, marks: Regions | None = None) -> AudioQuality:
    meter = QualityMeter(sample_rate, marks)
    meter.add(samples)
    return meter.result()


def combined(recordings: Sequence[AudioQuality | None]) -> AudioQuality | None:
    """Return the quality of recordings whose x-vectors are averaged, or None if none is known."""
    if not (known := [each for each in recordings if each]):
        return None
    speech, snr, bandwidth = map(sum, zip(*known, strict=True))
    return AudioQuality(speech, snr / len(known), bandwidth / len(known))


def write_qualities(path: Path, qualities: Mapping[str, AudioQuality]) -> None:
    values = np.array(list(qualities.values())).reshape(-1, len(AudioQuality._fields))
    arrays: Arrays = {"utterances": pack_strings(list(qualities)), "values": values}
    write_arrays(path, QUALITY_FORMAT, arrays)


def read_qualities(path: Path) -> dict[str, AudioQuality]:
    arrays, _ = read_arrays(path, QUALITY_FORMAT)
    values = map(AudioQuality._make, arrays["values"].tolist())
    return dict(zip(unpack_strings(arrays["utterances"]), values, strict=True))
