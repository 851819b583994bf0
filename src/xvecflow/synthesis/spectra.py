"""Short-time spectra, in which a filter that changes with time is a product."""

import numpy as np
from numpy.typing import NDArray

SAMPLE_RATE = 16000
HOP = 256
FRAME_SECONDS = HOP / SAMPLE_RATE
FREQUENCIES = np.fft.rfftfreq(2 * HOP, 1 / SAMPLE_RATE).astype(np.float32)

# Applied before and after the filter; its squares at half overlap add up to 1.
_WINDOW = np.sin(np.pi * (np.arange(2 * HOP) + 0.5) / (2 * HOP)).astype(np.float32)


def analyse(samples: NDArray[np.float32]) -> NDArray[np.complex64]:
    """Turn `(frames + 1) * HOP` samples into a row per frame."""
    frames = np.lib.stride_tricks.sliding_window_view(samples, 2 * HOP)[::HOP]
    return np.fft.rfft(frames * _WINDOW, norm="ortho").astype(np.complex64, copy=False)


def white_spectra(frames: int, random: np.random.Generator) -> NDArray[np.complex64]:
    """Rows that `resynthesise` turns into white noise of unit power."""
    parts = random.random((frames, 2 * len(FREQUENCIES)), dtype=np.float32)
    return ((parts - np.float32(0.5)) * np.float32(6**0.5)).view(np.complex64)


def resynthesise(spectra: NDArray[np.complex64]) -> NDArray[np.float32]:
    """Return the `(frames - 1) * HOP` samples that two frames cover."""
    frames = np.fft.irfft(spectra, norm="ortho") * _WINDOW
    return np.asarray(frames[:-1, HOP:] + frames[1:, :HOP], dtype=np.float32).ravel()
