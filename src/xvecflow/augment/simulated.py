"""Simulated impulse responses and noises, used when no folder of recordings is given."""

import math

import numpy as np
import scipy.fft

from xvecflow.audio.samples import Samples
from xvecflow.augment.effects import power

_SPEED_OF_SOUND = 343.0
_TREBLE_ABSORPTION = 1.5
_NOISE_SECONDS = (1.0, 6.0)
_NOISE_CORNER = 100.0


def draw_room(sample_rate: int, random: np.random.Generator) -> Samples:
    """The impulse response of a talker 0.5 to 3 m away, in a room of 30 to 500 cubic metres."""
    volume = math.exp(random.uniform(math.log(30), math.log(500)))
    surface = 6.5 * volume ** (2 / 3)
    absorption = surface * random.uniform(0.2, 0.5)
    t60 = 0.161 * volume / absorption  # Sabine's formula
    # The direct sound spreads over a sphere, and the diffuse field is the same everywhere.
    direct_ratio = absorption / (16 * math.pi * random.uniform(0.5, 3) ** 2)
    direct_db = max(10 * math.log10(direct_ratio), -10)
    first_echo = random.uniform(0.5, 4) / _SPEED_OF_SOUND
    return room_response(t60, direct_db, first_echo, sample_rate, random)


def room_response(
    t60: float, direct_db: float, first_echo: float, sample_rate: int, random: np.random.Generator
) -> Samples:
    """A direct impulse and a diffuse tail, whose bass falls by 60 dB in `t60` seconds."""
    length = round(t60 * sample_rate)
    white = random.random(length + 1, dtype=np.float32) - np.float32(0.5)
    fall = np.linspace(0, -math.log(1000), length, dtype=np.float32)
    bass, treble = white[1:] + white[:-1], white[1:] - white[:-1]
    tail = bass * np.exp(fall) + treble * np.exp(fall * np.float32(_TREBLE_ABSORPTION))
    tail *= math.sqrt(10 ** (-direct_db / 10) / (power(tail) * length))
    # The direct sound must remain the peak, by which the result is aligned.
    tail = tail.clip(-0.9, 0.9)
    gap = np.zeros(round(first_echo * sample_rate))
    return np.concatenate([[1.0], gap, tail], dtype=np.float32)


def draw_noise(sample_rate: int, random: np.random.Generator) -> Samples:
    """A few seconds of noise, of a colour between white and brown."""
    length = round(random.uniform(*_NOISE_SECONDS) * sample_rate)
    return coloured_noise(length, random.uniform(0, 2), sample_rate, random)


def coloured_noise(
    length: int, exponent: float, sample_rate: int, random: np.random.Generator
) -> Samples:
    """Noise whose power density goes as frequency to the minus `exponent`."""
    size = scipy.fft.next_fast_len(length, real=True)
    frequencies = np.arange(size // 2 + 1, dtype=np.float32) * np.float32(sample_rate / size)
    # Flat below the corner, or most of the power would lie under the lowest mel filter.
    shape = np.maximum(frequencies / np.float32(_NOISE_CORNER), 1) ** np.float32(-exponent / 2)
    white = random.random(2 * len(shape), dtype=np.float32) - np.float32(0.5)
    noise: Samples = scipy.fft.irfft(white.view(np.complex64) * shape, size, norm="ortho")
    return noise[:length]
