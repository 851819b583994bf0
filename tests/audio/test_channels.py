import tracemalloc

import numpy as np
import pytest
import soundfile
from audio.samples import encode, noise
from scipy.signal import fftconvolve

from xvecflow.audio.checks import OVER_FULL_SCALE, UPSAMPLED
from xvecflow.audio.decoding import MonoBlocks, decode_whole
from xvecflow.audio.loader import AudioLoader
from xvecflow.audio.mixing import SIDES_MIXED
from xvecflow.audio.opening import channel_count, open_decoder
from xvecflow.audio.samples import resample
from xvecflow.audio.source import AudioSource, UnusableAudio

RATE = 16000


def talker(seed, turn):
    """Ten seconds of noise that is on in every other second."""
    is_on = np.arange(10 * RATE) // RATE % 2 == turn
    return np.random.default_rng(seed).normal(0, 0.1, 10 * RATE) * is_on


ANN, BO = talker(1, 0), talker(2, 1)
HISS = np.random.default_rng(3).normal(0, 0.01, 10 * RATE)


@pytest.fixture
def saved(tmp_path):
    def save(*channels, rate=RATE, **source):
        soundfile.write(tmp_path / "a.wav", np.stack(channels, axis=1), rate, "FLOAT")
        return AudioSource(str(tmp_path / "a.wav"), **source)

    return save


def streamed(source, **options):
    with open_decoder(source) as decoder:
        blocks = MonoBlocks(decoder, source.channel, RATE, **options)
        return np.concatenate(list(blocks)), blocks.warnings


@pytest.mark.parametrize(
    ("channels", "warns"),
    [
        pytest.param((ANN, BO), True, id="call"),
        pytest.param((ANN + 0.2 * BO, BO + 0.2 * ANN), True, id="crosstalk"),
        pytest.param((ANN, 0.1 * BO), True, id="quiet side"),
        pytest.param((0 * ANN, ANN, ANN, BO), True, id="four channels"),
        pytest.param((ANN + 0.5 * BO, BO + 0.5 * ANN), False, id="panned"),
        pytest.param((ANN, talker(4, 0)), False, id="one talker, uncorrelated"),
        pytest.param((ANN, 0.1 * ANN), False, id="dual mono"),
        pytest.param((ANN, 0 * ANN), False, id="one silent"),
        pytest.param((ANN, HISS), False, id="one hissing"),
        pytest.param((ANN, 0.001 * BO), False, id="one idle"),
    ],
)
def test_only_mixing_the_sides_of_a_call_warns(saved, channels, warns):
    source = saved(*channels)
    assert channel_count(source) == len(channels)
    assert AudioLoader(RATE).load(source).warnings == (SIDES_MIXED,) * warns
    assert streamed(source)[1] == [SIDES_MIXED] * warns


@pytest.mark.parametrize("choice", [{"channel": 1}, {"mix_is_wanted": True}])
def test_a_choice_silences_the_warning(saved, choice):
    assert AudioLoader(RATE).load(saved(ANN, BO, **choice)).warnings == ()


def test_real_calls_warn_and_real_rooms_do_not(saved, speech):
    folders = sorted((speech / "dev").iterdir())[:6]
    voices = [soundfile.read(min(folder.rglob("*.opus")))[0] for folder in folders]
    rooms = [soundfile.read(path)[0] for path in sorted((speech / "rirs").rglob("*.flac"))[::4]]
    for n, (first, second) in enumerate(zip(voices[::2], voices[1::2], strict=True)):
        near, far = np.r_[first, 0 * second], np.r_[0 * first, second]
        call = saved(near + 0.1 * far, far + 0.1 * near)
        assert SIDES_MIXED in AudioLoader(RATE).load(call).warnings
        heard = (fftconvolve(near + far, room)[: len(near)] for room in rooms[2 * n : 2 * n + 2])
        assert SIDES_MIXED not in AudioLoader(RATE).load(saved(*heard)).warnings


@pytest.mark.parametrize(("name", "rate"), [("WAV-PCM_16", 44100), ("m4a", 16000)])
@pytest.mark.parametrize("channel", [None, 1])
def test_blocks_are_the_samples_of_the_whole(tmp_path, name, rate, channel):
    stereo = np.stack([noise(300_001), noise(300_001)[::-1]], axis=1)
    source = AudioSource(str(encode(name, stereo, rate, tmp_path)), channel=channel)
    with open_decoder(source) as decoder:
        whole = decode_whole(decoder, channel, RATE).samples
    np.testing.assert_array_equal(streamed(source)[0], whole)


def test_blocks_take_less_memory_than_the_recording(saved):
    source = saved(np.tile(ANN, 60), np.tile(BO, 60))
    tracemalloc.start()
    with open_decoder(source) as decoder:
        length = sum(map(len, MonoBlocks(decoder, None, RATE, 7600)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert length == 600 * RATE
    assert peak < length


@pytest.mark.parametrize(
    ("samples", "channel", "reason"),
    [
        (0 * ANN + 0.5, None, "silent"),
        (np.r_[ANN, np.nan], None, "non-finite"),
        (ANN, 1, "no such channel: channel 2 was asked for"),
    ],
)
def test_blocks_are_checked(saved, samples, channel, reason):
    with pytest.raises(UnusableAudio, match=reason):
        streamed(saved(samples, rate=44100, channel=channel))


def test_blocks_warn_of_level_and_bandwidth(saved):
    narrow = resample(noise(40 * 8000), 8000, RATE)
    assert streamed(saved(narrow), highest_frequency=7600)[1] == [UPSAMPLED]
    assert streamed(saved(1000 * HISS), highest_frequency=7600)[1] == [OVER_FULL_SCALE]
