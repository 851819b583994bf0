"""From samples to the frames that a network sees."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from xvecflow.arrays import Float32s
from xvecflow.audio.samples import Signal
from xvecflow.config.features import FeatureSettings
from xvecflow.features.cmn import normalise_and_select
from xvecflow.features.framing import Framing
from xvecflow.features.kaldi import KaldiFeatures
from xvecflow.features.librosa_kinds import LibrosaFeatures
from xvecflow.features.speechbrain import SpeechBrainFeatures
from xvecflow.features.waveform import WaveformRows
from xvecflow.speech.detectors import DETECTORS
from xvecflow.speech.energy import detect_speech
from xvecflow.speech.regions import Regions, covers

# Each gives the features and the raw log energy of every frame.
_KINDS: dict[str, Callable[[FeatureSettings], Callable[[Signal], tuple[Float32s, Float32s]]]] = {
    "mfcc": KaldiFeatures,
    "fbank": KaldiFeatures,
    "librosa_mfcc": LibrosaFeatures,
    "pcen": LibrosaFeatures,
    "speechbrain_fbank": SpeechBrainFeatures,
    "waveform": WaveformRows,
}


@dataclass(frozen=True, slots=True)
class Features:
    values: Float32s
    """[speech frames, dim], less the sliding mean of all frames."""
    speech: NDArray[np.bool_]
    """The decision for every frame of the audio."""


class FrontEnd:
    """Takes mono samples on the scale [-1, 1], at the settings' sample rate."""

    def __init__(self, settings: FeatureSettings) -> None:
        self.settings = settings
        self._framing = Framing(settings)
        self._has_own_detector = settings.vad.enabled and settings.vad.kind in DETECTORS
        self._compute = _KINDS[settings.kind](settings)

    def frames(self, samples: Signal) -> Float32s:
        """Return the raw features of every frame."""
        values, _ = self._compute(_mono(samples))
        return values

    def speech(self, samples: Signal, regions: Regions | None = None) -> NDArray[np.bool_]:
        """Return which frames are speech, without computing features.

        Given `regions` replace the detector's.
        """
        vad = self.settings.vad
        if regions is None and self._has_own_detector:
            regions = DETECTORS[vad.kind](_mono(samples), self.settings.sample_rate, vad)
        if regions is None:
            return detect_speech(self._framing.log_energies(_mono(samples)), vad)
        return covers(regions, self._framing.centres(len(samples)))

    def __call__(self, samples: Signal, speech: NDArray[np.bool_] | None = None) -> Features:
        """Return the normalised speech frames. A given `speech` replaces the detector's."""
        values, log_energy = self._compute(_mono(samples))
        if speech is None and self._has_own_detector:
            speech = self.speech(samples)
        elif speech is None:
            speech = detect_speech(log_energy, self.settings.vad)
        elif speech.shape != (len(values),):
            raise ValueError(f"{len(speech)} speech decisions were given for {len(values)} frames")
        window, level_only = self.settings.mean_frames, self.settings.cmn == "level"
        return Features(normalise_and_select(values, window, speech, level_only), speech)


def _mono(samples: Signal) -> Signal:
    if not isinstance(samples, np.ndarray):
        return samples
    if samples.ndim != 1 or samples.dtype.kind != "f":
        raise ValueError(f"expected one channel of floats, not {samples.dtype} {samples.shape}")
    return samples.astype(np.float32, copy=False)
