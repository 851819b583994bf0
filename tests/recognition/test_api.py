"""The Python API, with the model and back end that release 0.1 stored."""

from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from projects import ROOT, voices
from scipy.io import wavfile
from scipy.signal import lfilter

import xvecflow
from xvecflow import InputError, System
from xvecflow.backend.backend import Backend
from xvecflow.config.features import FeatureSettings
from xvecflow.recognition.inputs import AudioInput
from xvecflow.recognition.speech import AudioSide, SpeechReader
from xvecflow.system.stage import choose_system

STORED = ROOT / "tests/releases/0.1"
RATE = 16000
NOISE = np.random.default_rng(0).normal(0, 0.05, 3 * RATE)
TONE = 0.3 * np.sin(np.arange(RATE) * 0.21)


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    folder = tmp_path_factory.mktemp("system")
    (folder / "extract").write_text("output-node name=output input=embed.affine\n")
    files = [folder / "extract"], [STORED / "backend.safetensors"], [], folder / "old"
    choose_system(STORED / "model/weights.safetensors", *files, ["embed.affine"], ["plda"])
    return System(folder / "old", device="cpu")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("voices")
    return [folder / name for name in voices(folder, 2)]


def test_every_public_name_exists():
    assert all(getattr(xvecflow, name).__name__ == name for name in xvecflow.__all__)


@pytest.mark.parametrize("dtype", ["int16", "int32", "float32", "float64"])
@pytest.mark.parametrize("channels", [1, 2])
def test_an_array_gives_what_its_file_gives(system, files, tmp_path, dtype, channels):
    speech = soxr.resample(soundfile.read(files[0])[0], RATE, 44100)
    soundfile.write(tmp_path / "a.wav", np.c_[speech, speech[::-1]][:, :channels], 44100)
    samples, rate = soundfile.read(tmp_path / "a.wav", dtype=dtype)
    samples.flags.writeable = False
    expected = system.embed(tmp_path / "a.wav")
    np.testing.assert_array_equal(system.embed(samples, sample_rate=rate), expected)
    np.testing.assert_array_equal(system.embed((samples, rate)), expected)


@pytest.mark.parametrize(
    ("audio", "rate", "message"),
    [
        (NOISE, None, "has no sample rate"),
        (NOISE, 16, "16 Hz"),
        (NOISE, 44.1, "whole number"),
        (np.append(NOISE, np.nan), 8000, "NaN or infinite"),
        (np.stack([NOISE, NOISE]), RATE, "channels first"),
        (NOISE.astype(np.int64), RATE, "int64"),
        (NOISE.tolist(), RATE, "not a list"),
        (np.zeros(0), RATE, "empty"),
        (np.zeros(RATE), RATE, "silent"),
        (np.full(RATE, 0.3), 8000, "silent"),
        (NOISE / 1000, RATE, "silent"),
        (NOISE[:3000], RATE, "too short"),
        (NOISE, RATE, "steady"),
        (lfilter([0.1], [1, -0.99], NOISE), RATE, "steady"),
        (np.pad(TONE, RATE), RATE, "steady"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_speech_is_never_a_match(system, files, audio, rate, message):
    with pytest.raises(InputError, match=message):
        system.verify(files[0], audio, threshold=-1e9, sample_rate=rate)


def listen(samples, settings):
    return list(SpeechReader(0.5).speech(AudioSide(AudioInput(samples, RATE)), settings))


def test_silence_is_not_speech_even_to_a_system_that_detects_none():
    with pytest.raises(InputError, match="too short"):
        listen(np.pad(NOISE[:800], RATE), FeatureSettings(vad={"enabled": False}))


@pytest.mark.parametrize("kind", ["energy", "silero"])
def test_real_speech_is_accepted_in_noise_as_loud_as_itself(speech, kind):
    settings, random = FeatureSettings(vad={"kind": kind}), np.random.default_rng(0)
    paths = sorted(speech.glob("dev/*/*/*"))[::40]
    assert paths
    for path in paths:
        clean, _ = soundfile.read(path, dtype="float32")
        noisy = clean + clean.std() * random.standard_normal(len(clean), np.float32)
        (heard,) = listen(noisy, settings)
        assert heard.frames.mean() > 0.5


def test_a_speaker_is_the_mean_of_their_usable_recordings(system, files, caplog):
    *own, test = map(system.embed, files[:3])
    backend = Backend.load(STORED / "backend.safetensors")
    (expected,) = backend.score(np.mean(own, axis=0)[None], [2], test[None], [0], [0])
    for enrolled in ([*files[:2], "gone.wav"], system.enroll(files[:2])):
        assert system.verify(enrolled, files[2]).score == pytest.approx(expected)
    assert "gone.wav" in caplog.text


def test_a_speaker_with_no_usable_audio_is_not_dropped(system, files, tmp_path):
    (tmp_path / "ann.wav").symlink_to(files[0])
    assert system.identify(tmp_path, files[1], threshold=-1e9).speaker == "ann"
    for name, message in (("bo.wav", "'bo' cannot be enrolled"), ("cy.aiff", "no audio")):
        Path(tmp_path, name).touch()
        with pytest.raises(InputError, match=message):
            system.identify(tmp_path, files[1])


def test_a_pair_may_have_its_rate_first_as_scipy_gives_it(system, files):
    assert system.verify(wavfile.read(files[0]), wavfile.read(files[1])).score == pytest.approx(
        system.verify(*files[:2]).score, abs=1e-4
    )


def test_identify_needs_names_and_its_answer_is_no_truth_value(system, files):
    with pytest.raises(InputError, match="speakers by name"):
        system.identify(files[:2], files[0])
    with pytest.raises(TypeError, match="Test its 'speaker'"):
        bool(system.identify({"ann": files[0]}, files[1]))
