"""The source-filter model: glottal pulses, breath and friction through a moving vocal tract."""

import numpy as np
from numpy.typing import NDArray

from xvecflow.synthesis.articulation import Articulation, articulate
from xvecflow.synthesis.spectra import FREQUENCIES, HOP, SAMPLE_RATE, analyse, white_spectra
from xvecflow.synthesis.voice import Voice

_PERIOD_POINTS = 4096
_JITTER = 0.006


def speak(voice: Voice, frames: int, random: np.random.Generator) -> NDArray[np.complex64]:
    """Return the short-time spectra of random speech, in which a vowel has about unit power."""
    movement = articulate(voice, frames, random)
    pulses = analyse(_glottal_pulses(voice, movement.pitch, random))
    tract = _vocal_tract(voice, movement)
    harmonics = tract / np.sqrt(1 + np.square(FREQUENCIES / np.float32(voice.closure)))
    voiced = pulses * harmonics
    # A resonance that meets a harmonic would otherwise make loudness jump.
    gain = movement.voicing[:, None] / _row_level(voiced.view(np.float32)) / np.float32(2)
    noise = gain * np.float32(voice.breathiness) * tract + _friction(movement)
    return np.asarray(gain * voiced + noise * white_spectra(frames, random), dtype=np.complex64)


def _glottal_pulses(
    voice: Voice, pitch: NDArray[np.float32], random: np.random.Generator
) -> NDArray[np.float32]:
    per_hop = np.append(pitch, pitch[-1]) * random.lognormal(0, _JITTER, len(pitch) + 1)
    position = np.cumsum(np.repeat(per_hop * (_PERIOD_POINTS / SAMPLE_RATE), HOP))
    return np.asarray(_glottal_period(voice)[position.astype(np.int64) & (_PERIOD_POINTS - 1)])


def _glottal_period(voice: Voice) -> NDArray[np.float32]:
    """The derivative of a flow t^2 - t^3, without the harmonics that would alias."""
    time = np.arange(_PERIOD_POINTS) / (_PERIOD_POINTS * voice.open_share)
    spectrum = np.fft.rfft(np.where(time < 1, time * (2 - 3 * time), 0))
    spectrum[int(SAMPLE_RATE / 2 / voice.pitch) :] = 0
    period = np.fft.irfft(spectrum)
    return np.asarray(period / period.std(), dtype=np.float32)


def _vocal_tract(voice: Voice, movement: Articulation) -> NDArray[np.float32]:
    """The magnitude response in each frame: a cascade of resonances, and the nose's zero."""
    bandwidths = voice.bandwidths.astype(np.float32) * (1 + movement.nasality[:, None])
    attenuation = np.ones((len(bandwidths), len(FREQUENCIES)), dtype=np.float32)
    for formant, bandwidth in zip(movement.formants.T, bandwidths.T, strict=True):
        attenuation *= _resonator_loss(formant[:, None], bandwidth[:, None])
    # A tube has endlessly many resonances; those left out would lift the high frequencies.
    relative = np.minimum(FREQUENCIES / np.float32(voice.formants[:, -1].mean()), 1.15)
    higher_resonances = np.exp(4.9 * relative**2 + 0.7 * relative**4)
    notch = 0.9 / (1 + np.square((FREQUENCIES - np.float32(voice.nasal_zero)) / 400))
    nose = 1 - movement.nasality[:, None] * notch
    return np.asarray(nose * higher_resonances / np.sqrt(attenuation), dtype=np.float32)


def _resonator_loss(
    frequency: NDArray[np.float32], bandwidth: NDArray[np.float32]
) -> NDArray[np.float32]:
    """The inverse of a two-pole resonator's power response, which is 1 at 0 Hz."""
    ratio = np.square(FREQUENCIES) * frequency**-2
    return np.asarray(np.square(1 - ratio) + ratio * np.square(bandwidth / frequency))


def _friction(movement: Articulation) -> NDArray[np.float32]:
    ratio = FREQUENCIES / movement.friction_peak[:, None]
    shape = ratio / np.sqrt(np.square(1 - np.square(ratio)) + np.square(ratio / 5))
    return np.asarray(shape * (movement.friction[:, None] / _row_level(shape)))


def _row_level(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", rows, rows) / rows.shape[1])[:, None])
