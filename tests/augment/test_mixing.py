import numpy as np
import pytest
import scipy.signal
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from xvecflow.augment.effects import Addition, add_sounds, power, reverberate
from xvecflow.augment.simulated import draw_room
from xvecflow.augment.sounds import looped

RATE = 16000


def noise(length, seed):
    return np.random.default_rng(seed).normal(0, 0.1, length).astype(np.float32)


def stored(path, samples):
    """Write 16-bit audio for Kaldi, and return what it will read."""
    soundfile.write(path, samples, RATE, subtype="PCM_16")
    return soundfile.read(path, dtype="float32")[0]


def reverberated_by_kaldi(kaldi, folder, *options):
    kaldi("wav-reverberate", "--shift-output=true", *options, "clean.wav", "out.wav", cwd=folder)
    return soundfile.read(folder / "out.wav")[0]


@pytest.mark.parametrize("length", [3000, 300_000])
def test_reverberation_agrees_with_kaldi(length, kaldi, tmp_path):
    clean = stored(tmp_path / "clean.wav", noise(length, 0) / 2)
    room = np.concatenate([noise(70, 1) / 10, draw_room(RATE, np.random.default_rng(2)) / 2])
    # Kaldi's FFT convolution errs at 0 Hz and at half the rate, so this room passes neither.
    steps = np.rint(room * 32768).astype(np.int16)
    for taps in (steps[0::2], steps[1::2]):
        taps -= round(taps.mean())
        taps[-1] -= taps.sum()
    response = stored(tmp_path / "room.wav", steps)
    theirs = reverberated_by_kaldi(kaldi, tmp_path, "--impulse-response=room.wav")
    # Kaldi measures the power before it cuts off the tail, so its gain is a little higher.
    whole = scipy.signal.fftconvolve(clean, response)
    gain = np.sqrt(np.mean(whole**2) / np.mean(whole[70 : 70 + length] ** 2))
    np.testing.assert_allclose(reverberate(clean, response) / gain, theirs, atol=2.5 / 32768)


def test_foreground_noises_agree_with_kaldi(kaldi, tmp_path):
    clean = stored(tmp_path / "clean.wav", noise(3 * RATE, 0))
    first = stored(tmp_path / "first.wav", noise(RATE // 2, 1))
    swelling = noise(4 * RATE, 2) * np.linspace(0, 1, 4 * RATE)
    overhanging = stored(tmp_path / "second.wav", swelling)
    options = ["--additive-signals=first.wav,second.wav", "--snrs=15,0", "--start-times=0,1.5"]
    ours = add_sounds(clean, [Addition(first, 0, 15), Addition(overhanging, 24000, 0)])
    theirs = reverberated_by_kaldi(kaldi, tmp_path, *options)
    np.testing.assert_allclose(ours, theirs, atol=1.1 / 32768)


def test_looped_backgrounds_agree_with_kaldi(kaldi, tmp_path):
    clean = stored(tmp_path / "clean.wav", noise(3 * RATE, 0))
    additions = []
    for name, length, snr in [("short", 7001, 13), ("long", 5 * RATE, 20)]:
        sound = stored(tmp_path / f"{name}.wav", noise(length, snr) * np.linspace(0, 1, length))
        kaldi("wav-reverberate", "--duration=3", f"{name}.wav", f"{name}3.wav", cwd=tmp_path)
        additions.append(Addition(looped(sound, 0, len(clean)), 0, snr))
    options = ["--additive-signals=short3.wav,long3.wav", "--snrs=13,20", "--start-times=0,0"]
    theirs = reverberated_by_kaldi(kaldi, tmp_path, *options)
    np.testing.assert_allclose(add_sounds(clean, additions), theirs, atol=1.1 / 32768)


@given(st.integers(1, 5000) | st.integers(131_000, 280_000), st.integers(1, 9000), st.data())
def test_reverberation_is_a_convolution_aligned_at_the_peak(length, taps, data):
    clean, response = noise(length, length), noise(taps, taps + 1)
    peak = data.draw(st.integers(0, taps - 1))
    response[peak] = data.draw(st.sampled_from([-2.0, 2.0]))
    exact = scipy.signal.fftconvolve(clean.astype(float), response)[peak : peak + length]
    exact *= np.sqrt(np.mean(clean**2) / np.mean(exact**2))
    wet = reverberate(clean, response)
    assert wet.dtype == np.float32
    np.testing.assert_allclose(wet, exact, atol=2e-6)


@given(st.floats(-20, 40), st.floats(1e-3, 10))
def test_the_ratio_is_the_one_asked_for_and_the_power_is_kept(snr, level):
    clean, sound = noise(4000, 0), noise(4000, 1) * np.float32(level)
    mix = add_sounds(clean, [Addition(sound, 0, snr)])
    parts = np.stack([clean, sound], axis=1).astype(float)
    powers = np.mean((parts * np.linalg.lstsq(parts, mix)[0]) ** 2, axis=0)
    assert 10 * np.log10(powers[0] / powers[1]) == pytest.approx(snr, abs=1e-3)
    assert np.mean(mix**2) == pytest.approx(np.mean(clean**2), rel=1e-5)
    np.testing.assert_array_equal(clean, noise(4000, 0))


def test_silence_on_either_side_gives_no_nan():
    silence, sound = np.zeros(100, dtype=np.float32), noise(100, 0)
    np.testing.assert_array_equal(add_sounds(sound, [Addition(silence, 0, 0)]), sound)
    np.testing.assert_array_equal(add_sounds(silence, [Addition(sound, 0, 0)]), silence)
    np.testing.assert_array_equal(reverberate(silence, sound), silence)


def test_power_stays_accurate_over_many_samples():
    assert power(np.broadcast_to(np.float32(0.1), 30_000_000)) == pytest.approx(0.01, rel=1e-4)


@given(st.integers(1, 20), st.integers(0, 100), st.data())
def test_looping_goes_round(size, length, data):
    start = data.draw(st.integers(0, size - 1))
    expected = [(start + at) % size for at in range(length)]
    assert looped(np.arange(size), start, length).tolist() == expected
