"""The sounds that synthetic voices make, as a male vocal tract of average length makes them."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Phone:
    formants: tuple[float, float, float]
    """The first three resonances, in Hz."""
    voicing: float = 0.0
    nasality: float = 0.0
    friction: float = 0.0
    friction_peak: float = 4000.0
    seconds: float = 0.08


_VOWELS = (
    Phone((270, 2290, 3010), voicing=0.8, seconds=0.12),  # heed
    Phone((390, 1990, 2550), voicing=0.9, seconds=0.09),  # hid
    Phone((530, 1840, 2480), voicing=1.0, seconds=0.10),  # head
    Phone((660, 1720, 2410), voicing=1.0, seconds=0.13),  # had
    Phone((730, 1090, 2440), voicing=1.0, seconds=0.13),  # hod
    Phone((570, 840, 2410), voicing=1.0, seconds=0.13),  # hawed
    Phone((300, 870, 2240), voicing=0.8, seconds=0.12),  # who'd
    Phone((490, 1350, 1690), voicing=0.9, seconds=0.11),  # heard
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
