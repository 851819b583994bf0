import numpy as np
import pytest
import scipy.signal
import soundfile

from xvecflow.augment.conditions import Degrader, time_of_speech
from xvecflow.config.conditions import ConditionSettings, Degradation
from xvecflow.speech import silero

RATE = 16_000
CLEAN = np.random.default_rng(0).normal(0, 0.1, 5 * RATE).astype(np.float32)


def degraded(condition, utterance="u", **settings):
    asked = Degradation(condition=condition, settings=ConditionSettings(**settings))
    return Degrader(asked, RATE)(utterance, CLEAN.copy())


def gain_in_db(samples, low, high):
    hertz, (before, after) = scipy.signal.welch(np.stack([CLEAN, samples]), RATE, nperseg=512)
    band = (low <= hertz) & (hertz <= high)
    return 10 * np.log10(after[band] / before[band])


@pytest.mark.parametrize("snr", [-5, 5, 20])
@pytest.mark.parametrize("own_sounds", [True, False])
def test_noise_is_added_throughout_at_the_snr(tmp_path, snr, own_sounds):
    soundfile.write(tmp_path / "hum.wav", 0.3 * np.sin(np.arange(RATE) * 0.1), RATE)
    mix = degraded("noise", snr=snr, noise=str(tmp_path) if own_sounds else None)
    speech = CLEAN * (mix @ CLEAN) / (CLEAN @ CLEAN)
    noise = mix - speech
    assert 10 * np.log10(speech.var() / noise.var()) == pytest.approx(snr, abs=0.3)
    assert noise[-RATE:].var() > 0.2 * noise.var()


def test_a_room_is_a_convolution_with_the_users_response(tmp_path):
    response = np.zeros(800)
    response[[0, 300, 700]] = 0.9, 0.5, -0.25
    soundfile.write(tmp_path / "room.wav", response, RATE, "FLOAT")
    expected = np.convolve(CLEAN, response)[: len(CLEAN)]
    assert np.corrcoef(degraded("rooms", rirs=str(tmp_path)), expected)[0, 1] > 0.9999


def test_the_telephone_keeps_only_its_band():
    heard = degraded("telephone")
    assert gain_in_db(heard, 600, 3000).min() > 0
    assert gain_in_db(heard, 4200, 8000).max() < -30


def test_a_microphone_colours_by_at_most_12_db():
    assert 3 < np.ptp(gain_in_db(degraded("microphone"), 60, 7900)) < 12.1


@pytest.mark.parametrize("condition", ["noise", "rooms", "telephone", "microphone"])
def test_a_copy_depends_on_the_id_and_the_seed_alone(condition):
    first = degraded(condition)
    assert first.dtype == np.float32
    assert np.array_equal(first, degraded(condition))
    assert not np.array_equal(first, degraded(condition, "other"))
    assert not np.array_equal(first, degraded(condition, seed=1))


def test_short_counts_speech_and_not_pauses(monkeypatch):
    monkeypatch.setattr(silero, "detect", lambda *_: np.array([[0.5, 2.0], [3.0, 4.5]]))
    assert np.array_equal(degraded("short"), CLEAN[: round(3.5 * RATE)])
    given = Degrader(Degradation(condition="short"), RATE)("u", CLEAN, np.array([[1.0, 4.0]]))
    assert len(given) == 3 * RATE


@pytest.mark.parametrize(
    ("speech", "time"), [([], 2), ([[1, 9]], 3), ([[1, 3], [5, 6]], 3), ([[1, 2]], 3)]
)
def test_the_time_at_which_two_seconds_of_speech_have_passed(speech, time):
    assert time_of_speech(np.reshape(speech, (-1, 2)).astype(float), 2) == time
