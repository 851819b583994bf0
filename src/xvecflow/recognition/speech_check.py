"""Refusing audio with nobody in it. Any two silences have much the same x-vector."""

import numpy as np
from numpy.typing import NDArray

from xvecflow.audio.resample import Samples
from xvecflow.config.features import FeatureSettings, VadSettings
from xvecflow.errors import InputError
from xvecflow.features.front_end import FrontEnd
from xvecflow.recognition.inputs import Block
from xvecflow.speech.regions import Regions

# For a system that detects no speech: all but digital silence.
_ANY_SOUND = VadSettings(energy_threshold=0, energy_mean_scale=0)

# Over this long and in bands this wide, steady noise strays by about 1 dB.
_PROBE_SECONDS, _PROBE_STEP_SECONDS = 0.128, 0.05
_BAND_EDGES = (200, 600, 1100, 1900, 3400)
_RISE_DB = 4
# A click raises three probes. Short audio need only rise in a share of its own.
_RISING_PROBES, _RISING_SHARE = 5, 0.1
# Of all the power. Below it, a tone's leakage would seem to come and go.
_FLOOR = 1e-4
_PROBES_PER_BLOCK = 256


class SpeechCheck:
    """Follows one recording through its blocks."""

    def __init__(self, settings: FeatureSettings, min_speech: float, marks: Regions | None) -> None:
        self._marks, self._min_speech, self._selects = marks, min_speech, settings.vad.enabled
        if not settings.vad.enabled and settings.vad.kind == "energy":
            settings = settings.model_copy(update={"vad": _ANY_SOUND})
        self._front_end = FrontEnd(settings.with_vad(enabled=True))
        self._frames = self._steady_frames = 0

    def speech(self, block: Block) -> NDArray[np.bool_] | None:
        """Return the frames that the network is to be given, or None if there is no speech."""
        settings, marks = self._front_end.settings, self._marks
        rate, shift = settings.sample_rate, settings.shift_samples
        speech = self._front_end.speech(
            block.samples, None if marks is None else marks - block.offset
        )
        frames, step = np.flatnonzero(speech), max(1, round(_PROBE_STEP_SECONDS * rate / shift))
        if not len(frames):
            return None
        if _is_steady(block.samples, frames[::step] * shift, rate):
            self._steady_frames += len(frames)
            return None
        self._frames += len(frames)
        return speech if self._selects or marks is not None else np.ones_like(speech)

    def require_enough(self, name: str) -> None:
        settings = self._front_end.settings
        frames = self._frames or self._steady_frames
        seconds = frames * settings.shift_samples / settings.sample_rate
        if not frames and self._marks is not None:
            raise InputError(f"{name}: no speech: none is marked within its length.")
        if not frames and settings.vad.kind != "energy":
            raise InputError(f"{name}: no speech: the detector, {settings.vad.kind}, found none.")
        if not frames:
            raise InputError(f"{name}: silent: no frame is loud enough to count as speech.")
        if seconds < self._min_speech:
            raise InputError(
                f"{name}: too short: {seconds:.2f} s of speech, and {self._min_speech:g} s "
                "are needed. Use a longer recording."
            )
        if not self._frames:
            raise InputError(f"{name}: no speech: the sound is steady, like noise or a tone.")


def _is_steady(samples: Samples, centres: NDArray[np.intp], rate: int) -> bool:
    """Speech keeps rising above its usual level in one band or another."""
    size = min(len(samples), round(_PROBE_SECONDS * rate))
    probes = np.lib.stride_tricks.sliding_window_view(samples, size)
    starts = np.clip(centres - size // 2, 0, len(probes) - 1)
    hertz, window = np.fft.rfftfreq(size, 1 / rate)[:, None], np.hanning(size)
    bands = (hertz >= _BAND_EDGES[:-1]) & (hertz < _BAND_EDGES[1:])
    # The last column is of all frequencies, for a hum that lies outside the bands.
    bands = np.hstack([bands, hertz > 20]).astype(np.float64)
    blocks = np.array_split(starts, 1 + len(starts) // _PROBES_PER_BLOCK)
    power = np.concatenate(
        [abs(np.fft.rfft(probes[each] * window)) ** 2 @ bands for each in blocks]
    )
    usual = np.median(power, axis=0)
    rising = power[:, :-1] > 10 ** (_RISE_DB / 10) * (usual[:-1] + _FLOOR * usual[-1])
    # Where a tone starts or stops it splashes into other bands, but is no louder.
    rises = rising.any(axis=1) & (power[:, -1] > usual[-1])
    return bool(rises.sum() < min(_RISING_PROBES, _RISING_SHARE * len(starts)))
