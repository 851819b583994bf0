"""Energy speech detection, with the decisions of Kaldi's `compute-vad`."""

import numpy as np
from numpy.typing import NDArray

from xvecflow.arrays import Float32s
from xvecflow.config.features import VadSettings


def detect_speech(log_energy: Float32s, settings: VadSettings) -> NDArray[np.bool_]:
    total = len(log_energy)
    if not settings.enabled or total == 0:
        return np.ones(total, np.bool_)
    mean = log_energy.mean(dtype=np.float64)
    threshold = np.float32(settings.energy_threshold + settings.energy_mean_scale * mean)
    loud_before = np.concatenate([[0], np.cumsum(log_energy > threshold)])
    frame = np.arange(total)
    start = np.maximum(frame - settings.frames_context, 0)
    stop = np.minimum(frame + settings.frames_context + 1, total)
    # Single precision settles ties, such as 3 of 5 frames against 0.6, as Kaldi does.
    needed = (stop - start).astype(np.float32) * np.float32(settings.proportion_threshold)
    speech: NDArray[np.bool_] = loud_before[stop] - loud_before[start] >= needed
    return speech
