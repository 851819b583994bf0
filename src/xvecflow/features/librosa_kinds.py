"""librosa's MFCC and PCEN, with its defaults, on the same frames as Kaldi's kinds."""

import numpy as np

from xvecflow.arrays import Float32s
from xvecflow.audio.samples import Signal
from xvecflow.config.features import FeatureSettings
from xvecflow.features.framing import Framing

_BLOCK_FRAMES = 4096
_DYNAMIC_RANGE_DB = 80.0
# librosa's PCEN constants are meant for samples on the scale of 32-bit integers.
_PCEN_SCALE = 2.0**31


class LibrosaFeatures:
    def __init__(self, settings: FeatureSettings) -> None:
        self._settings = settings
        self._framing = Framing(settings)

    def __call__(self, samples: Signal) -> tuple[Float32s, Float32s]:
        """Return the features and the raw log energy of every frame."""
        compute = self._pcen if self._settings.kind == "pcen" else self._mfcc
        return compute(samples), self._framing.log_energies(samples)

    def _mel_spectrogram(self, samples: Signal, power: float) -> Float32s:
        import librosa

        settings = self._settings
        mel = np.empty((self._framing.count(len(samples)), settings.num_mel_bins), np.float32)
        for rows, stretch in self._framing.stretches(samples, _BLOCK_FRAMES):
            mel[rows] = librosa.feature.melspectrogram(
                y=stretch,
                sr=settings.sample_rate,
                n_fft=settings.fft_size,
                hop_length=settings.shift_samples,
                center=False,
                power=power,
                n_mels=settings.num_mel_bins,
                fmin=settings.low_freq,
                fmax=settings.highest_frequency,
            ).T
        return mel

    def _mfcc(self, samples: Signal) -> Float32s:
        import librosa

        dim = self._settings.dim
        mel = self._mel_spectrogram(samples, power=2)
        # The range is measured from the peak of the whole recording, not of a block.
        floor = librosa.power_to_db(mel.max(initial=0), top_db=None) - _DYNAMIC_RANGE_DB
        for first in range(0, len(mel), _BLOCK_FRAMES):
            block = mel[first : first + _BLOCK_FRAMES]
            decibels = np.maximum(librosa.power_to_db(block.T, top_db=None), floor)
            block[:, :dim] = librosa.feature.mfcc(S=decibels, n_mfcc=dim).T
        return np.ascontiguousarray(mel[:, :dim])

    def _pcen(self, samples: Signal) -> Float32s:
        import librosa

        mel = self._mel_spectrogram(samples, power=1)
        state = None
        for first in range(0, len(mel), _BLOCK_FRAMES):
            block = mel[first : first + _BLOCK_FRAMES]
            normalised, state = librosa.pcen(
                block.T * _PCEN_SCALE,
                sr=self._settings.sample_rate,
                hop_length=self._settings.shift_samples,
                zi=state,
                return_zf=True,
            )
            block[:] = normalised.T
        return mel
