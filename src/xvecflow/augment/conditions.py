"""Degrading the test side of a trial list. The audio is made as it is read, and never stored."""

from pathlib import Path

import numpy as np

from xvecflow.audio.samples import Samples
from xvecflow.augment.clips import ClipReader
from xvecflow.augment.effects import Addition, add_sounds, recolour, telephone
from xvecflow.augment.simulated import draw_noise
from xvecflow.augment.sounds import ClipFolder, generator, in_a_room, looped
from xvecflow.config.conditions import SHORT_VAD, Degradation
from xvecflow.speech import silero
from xvecflow.speech.regions import Regions


class Degrader:
    """An utterance's copy depends on its id and the settings, never on order, shard or model."""

    def __init__(self, degradation: Degradation, sample_rate: int) -> None:
        self._condition, self._settings = degradation.condition, degradation.settings
        self._rate, reader = sample_rate, ClipReader(sample_rate)
        noise, rirs = self._settings.noise, self._settings.rirs
        self._noises = ClipFolder("noise", Path(noise), reader, "conditions") if noise else None
        self._rooms = ClipFolder("reverb", Path(rirs), reader, "conditions") if rirs else None

    def __call__(self, utterance: str, clean: Samples, speech: Regions | None = None) -> Samples:
        """`speech` is what `SHORT_VAD` finds in `clean`, if that is already known."""
        random = generator("condition", self._condition, self._settings.seed, utterance)
        match self._condition:
            case "noise":
                noise = self._noise(len(clean), random)
                return add_sounds(clean, [Addition(noise, 0, self._settings.snr)])
            case "rooms":
                return in_a_room(clean, self._rooms, self._rate, random)
            case "telephone":
                return telephone(clean, self._rate, random)
            case "microphone":
                return recolour(clean, self._rate, random)
            case "short":
                speech = silero.detect(clean, self._rate, SHORT_VAD) if speech is None else speech
                return clean[: round(time_of_speech(speech, self._settings.seconds) * self._rate)]

    def _noise(self, length: int, random: np.random.Generator) -> Samples:
        if self._noises:
            return self._noises.background(length, random)
        return looped(draw_noise(self._rate, random), 0, length)


def time_of_speech(speech: Regions, seconds: float) -> float:
    """Return when `seconds` of speech have passed. What is lacking is added to the last region."""
    if not len(speech):
        return seconds
    so_far = np.cumsum(speech[:, 1] - speech[:, 0])
    last = min(int(so_far.searchsorted(seconds)), len(speech) - 1)
    return float(speech[last, 1] + seconds - so_far[last])
