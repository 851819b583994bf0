"""A calibration with a floor and quality terms, and a shard's measures, as first stored."""

import math
from pathlib import Path

import numpy as np
import pytest

from xvecflow.speech.quality import read_qualities
from xvecflow.system.stage import read_calibration

FOLDER = Path(__file__).parent / "calibration-2"


def test_a_stored_calibration_gives_its_ratios():
    # The SNR of 10 dB is two deviations below the mean, and every other measure is at its mean.
    line = (2 * 3 - 1) * math.exp(-2 * 0.25) + 1 - 2 * -0.5 - 4
    found = read_calibration(FOLDER).llrs([3], quality=np.array([[30.0, 10, 30, 30, 30]]))
    assert found == pytest.approx([math.log(math.exp(line) + math.exp(-3))])


def test_stored_measures_open():
    assert read_qualities(FOLDER / "quality.safetensors") == {"a/1.wav": (2.5, 20, 3400)}
