"""What a voice says: random syllables and pauses, as smooth tracks with a value per frame."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from xvecflow.synthesis.phones import CONSONANTS, PAUSE, PHONES, VOWELS
from xvecflow.synthesis.spectra import FRAME_SECONDS
from xvecflow.synthesis.voice import Voice

_SECONDS = np.array([phone.seconds for phone in PHONES])
_MANNER = np.array([(phone.voicing, phone.friction, phone.nasality) for phone in PHONES])
_SHORTEST_PHONE = 3  # frames


@dataclass(frozen=True)
class Articulation:
    pitch: NDArray[np.float32]
    formants: NDArray[np.float32]
    friction_peak: NDArray[np.float32]
    voicing: NDArray[np.float32]
    friction: NDArray[np.float32]
    nasality: NDArray[np.float32]


def articulate(voice: Voice, frames: int, random: np.random.Generator) -> Articulation:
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
    voicing, friction, nasality = _glide(manner[current], 1).T
    return Articulation(
        pitch=_glide(voice.pitch * _intonation(phones, random)[current, None], 6)[:, 0],
        formants=_glide(targets[current], 3),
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


def _glide(steps: NDArray[np.float64], passes: int) -> NDArray[np.float32]:
    """Smooth each column with a binomial kernel that reaches `passes` frames either way."""
    track = np.concatenate([steps[[0] * passes], steps, steps[[-1] * passes]])
    for _ in range(2 * passes):
        track = (track[1:] + track[:-1]) / 2
    return track.astype(np.float32)
