"""The microphone and background noise of a session."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from xvecflow.synthesis.spectra import FREQUENCIES, resynthesise, white_spectra

_OCTAVES = np.log2(np.maximum(FREQUENCIES, 60) / 1000)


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
    heard = speech * channel.response
    parts = heard.view(np.float32)
    heard *= np.float32(channel.level / np.sqrt(2 * np.mean(np.square(parts))))
    noise_level = np.float32(channel.level * 10 ** (-(channel.snr + random.uniform(-2, 2)) / 20))
    heard += white_spectra(len(heard), random) * (channel.noise_shape * noise_level)
    return resynthesise(heard)


def _colouring(random: np.random.Generator, slope: float, ripple: float) -> NDArray[np.float32]:
    """Magnitudes with a slope in dB per octave, and random bumps of about `ripple` dB."""
    knots = np.linspace(_OCTAVES[0], _OCTAVES[-1], 10)
    bumps = np.interp(_OCTAVES, knots, random.normal(0, ripple, len(knots)))
    return np.asarray(10 ** ((slope * _OCTAVES + bumps) / 20), dtype=np.float32)
