"""Synthesising speech: random syllables, spoken by a source-filter model.

The sources are glottal pulses, breath and friction, and the filter is a moving vocal tract.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from xvecflow.synthesis.channel import (
    FRAME_SECONDS,
    FREQUENCIES,
    HOP,
    SAMPLE_RATE,
    analyse,
    white_spectra,
)
from xvecflow.synthesis.voice import CONSONANTS, PAUSE, PHONES, VOWELS, SyntheticVoice

_SECONDS = np.array([phone.seconds for phone in PHONES])
_MANNER = np.array([(phone.voicing, phone.friction, phone.nasality) for phone in PHONES])
_SHORTEST_PHONE = 3  # frames

_PERIOD_POINTS = 4096
_JITTER = 0.006


@dataclass(frozen=True)
class Articulation:
    """The synthesiser's controls, as smooth tracks with a value per frame."""

    pitch: NDArray[np.float32]
    formants: NDArray[np.float32]
    friction_peak: NDArray[np.float32]
    voicing: NDArray[np.float32]
    friction: NDArray[np.float32]
    nasality: NDArray[np.float32]


def articulate(voice: SyntheticVoice, frames: int, random: np.random.Generator) -> Articulation:
    phones = _draw_phones(frames // _SHORTEST_PHONE + 1, random)
    seconds = _SECONDS[phones] * random.uniform(0.7, 1.4, len(phones)) / voice.tempo
    seconds[0] /= 2
    lengths = np.maximum(np.round(seconds / FRAME_SECONDS).astype(int), _SHORTEST_PHONE)
    current = np.repeat(np.arange(len(phones)), lengths)[:frames]

    # No sound is ever made quite the same way twice.
    targets = voice.formants[phones]
    targets = targets * random.lognormal(0, 0.015, targets.shape)
    manner = _MANNER[phones]
    manner[:, :2] *= random.lognormal(0, 0.2, (len(phones), 1))
    voicing, friction, nasality = _smooth(manner[current], 1).T
    return Articulation(
        pitch=_smooth(voice.pitch * _intonation(phones, random)[current, None], 6)[:, 0],
        formants=_smooth(targets[current], 3),
        friction_peak=voice.friction_peaks[phones][current].astype(np.float32),
        voicing=voicing,
        friction=friction,
        nasality=nasality,
    )


def _draw_phones(at_least: int, random: np.random.Generator) -> NDArray[np.int64]:
    """Phrases of consonant-vowel syllables, each after a pause."""
    phrases = []
    while at_least > 0:
        syllables = int(random.integers(4, 10))
        phrase = np.full(1 + 2 * syllables, PAUSE)
        phrase[1::2] = random.integers(CONSONANTS.start, CONSONANTS.stop, syllables)
        phrase[2::2] = random.integers(VOWELS.start, VOWELS.stop, syllables)
        phrases.append(phrase)
        at_least -= len(phrase)
    return np.concatenate(phrases)


def _intonation(phones: NDArray[np.int64], random: np.random.Generator) -> NDArray[np.float64]:
    """A factor per phone: random accents on a pitch that falls through each phrase."""
    positions = np.arange(len(phones))
    since_pause = positions - np.maximum.accumulate(np.where(phones == PAUSE, positions, 0))
    return np.exp(0.05 - 0.008 * since_pause + 0.06 * random.standard_normal(len(phones)))


def _smooth(steps: NDArray[np.float64], passes: int) -> NDArray[np.float32]:
    """Smooth each column with a binomial kernel that reaches `passes` frames either way."""
    track = np.concatenate([steps[[0] * passes], steps, steps[[-1] * passes]])
    for _ in range(2 * passes):
        track = (track[1:] + track[:-1]) / 2
    return track.astype(np.float32)


def speak(voice: SyntheticVoice, frames: int, random: np.random.Generator) -> NDArray[np.complex64]:
    """Return the short-time spectra of random speech, in which a vowel has about unit power."""
    articulation = articulate(voice, frames, random)
    pulses = analyse(_glottal_pulses(voice, articulation.pitch, random))
    tract = _vocal_tract(voice, articulation)
    harmonics = tract / np.sqrt(1 + np.square(FREQUENCIES / np.float32(voice.closure)))
    voiced = pulses * harmonics
    # A resonance that meets a harmonic would otherwise make loudness jump.
    gain = articulation.voicing[:, None] / _row_rms(voiced.view(np.float32)) / np.float32(2)
    noise = gain * np.float32(voice.breathiness) * tract + _friction(articulation)
    return np.asarray(gain * voiced + noise * white_spectra(frames, random), dtype=np.complex64)


def _glottal_pulses(
    voice: SyntheticVoice, pitch: NDArray[np.float32], random: np.random.Generator
) -> NDArray[np.float32]:
    per_hop = np.append(pitch, pitch[-1]) * random.lognormal(0, _JITTER, len(pitch) + 1)
    position = np.cumsum(np.repeat(per_hop * (_PERIOD_POINTS / SAMPLE_RATE), HOP))
    return np.asarray(_glottal_period(voice)[position.astype(np.int64) & (_PERIOD_POINTS - 1)])


def _glottal_period(voice: SyntheticVoice) -> NDArray[np.float32]:
    """The derivative of a flow t^2 - t^3, without the harmonics that would alias."""
    time = np.arange(_PERIOD_POINTS) / (_PERIOD_POINTS * voice.open_quotient)
    spectrum = np.fft.rfft(np.where(time < 1, time * (2 - 3 * time), 0))
    spectrum[int(SAMPLE_RATE / 2 / voice.pitch) :] = 0
    period = np.fft.irfft(spectrum)
    return np.asarray(period / period.std(), dtype=np.float32)


def _vocal_tract(voice: SyntheticVoice, articulation: Articulation) -> NDArray[np.float32]:
    """The magnitude response in each frame: a cascade of resonances, and the nose's zero."""
    bandwidths = voice.bandwidths.astype(np.float32) * (1 + articulation.nasality[:, None])
    attenuation = np.ones((len(bandwidths), len(FREQUENCIES)), dtype=np.float32)
    for formant, bandwidth in zip(articulation.formants.T, bandwidths.T, strict=True):
        attenuation *= _resonator_attenuation(formant[:, None], bandwidth[:, None])
    # A tube has endlessly many resonances; those left out would lift the high frequencies.
    relative = np.minimum(FREQUENCIES / np.float32(voice.formants[:, -1].mean()), 1.15)
    higher_resonances = np.exp(4.9 * relative**2 + 0.7 * relative**4)
    notch = 0.9 / (1 + np.square((FREQUENCIES - np.float32(voice.nasal_zero)) / 400))
    nose = 1 - articulation.nasality[:, None] * notch
    return np.asarray(nose * higher_resonances / np.sqrt(attenuation), dtype=np.float32)


def _resonator_attenuation(
    frequency: NDArray[np.float32], bandwidth: NDArray[np.float32]
) -> NDArray[np.float32]:
    """The inverse of a two-pole resonator's power response, which is 1 at 0 Hz."""
    ratio = np.square(FREQUENCIES) * frequency**-2
    return np.asarray(np.square(1 - ratio) + ratio * np.square(bandwidth / frequency))


def _friction(articulation: Articulation) -> NDArray[np.float32]:
    ratio = FREQUENCIES / articulation.friction_peak[:, None]
    shape = ratio / np.sqrt(np.square(1 - np.square(ratio)) + np.square(ratio / 5))
    return np.asarray(shape * (articulation.friction[:, None] / _row_rms(shape)))


def _row_rms(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", rows, rows) / rows.shape[1])[:, None])
