"""Refusing audio with nobody in it. Any two silences have much the same x-vector."""

import numpy as np
from numpy.typing import NDArray

from xvecflow.audio.resample import Samples
from xvecflow.config.features import FeatureSettings, VadSettings
from xvecflow.errors import InputError
from xvecflow.features.front_end import FrontEnd
from xvecflow.recognition.inputs import Loaded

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
    def __init__(self, settings: FeatureSettings, min_speech: float) -> None:
        if not settings.vad.enabled:
            settings = settings.model_copy(update={"vad": _ANY_SOUND})
        self._front_end, self._min_speech = FrontEnd(settings), min_speech

    def __call__(self, audio: Loaded) -> None:
        settings = self._front_end.settings
        rate, shift = settings.sample_rate, settings.shift_samples
        frames = np.flatnonzero(self._front_end.speech(audio.samples))
        seconds = len(frames) * shift / rate
        if not len(frames):
            raise InputError(f"{audio.name}: silent: no frame is loud enough to count as speech.")
        if seconds < self._min_speech:
            raise InputError(
                f"{audio.name}: too short: {seconds:.2f} s of speech, and {self._min_speech:g} s "
                "are needed. Use a longer recording."
            )
        step = max(1, round(_PROBE_STEP_SECONDS * rate / shift))
        if _is_steady(audio.samples, frames[::step] * shift, rate):
            raise InputError(f"{audio.name}: no speech: the sound is steady, like noise or a tone.")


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
