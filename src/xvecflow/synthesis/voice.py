"""What tells one synthetic voice from another, and how a voice drifts between recordings."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from xvecflow.synthesis.phones import BANDWIDTHS, FORMANTS, PHONES


@dataclass(frozen=True)
class Voice:
    """Sliding mean normalisation removes a fixed colouring, so none of this is one."""

    pitch: float
    """In Hz."""
    formants: NDArray[np.float64]
    """In Hz, a row per phone."""
    bandwidths: NDArray[np.float64]
    friction_peaks: NDArray[np.float64]
    """In Hz, one per phone."""
    nasal_zero: float
    """The frequency that the nose absorbs, in Hz."""
    open_share: float
    """The share of a period for which the glottis is open."""
    closure: float
    """The frequency, in Hz, above which a gentle closure of the glottis weakens the harmonics."""
    breathiness: float
    tempo: float


def draw_voice(random: np.random.Generator) -> Voice:
    # Small speakers tend to have both a high pitch and a short vocal tract.
    smallness = random.uniform(-1, 1)
    shortness = 1.08 * np.exp(0.07 * smallness) * _factor(random, 0.04)
    anatomy = _factors(random, 0.04, FORMANTS.shape[1])
    accent = _factors(random, 0.03, FORMANTS.shape)
    peaks = np.array([phone.friction_peak for phone in PHONES])
    return Voice(
        pitch=150 * np.exp(0.35 * smallness) * _factor(random, 0.14),
        formants=FORMANTS * shortness * anatomy * accent,
        bandwidths=BANDWIDTHS * _factor(random, 0.2) * _factors(random, 0.15, len(BANDWIDTHS)),
        friction_peaks=peaks * _factor(random, 0.08) * _factors(random, 0.04, len(peaks)),
        nasal_zero=1200 * _factor(random, 0.25),
        open_share=random.uniform(0.4, 0.8),
        closure=3500 * _factor(random, 0.4),
        breathiness=0.05 * _factor(random, 0.6),
        tempo=_factor(random, 0.1),
    )


def drift(voice: Voice, random: np.random.Generator, amount: float) -> Voice:
    """Return the voice on another occasion. An amount of 1 is the change between sessions."""
    return replace(
        voice,
        pitch=voice.pitch * _factor(random, 0.035 * amount),
        formants=voice.formants * _factors(random, 0.008 * amount, FORMANTS.shape[1]),
        open_share=min(voice.open_share * _factor(random, 0.05 * amount), 0.95),
        closure=voice.closure * _factor(random, 0.15 * amount),
        breathiness=voice.breathiness * _factor(random, 0.15 * amount),
        tempo=voice.tempo * _factor(random, 0.05 * amount),
    )


def _factor(random: np.random.Generator, spread: float) -> float:
    return float(_factors(random, spread, 1)[0])


def _factors(
    random: np.random.Generator, spread: float, shape: int | tuple[int, ...]
) -> NDArray[np.float64]:
    """Log-normal factors around 1, without the far tails that would give impossible voices."""
    deviations: NDArray[np.float64] = random.standard_normal(shape).clip(-2.5, 2.5)
    return np.exp(spread * deviations)
