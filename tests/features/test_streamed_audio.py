"""Recordings that are too long to hold, against the same audio held whole."""

import tracemalloc

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from projects import voices

from xvecflow.audio import loader
from xvecflow.audio.loader import AudioLoader
from xvecflow.audio.samples import StreamedSignal
from xvecflow.audio.source import AudioSource, UnusableAudio
from xvecflow.config.features import FeatureSettings, VadSettings
from xvecflow.features.front_end import FrontEnd
from xvecflow.speech import silero

RATE = 16000


@pytest.fixture(autouse=True)
def short_limit(monkeypatch):
    monkeypatch.setattr(loader, "_LARGE", 5 * RATE)


@pytest.fixture(scope="module")
def talk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("talk")
    clips = [soundfile.read(folder / name, dtype="float32")[0] for name in voices(folder, 2)]
    return np.resize(np.concatenate(clips), 40 * RATE + 77)


@given(st.integers(1, 30), st.lists(st.tuples(st.integers(0, 120), st.integers(0, 120))))
def test_any_slices_in_any_order_are_those_of_the_array(block, slices):
    whole = np.arange(100, dtype=np.float32)
    signal = StreamedSignal(lambda: iter(np.split(whole, range(block, 100, block))), 100)
    for start, stop in slices:
        np.testing.assert_array_equal(signal[start:stop], whole[start:stop])


@pytest.mark.parametrize(
    ("settings", "suffix"),
    [
        ({"kind": "mfcc"}, "wav"),
        ({"kind": "fbank", "snip_edges": False}, "mp3"),
        ({"kind": "fbank", "sample_rate": 8000, "high_freq": 3700}, "flac"),
        ({"kind": "speechbrain_fbank"}, "wav"),
        ({"kind": "waveform"}, "wav"),
    ],
)
def test_features_are_the_same_to_the_bit(talk, tmp_path, settings, suffix):
    soundfile.write(path := tmp_path / f"talk.{suffix}", talk, RATE)
    features = FeatureSettings(**settings)
    audio, front_end = AudioLoader(features.sample_rate), FrontEnd(features)
    streamed, warnings = audio.stream(AudioSource(str(path)))
    held = audio.load(AudioSource(str(path)))
    assert not isinstance(streamed, np.ndarray)
    assert warnings == held.warnings
    np.testing.assert_array_equal(front_end(streamed).values, front_end(held.samples).values)


@pytest.mark.parametrize("rate", [RATE, 8000])
def test_silero_finds_the_same_speech(talk, tmp_path, rate):
    soundfile.write(path := tmp_path / "talk.wav", talk, RATE)
    audio, source = AudioLoader(rate), AudioSource(str(path))
    found = silero.detect(audio.stream(source)[0], rate, VadSettings())
    assert len(found)
    np.testing.assert_array_equal(
        found, silero.detect(audio.load(source).samples, rate, VadSettings())
    )


def test_the_samples_are_never_all_in_memory(talk, tmp_path):
    samples = np.tile(talk, 15)
    soundfile.write(path := tmp_path / "talk.wav", samples, RATE)
    tracemalloc.start()
    FrontEnd(FeatureSettings()).speech(AudioLoader(RATE).stream(AudioSource(str(path)))[0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < samples.nbytes / 4


def test_long_silence_is_still_refused(tmp_path):
    soundfile.write(path := tmp_path / "silence.wav", np.zeros(10 * RATE), RATE)
    with pytest.raises(UnusableAudio, match="silent"):
        AudioLoader(RATE).stream(AudioSource(str(path)))
