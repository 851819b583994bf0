import numpy as np
import pytest
import scipy.signal

from xvecflow.augment.simulated import coloured_noise, draw_room, room_response


def measured_t60(response, rate):
    """Schroeder's backward integration, fitted from 5 to 25 dB down."""
    remaining = np.cumsum(response[:0:-1].astype(float) ** 2)[::-1]
    decay = 10 * np.log10(remaining / remaining[0] + 1e-30)
    fitted = np.flatnonzero((decay < -5) & (decay > -25))
    return -60 / np.polyfit(fitted / rate, decay[fitted], 1)[0]


def direct_db(response):
    return 10 * np.log10(response[0] ** 2 / np.sum(response[1:] ** 2))


@pytest.mark.parametrize("rate", [8000, 16000, 48000])
@pytest.mark.parametrize(("t60", "ratio"), [(0.25, 6), (0.8, -8)])
def test_a_room_has_the_decay_and_direct_ratio_asked_for(rate, t60, ratio):
    response = room_response(t60, ratio, 0.005, rate, np.random.default_rng(0))
    assert direct_db(response) == pytest.approx(ratio, abs=0.01)
    response[0] = 0
    bass, treble = (
        scipy.signal.lfilter(*scipy.signal.butter(4, edge, band), response)
        for edge, band in [(0.25, "low"), (0.85, "high")]
    )
    assert measured_t60(bass, rate) == pytest.approx(t60, rel=0.15)
    assert measured_t60(treble, rate) < 0.85 * t60


def test_drawn_rooms_are_plausible_and_varied():
    random = np.random.default_rng(0)
    rooms = [draw_room(16000, random) for _ in range(200)]
    assert all(abs(room).argmax() == 0 for room in rooms)
    t60s, ratios = [measured_t60(room, 16000) for room in rooms], list(map(direct_db, rooms))
    assert 0.1 < min(t60s) < 0.25 < 0.65 < max(t60s) < 1
    assert -10.1 < min(ratios) < -8 < 5 < max(ratios) < 13


@pytest.mark.parametrize("exponent", [0, 1, 2])
def test_noise_has_the_slope_asked_for(exponent):
    noise = coloured_noise(100_003, exponent, 16000, np.random.default_rng(0))
    assert (len(noise), noise.dtype) == (100_003, np.float32)
    hertz, density = scipy.signal.welch(noise, 16000, nperseg=1024)
    band = (hertz > 200) & (hertz < 7000)
    slope = np.polyfit(np.log(hertz[band]), np.log(density[band]), 1)[0]
    assert slope == pytest.approx(-exponent, abs=0.05)
