"""The phones, the parameters of a synthetic voice, and how a voice varies between recordings."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Phone:
    formants: tuple[float, float, float]
    """The first three resonances, in Hz."""
    voicing: float = 0.0
    nasality: float = 0.0
    friction: float = 0.0
    friction_peak: float = 4000.0
    seconds: float = 0.08


# The formants are those of a male vocal tract of average length.
_VOWELS = (
    Phone((270, 2290, 3010), voicing=0.8, seconds=0.12),  # heed
    Phone((390, 1990, 2550), voicing=0.9, seconds=0.09),  # hid
    Phone((530, 1840, 2480), voicing=1.0, seconds=0.10),  # head
    Phone((660, 1720, 2410), voicing=1.0, seconds=0.13),  # had
    Phone((730, 1090, 2440), voicing=1.0, seconds=0.13),  # hod
    Phone((570, 840, 2410), voicing=1.0, seconds=0.13),  # hawed
    Phone((300, 870, 2240), voicing=0.8, seconds=0.12),  # who'd
    Phone((490, 1350, 1690), voicing=0.9, seconds=0.11),  # recorded
)
_CONSONANTS = (
    Phone((260, 1000, 2200), voicing=0.45, nasality=1.0, seconds=0.07),  # m
    Phone((260, 1600, 2600), voicing=0.45, nasality=1.0, seconds=0.07),  # n
    Phone((350, 1100, 2800), voicing=0.6, seconds=0.06),  # l
    Phone((320, 1500, 2600), friction=0.18, friction_peak=5800),  # s
    Phone((300, 1850, 2600), friction=0.2, friction_peak=3100),  # sh
    Phone((340, 1100, 2100), friction=0.07, friction_peak=4500, seconds=0.06),  # f
    Phone((260, 1500, 2600), voicing=0.25, friction=0.1, friction_peak=5600, seconds=0.06),  # z
)
PHONES = (*_VOWELS, *_CONSONANTS, Phone((500, 1500, 2500), seconds=0.28))
VOWELS = range(len(_VOWELS))
CONSONANTS = range(len(_VOWELS), len(PHONES) - 1)
PAUSE = len(PHONES) - 1

# The higher resonances hardly move with the tongue.
FORMANTS = np.array([(*phone.formants, 3500, 4500, 5500) for phone in PHONES], dtype=float)
BANDWIDTHS = np.array([80.0, 100.0, 150.0, 220.0, 300.0, 400.0])


@dataclass(frozen=True)
class SyntheticVoice:
    """A speaker's parameters. None is a fixed filter, which mean normalisation would remove."""

    pitch: float
    """In Hz."""
    formants: NDArray[np.float64]
    """In Hz, a row per phone."""
    bandwidths: NDArray[np.float64]
    friction_peaks: NDArray[np.float64]
    """In Hz, one per phone."""
    nasal_zero: float
    """The frequency that the nose absorbs, in Hz."""
    open_quotient: float
    """The fraction of a pitch period for which the glottis is open."""
    closure: float
    """The frequency, in Hz, above which a gentle closure of the glottis weakens the harmonics."""
    breathiness: float
    tempo: float


def draw_voice(random: np.random.Generator) -> SyntheticVoice:
    # Small speakers tend to have both a high pitch and a short vocal tract.
    smallness = random.uniform(-1, 1)
    shortness = 1.08 * np.exp(0.07 * smallness) * _factor(random, 0.04)
    anatomy = _factors(random, 0.04, FORMANTS.shape[1])
    accent = _factors(random, 0.03, FORMANTS.shape)
    peaks = np.array([phone.friction_peak for phone in PHONES])
    return SyntheticVoice(
        pitch=150 * np.exp(0.35 * smallness) * _factor(random, 0.14),
        formants=FORMANTS * shortness * anatomy * accent,
        bandwidths=BANDWIDTHS * _factor(random, 0.2) * _factors(random, 0.15, len(BANDWIDTHS)),
        friction_peaks=peaks * _factor(random, 0.08) * _factors(random, 0.04, len(peaks)),
        nasal_zero=1200 * _factor(random, 0.25),
        open_quotient=random.uniform(0.4, 0.8),
        closure=3500 * _factor(random, 0.4),
        breathiness=0.05 * _factor(random, 0.6),
        tempo=_factor(random, 0.1),
    )


def drift(voice: SyntheticVoice, random: np.random.Generator, amount: float) -> SyntheticVoice:
    """Return the voice on another occasion. An amount of 1 is the change between sessions."""
    return replace(
        voice,
        pitch=voice.pitch * _factor(random, 0.035 * amount),
        formants=voice.formants * _factors(random, 0.008 * amount, FORMANTS.shape[1]),
        open_quotient=min(voice.open_quotient * _factor(random, 0.05 * amount), 0.95),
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
