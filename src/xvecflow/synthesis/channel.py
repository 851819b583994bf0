"""Short-time spectra, and the recording channel that filters them, adds noise and gives samples.

Speech is synthesised as spectra because a time-varying filter is then a product.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

SAMPLE_RATE = 16000
HOP = 256
FRAME_SECONDS = HOP / SAMPLE_RATE
FREQUENCIES = np.fft.rfftfreq(2 * HOP, 1 / SAMPLE_RATE).astype(np.float32)

# Applied before and after the filter; its squares at half overlap add up to 1.
_WINDOW = np.sin(np.pi * (np.arange(2 * HOP) + 0.5) / (2 * HOP)).astype(np.float32)

_OCTAVES = np.log2(np.maximum(FREQUENCIES, 60) / 1000)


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


@dataclass(frozen=True)
class Channel:
    response: NDArray[np.float32]
    noise_shape: NDArray[np.float32]
    snr: float
    level: float
    """Root mean square, where full scale is 1."""


def draw_channel(random: np.random.Generator) -> Channel:
    noise_shape = _colouring(random, slope=random.uniform(-6, 0), ripple=5)
    return Channel(
        response=_colouring(random, slope=random.uniform(-2, 2), ripple=3),
        noise_shape=noise_shape / np.sqrt(np.mean(np.square(noise_shape))),
        # Louder or noisier than this, and an energy detector would take pauses for speech.
        snr=random.uniform(22, 38),
        level=10 ** (random.uniform(-40, -32) / 20),
    )


def record(
    speech: NDArray[np.complex64], channel: Channel, random: np.random.Generator
) -> NDArray[np.float32]:
    """Turn short-time spectra into the samples that the channel delivers."""
    recorded = speech * channel.response
    parts = recorded.view(np.float32)
    recorded *= np.float32(channel.level / np.sqrt(2 * np.mean(np.square(parts))))
    noise_level = np.float32(channel.level * 10 ** (-(channel.snr + random.uniform(-2, 2)) / 20))
    recorded += white_spectra(len(recorded), random) * (channel.noise_shape * noise_level)
    return resynthesise(recorded)


def _colouring(random: np.random.Generator, slope: float, ripple: float) -> NDArray[np.float32]:
    """Magnitudes with a slope in dB per octave, and random bumps of about `ripple` dB."""
    knots = np.linspace(_OCTAVES[0], _OCTAVES[-1], 10)
    bumps = np.interp(_OCTAVES, knots, random.normal(0, ripple, len(knots)))
    return np.asarray(10 ** ((slope * _OCTAVES + bumps) / 20), dtype=np.float32)
