"""Samples in the place of features, a row for each frame shift.

As rows, they go through speech detection, egs and diarization like any other features.
"""

import numpy as np

from xvecflow.arrays import Float32s
from xvecflow.audio.samples import Signal
from xvecflow.config.features import FeatureSettings
from xvecflow.features.framing import Framing

MU = 255.0
"""Rows are mu-law companded, so that quiet sound survives being stored at a byte a value."""
_BLOCK_SAMPLES = 1 << 20


class WaveformRows:
    def __init__(self, settings: FeatureSettings) -> None:
        self._width, self._framing = settings.dim, Framing(settings)

    def __call__(self, samples: Signal) -> tuple[Float32s, Float32s]:
        """Return the rows, and the raw log energy of the frame around each."""
        # Only the padding of the last row is minus zero, which tells a model where the audio ends.
        rows = np.full((self._framing.count(len(samples)), self._width), -0.0, np.float32)
        for at in range(0, len(samples), _BLOCK_SAMPLES):
            block = samples[at : at + _BLOCK_SAMPLES]
            companded = np.sign(block) * np.log1p(MU * abs(block)) / np.float32(np.log1p(MU))
            rows.reshape(-1)[at : at + len(block)] = companded + 0.0
        return rows, self._framing.log_energies(samples)
