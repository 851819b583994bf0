"""The measures of audio quality, on bursts of noise whose length, level and band are known."""

import numpy as np
import pytest
import soxr

from xvecflow.speech.quality import QualityMeter, quality_of

RATE = 16000


def bursts(snr):
    """Return 8 s with a burst in every other second."""
    random = np.random.default_rng(0)
    gains = np.repeat([1, 10 ** (-snr / 20)] * 4, RATE)
    return (0.1 * gains * random.normal(size=len(gains))).astype(np.float32)


@pytest.mark.parametrize("snr", [10, 30])
def test_seconds_snr_and_bandwidth(snr):
    assert quality_of(bursts(snr), RATE) == pytest.approx((4, snr + 0.7, 8000), rel=0.05)
    narrow = soxr.resample(soxr.resample(bursts(snr), RATE, 8000), 8000, RATE)
    assert quality_of(narrow, RATE).bandwidth == pytest.approx(4000, abs=150)


def test_neither_the_level_nor_the_blocks_matter_and_marks_select():
    samples, marks = bursts(20), np.array([[0.5, 1.5], [4, 6]])
    meter = QualityMeter(RATE, marks)
    for block in np.split(samples / 8, [100, 333, 70_001]):
        meter.add(block)
    assert meter.result() == pytest.approx(quality_of(samples, RATE, marks))
    assert meter.result().speech == pytest.approx(1.5, abs=0.1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("samples", [[], [0] * 9000, [0.5] * 9000, [0] * 90_000 + [1] + [0] * 999])
def test_audio_with_next_to_nothing_has_finite_measures(samples):
    found = quality_of(np.array(samples, np.float32), RATE)
    assert np.isfinite(found).all()
    assert found.speech > 0
