import os
import tracemalloc

import numpy as np
import pytest
import soundfile
from audio.samples import encode, error_db, noise, sndfile_bytes, tones
from hypothesis import given
from hypothesis import strategies as st

from xvecflow.audio import loader, sndfile_decoder
from xvecflow.audio.checks import LOW_RATE, OVER_FULL_SCALE, UPSAMPLED
from xvecflow.audio.loader import ENDS_LATE, AudioLoader
from xvecflow.audio.mixing import CANCELLED
from xvecflow.audio.samples import resample
from xvecflow.audio.source import AudioSource, UnusableAudio


@pytest.fixture
def load(tmp_path):
    def write_and_load(samples, rate=16000, name="WAV-FLOAT", **source):
        path = encode(name, samples, rate, tmp_path)
        return AudioLoader(16000, 7600).load(AudioSource(str(path), **source))

    return write_and_load


@pytest.fixture(
    scope="module",
    params=[
        ("WAV-PCM_16", 16000),
        ("WAV-GSM610", 8000),
        ("FLAC-PCM_16", 44100),
        ("NIST-ULAW", 8000),
        ("OGG-VORBIS", 22050),
        ("OGG-OPUS", 16000),
        ("m4a", 16000),
    ],
    ids=str,
)
def recording(request, tmp_path_factory):
    name, rate = request.param
    path = str(encode(name, noise(4 * rate + 1), rate, tmp_path_factory.mktemp("segments")))
    shared = AudioLoader(16000)
    return path, shared.load(AudioSource(path)).samples, shared


@given(start=st.floats(0, 3.9), length=st.none() | st.floats(0.01, 2))
def test_segment_is_a_slice_of_the_whole(recording, start, length):
    path, whole, shared = recording
    source = AudioSource(path, start, None if length is None else start + length)
    expected = whole[round(start * 16000) : None if length is None else round(source.end * 16000)]
    samples = shared.load(source).samples
    np.testing.assert_allclose(samples, expected, atol=1e-6)
    assert shared.duration(source) == len(expected) / 16000
    samples[:] = 0  # must not reach the examples that follow


def test_samples_do_not_depend_on_earlier_loads(recording):
    path, _, shared = recording
    sources = [AudioSource(path, 2, 3), AudioSource(path), AudioSource(path, 0.5, 2.5, channel=0)]
    for source in sources * 2:
        fresh = AudioLoader(16000).load(source).samples
        np.testing.assert_array_equal(shared.load(source).samples, fresh)


def test_long_opus_is_entered_at_the_right_sample(load, monkeypatch):
    whole = load(tones(16000, 4), name="OGG-OPUS").samples
    monkeypatch.setattr(sndfile_decoder, "_LONG_OPUS_SECONDS", 3)
    segment = load(tones(16000, 4), name="OGG-OPUS", start=2.3, end=2.8).samples
    assert error_db(segment, whole[36800:44800]) < -30


def test_replaced_file_is_read_again(tmp_path):
    shared = AudioLoader(16000)
    for seed, count in [(0, 9000), (1, 12000)]:
        source = AudioSource(str(encode("alac", noise(count, seed), 16000, tmp_path)), end=0.5)
        np.testing.assert_array_equal(shared.load(source).samples, noise(count, seed)[:8000])


def test_large_segment_takes_over_the_kept_recording(tmp_path, monkeypatch):
    monkeypatch.setattr(loader, "_LARGE", 1000)
    source = AudioSource(str(encode("alac", noise(9000), 16000, tmp_path)), end=0.5)
    shared = AudioLoader(16000)
    shared.load(source).samples[:] = 0
    np.testing.assert_array_equal(shared.load(source).samples, noise(9000)[:8000])


def test_segment_past_the_end_warns_unless_by_rounding(load):
    late = load(noise(16000), start=0.5, end=1.5)
    assert (len(late.samples), late.warnings) == (8000, (ENDS_LATE,))
    assert load(noise(16000), start=0.5, end=1.01).warnings == ()


@pytest.mark.parametrize("name", ["WAV-PCM_16", "FLAC-PCM_16", "alac"])
@pytest.mark.parametrize(
    ("start", "end", "reason"),
    [
        (1.0, None, "outside"),
        (5, 6, "outside"),
        (1e300, None, "outside"),
        (-1, 0.5, "outside"),
        (np.nan, 1, "outside"),
        (0.5, 0.5, "empty"),
        (0.5, 0.500001, "empty"),
    ],
)
def test_impossible_segment(load, name, start, end, reason):
    with pytest.raises(UnusableAudio, match=f"^{reason}: "):
        load(noise(16000), name=name, start=start, end=end)


@pytest.mark.parametrize("name", ["WAV-PCM_16", "FLAC-PCM_16", "NIST-PCM_16", "OGG-VORBIS"])
def test_no_samples(load, name):
    with pytest.raises(UnusableAudio, match=r"^empty: "):
        load(noise(0), name=name)


def test_what_is_no_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for location in (tmp_path / "missing.wav", tmp_path, tmp_path / "pipe", "nul\0"):
        with pytest.raises(UnusableAudio, match=r"^unreadable: "):
            AudioLoader(16000).load(AudioSource(str(location)))


@pytest.mark.parametrize(
    ("name", "rate", "level"),
    [
        ("WAV-PCM_16", 16000, 0),
        ("WAV-PCM_16", 16000, 0.5),
        ("WAV-PCM_16", 8000, 0.9),
        ("WAV-FLOAT", 44100, -0.3),
        ("WAV-ALAW", 8000, 0),
        ("OGG-OPUS", 48000, 0),
        ("mp3", 16000, 0),
    ],
)
def test_silence(load, name, rate, level):
    with pytest.raises(UnusableAudio, match=r"^silent: "):
        load(np.full(rate, level, np.float32), rate, name)


def test_faintest_16_bit_signal_is_not_silence(load):
    faint = (noise(16000) > 0).astype(np.float32) / 32768
    np.testing.assert_array_equal(load(faint, name="WAV-PCM_16").samples, faint)


@pytest.mark.parametrize("rate", [16000, 48000])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e30])
def test_non_finite(load, rate, value):
    samples = noise(rate)
    samples[5] = value
    with pytest.raises(UnusableAudio, match=r"^non-finite: "):
        load(samples, rate)


def test_floats_on_the_16_bit_scale_warn(load):
    assert load(noise(16000) * 32768).warnings == (OVER_FULL_SCALE,)


def test_cancelling_channels(load):
    left, other = noise(16000), noise(16000, seed=1)
    assert load(np.stack([left, -0.9 * left], axis=1)).warnings == (CANCELLED,)
    assert load(np.stack([left, -left], axis=1), channel=1).warnings == ()
    assert load(np.stack([left, other], axis=1)).warnings == ()
    assert load(np.stack([left, *[0 * left] * 15], axis=1)).warnings == ()
    with pytest.raises(UnusableAudio, match=r"^silent: mixing the channels cancels"):
        load(np.stack([left, -left], axis=1))


def test_narrow_band(load, tmp_path):
    assert load(noise(48000), 48000).warnings == ()
    assert load(resample(noise(8000), 8000, 44100), 44100, "WAV-PCM_16").warnings == (UPSAMPLED,)
    assert load(noise(8000), 8000).warnings == (LOW_RATE,)
    narrow = AudioSource(str(encode("WAV-PCM_16", noise(8000), 8000, tmp_path)))
    assert AudioLoader(16000, 3700).load(narrow).warnings == ()
    assert AudioLoader(16000).load(narrow).warnings == ()


def test_real_speech_warns_only_once_it_is_narrowed(load, speech):
    for path in sorted((speech / "dev").rglob("*.opus"))[::40]:
        audio = AudioLoader(16000, 7600).load(AudioSource(str(path)))
        np.testing.assert_array_equal(audio.samples, soundfile.read(path, dtype="float32")[0])
        assert audio.warnings == ()
        narrowed = resample(resample(audio.samples, 16000, 8000), 8000, 16000)
        assert load(narrowed, name="WAV-PCM_16").warnings == (UPSAMPLED,)


def test_too_long_is_refused_from_the_header(tmp_path):
    size = 13 * 3600 * 8000 * 2
    with (tmp_path / "long.wav").open("wb") as file:
        file.write(sndfile_bytes(noise(0), 8000)[:40] + size.to_bytes(4, "little"))
        file.truncate(44 + size)
    with pytest.raises(UnusableAudio, match=r"^too long: .*12 hours"):
        AudioLoader(16000).duration(AudioSource(str(tmp_path / "long.wav")))


def test_too_long_with_no_length_in_the_header(tmp_path, monkeypatch):
    monkeypatch.setattr("xvecflow.audio.source.MAX_HOURS", 0.5 / 3600)
    data = sndfile_bytes(noise(16000), 16000)
    (tmp_path / "a.wav").write_bytes(data[:40] + bytes(4) + data[44:])
    with pytest.raises(UnusableAudio, match=r"^too long: "):
        AudioLoader(16000).load(AudioSource(str(tmp_path / "a.wav")))


def test_absurd_rate(load):
    with pytest.raises(UnusableAudio, match=r"^unreadable: the sample rate, 1 Hz"):
        load(noise(100), rate=1)


def test_memory_follows_the_result_and_not_the_file(tmp_path):
    path = encode("WAV-PCM_16", noise(2 * 48000 * 120).reshape(-1, 2), 48000, tmp_path)
    tracemalloc.start()
    try:
        samples = AudioLoader(16000).load(AudioSource(str(path))).samples
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1.75 * samples.nbytes


@pytest.mark.parametrize("speed", [0.9, 1.0, 1.1, 1.0371])
def test_resampling_changes_speed(speed):
    faster = resample(tones(16000), 16000 * speed, 16000)
    expected = tones(16000 / speed)
    assert faster.dtype == np.float32
    assert error_db(faster, expected) < -90
