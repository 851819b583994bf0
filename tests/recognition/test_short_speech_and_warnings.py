"""Single words and syllables, and many files with the same fault."""

import numpy as np
import pytest
import soundfile
import soxr
from cli.conftest import xvecflow  # noqa: F401
from recognition.test_real_recordings import RATE, old, people  # noqa: F401

from xvecflow import InputError, System
from xvecflow.audio.checks import LOW_RATE
from xvecflow.config.features import FeatureSettings
from xvecflow.recognition.audio_warnings import AudioWarnings
from xvecflow.recognition.inputs import AudioInput
from xvecflow.recognition.speech import AudioSide, SpeechReader

# ruff: noqa: F811


def loudest_syllable(samples):
    cuts = samples[: 2 * RATE].reshape(-1, RATE // 5)
    return cuts[cuts.var(axis=1).argmax()]


@pytest.fixture(scope="module")
def syllables(speech):
    """The loudest 200 ms of the first seconds of 40 utterances."""
    paths = sorted(speech.glob("dev/*/*/*"))[2::10]
    return [loudest_syllable(soundfile.read(path, 2 * RATE, fill_value=0)[0]) for path in paths]


def is_speech(samples, kind):
    side = AudioSide(AudioInput(samples, RATE), is_only_embedded=True)
    try:
        return bool(list(SpeechReader(None).speech(side, FeatureSettings(vad={"kind": kind}))))
    except InputError as error:
        assert ": no speech: " in str(error)  # noqa: PT017
        return False


@pytest.mark.parametrize("pause", [0, RATE // 2])
@pytest.mark.parametrize("kind", ["energy", "silero"])
def test_a_syllable_is_speech(syllables, kind, pause):
    assert sum(is_speech(np.pad(each, pause), kind) for each in syllables) >= 39


@pytest.mark.parametrize("seconds", [0.1, 0.2, 0.4])
@pytest.mark.parametrize("pause", [0, RATE // 2])
@pytest.mark.parametrize("kind", ["energy", "silero"])
def test_a_beep_or_a_hiss_is_not(kind, pause, seconds):
    turns = 2 * np.pi * np.arange(round(seconds * RATE)) / RATE
    sounds = [np.sin(hertz * turns) for hertz in (120, 220, 440, 1000)]
    sounds += [sum(np.sin(n * 120 * turns) / n for n in range(1, 20))]
    sounds += [np.random.default_rng(seed).normal(size=len(turns)) for seed in range(3)]
    assert not [n for n, x in enumerate(sounds) if is_speech(np.pad(0.1 * x, pause), kind)]


@pytest.mark.parametrize("kind", ["energy", "silero"])
def test_a_click_is_not(kind):
    assert not is_speech(np.pad([0.9, -0.9], RATE), kind)


def test_a_scrap_of_speech_is_called_too_short(old, people):
    with pytest.raises(InputError, match=r"too short: 0\.03 s"):
        System(old).embed((loudest_syllable(people[0])[:480], RATE))


def test_only_embed_takes_a_brief_sound_that_silero_rejects(old):
    knock = np.random.default_rng(0).normal(size=4000) * np.geomspace(0.2, 0.01, 4000)
    system = System(old, vad="silero", min_speech=0)
    assert np.isfinite(system.embed((knock, RATE))).all()
    for ask, samples in ((system.enroll, knock), (system.embed, np.pad(knock, 2 * RATE))):
        with pytest.raises(InputError, match="the detector, silero, found none"):
            ask((samples, RATE))


@pytest.mark.parametrize("vad", ["energy", "silero"])
def test_the_minimum_is_for_decisions_unless_it_is_given(old, people, caplog, vad):
    system, audio = System(old, vad=vad), (loudest_syllable(people[0]), RATE)
    xvector = system.embed(audio)
    assert np.isfinite(xvector).all()
    assert "too short for a decision (0.20 s)" in caplog.text
    for decide in (system.enroll, system.diarize, System(old, vad=vad, min_speech=0.3).embed):
        with pytest.raises(InputError, match=r"too short|no speech"):
            decide(audio)
    caplog.clear()
    np.testing.assert_array_equal(System(old, vad=vad, min_speech=0).enroll(audio).xvector, xvector)
    assert not caplog.text


def test_the_command_embeds_short_files_with_one_warning(old, people, xvecflow):
    names = [f"{n}.wav" for n in range(3)]
    for n, name in enumerate(names):
        soundfile.write(name, people[0][(n + 1) * RATE :][:7000], RATE)
    said = xvecflow("embed", old, *names)
    assert len(said.out.splitlines()) == 3
    assert said.err.count("WARNING") == 1
    assert "3 recordings, such as 0.wav: the x-vector is unreliable" in said.err
    said = xvecflow("embed", old, *names, "--min-speech", 0.5, status=1)
    assert said.err.count("too short") == 3


@pytest.fixture
def narrow(people, tmp_path):
    (tmp_path / "narrow").mkdir()
    paths = [tmp_path / "narrow" / f"{n}.wav" for n in range(4)]
    for path in paths:
        soundfile.write(path, soxr.resample(people[0][: 2 * RATE], RATE, 8000), 8000)
    return paths


def test_a_command_counts_enrolled_and_test_audio_together(old, narrow, xvecflow):
    err = xvecflow("verify", old, narrow[0], *narrow).err
    assert err.count(LOW_RATE) == 1
    assert f"4 recordings, such as {narrow[0]}: {LOW_RATE}." in err


def test_the_api_gives_each_kind_once(old, narrow, caplog):
    system = System(old)
    for path in narrow:
        system.embed(path)
    assert caplog.messages == [f"{narrow[0]}: {LOW_RATE}."]
    assert system.warning_counts == {LOW_RATE: 4}
    caplog.clear()
    with system.counting_warnings():
        system.enroll([*narrow[:2], "gone.wav", "lost.wav"])
        system.embed(narrow[2])
    assert caplog.messages == [
        f"3 recordings, such as {narrow[0]}: {LOW_RATE}.",
        "2 recordings, such as gone.wav: unreadable: No such file or directory. "
        "The speaker is enrolled without it.",
    ]


def test_a_long_loop_is_reminded_and_always_told_what_was_left_out(caplog):
    warnings = AudioWarnings()
    for n in range(1, 1200):
        warnings.add(f"{n}.wav", "odd")
    for name in "ab":
        warnings.add_left_out(name, f"{name}: empty: 0 bytes.")
    assert caplog.messages == [
        "1.wav: odd.",
        "100.wav: odd. That makes 100 recordings so far.",
        "1000.wav: odd. That makes 1,000 recordings so far.",
        "a: empty: 0 bytes.",
        "b: empty: 0 bytes.",
    ]
