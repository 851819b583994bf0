import numpy as np
import pytest
import scipy.signal

from xvecflow.augment.effects import power, telephone, transcode

CHANNELS = ["telephone", "gsm", "opus", "mp3"]


def sent(channel, samples, rate, seed=0):
    random = np.random.default_rng(seed)
    if channel == "telephone":
        return telephone(samples, rate, random)
    return transcode(samples, channel, rate, random)


def voiced(rate):
    """Half a second of a gliding buzz with one resonance."""
    times = np.arange(rate // 2) / rate
    buzz = scipy.signal.sawtooth(2 * np.pi * (120 * times + 60 * times**2))
    resonant = scipy.signal.lfilter(*scipy.signal.iirpeak(700, 3, fs=rate), buzz)
    return (0.1 * resonant).astype(np.float32)


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
@pytest.mark.parametrize("channel", CHANNELS)
def test_a_copy_is_aligned_equally_loud_changed_and_repeatable(channel, rate):
    clean = voiced(rate)
    copy = sent(channel, clean, rate)
    assert (copy.shape, copy.dtype) == (clean.shape, clean.dtype)
    assert power(copy) == pytest.approx(power(clean), rel=1e-4)
    lag = scipy.signal.correlate(copy, clean).argmax() - (len(clean) - 1)
    assert abs(lag) <= rate / 4000
    assert 0.6 < np.corrcoef(copy, clean)[0, 1] < 0.99999
    np.testing.assert_array_equal(copy, sent(channel, clean, rate))


@pytest.mark.parametrize("seed", range(3))
def test_a_telephone_keeps_only_its_band(seed):
    white = np.random.default_rng(seed).normal(0, 0.1, 64000).astype(np.float32)
    hertz, density = scipy.signal.welch(sent("telephone", white, 16000, seed), 16000, nperseg=1024)
    decibels = 10 * np.log10(density / density[(hertz > 600) & (hertz < 3000)].mean())
    assert abs(decibels[(hertz > 600) & (hertz < 3000)]).max() < 3
    assert decibels[hertz < 40].max() < -25
    assert decibels[hertz > 4100].max() < -60


@pytest.mark.parametrize("length", [0, 1, 100, 1000])
@pytest.mark.parametrize("channel", CHANNELS)
def test_silence_and_scraps_pass_through(channel, length):
    assert not sent(channel, np.zeros(length, np.float32), 16000).any()
    scrap = sent(channel, voiced(16000)[500 : 500 + length], 16000)
    assert len(scrap) == length
    assert np.isfinite(scrap).all()
