import os

import numpy as np
import pytest
from audio.samples import encode, error_db, noise, sndfile_bytes, sphere_header, tones
from hypothesis import given
from hypothesis import strategies as st

from xvecflow.audio.av_decoder import DAMAGED_FRAMES
from xvecflow.audio.containers import NO_END_MARK
from xvecflow.audio.loader import AudioLoader
from xvecflow.audio.source import AudioSource, UnusableAudio

# Each format, with the error that its coding may add, in dB.
FORMATS = {
    "WAV-PCM_U8": -25,
    "WAV-PCM_16": -70,
    "WAV-PCM_24": -90,
    "WAV-PCM_32": -90,
    "WAV-FLOAT": -90,
    "WAV-DOUBLE": -90,
    "WAV-ULAW": -30,
    "WAV-ALAW": -30,
    "WAVEX-PCM_24": -90,
    "RF64-PCM_16": -70,
    "big-endian": -70,
    "FLAC-PCM_16": -70,
    "FLAC-PCM_24": -90,
    "OGG-VORBIS": -20,
    "OGG-OPUS": -15,
    "MP3-MPEG_LAYER_III": -20,
    "mp3": -20,
    "m4a": -20,
    "m4a-index-first": -20,
    "alac": -90,
    "NIST-PCM_16": -70,
    "NIST-ULAW": -30,
    "shorten": -70,
}


def load(path, rate=16000, **source):
    return AudioLoader(rate).load(AudioSource(str(path), **source))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")
    return {name: encode(name, tones(16000), 16000, folder) for name in FORMATS}


@pytest.mark.parametrize("name", FORMATS)
def test_format_is_told_from_content(files, name):
    audio = load(files[name])
    padding = 1024 if name.startswith("m4a") else 0
    assert audio.samples.dtype == np.float32
    assert 16000 <= len(audio.samples) <= 16000 + padding
    assert error_db(audio.samples[:16000], tones(16000)) < FORMATS[name]
    assert audio.warnings == ()
    assert AudioLoader(16000).duration(AudioSource(str(files[name]))) == len(audio.samples) / 16000


@pytest.mark.parametrize("name", ["WAV-PCM_16", "FLAC-PCM_16", "mp3", "m4a", "shorten"])
def test_channels_are_chosen_or_mixed(tmp_path, name):
    left, right = tones(16000, frequencies=[400]), tones(16000, frequencies=[900])
    path = encode(name, np.stack([left, right], axis=1), 16000, tmp_path)
    for channel, expected in [(0, left), (1, right), (None, (left + right) / 2)]:
        assert error_db(load(path, channel=channel).samples[:16000], expected) < FORMATS[name]
    with pytest.raises(UnusableAudio, match=r"^no such channel: channel 3 .* from 1, .* has 2"):
        load(path, channel=2)


@pytest.mark.parametrize("rate", [8000, 11025, 22050, 44100, 48000, 96000, 12345])
def test_any_rate_gives_the_same_signal(tmp_path, rate):
    samples = load(encode("WAV-FLOAT", tones(rate), rate, tmp_path)).samples
    assert error_db(samples, tones(16000)) < -90


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("share", [0.6, 0.97])
def test_cut_file_is_truncated(files, tmp_path, name, share):
    data = files[name].read_bytes()
    (tmp_path / "cut").write_bytes(data[: int(len(data) * share)])
    for segment in ({}, {"end": 0.1}):
        with pytest.raises(UnusableAudio, match=r"^truncated: "):
            load(tmp_path / "cut", **segment)


def test_ogg_cut_between_pages_warns(tmp_path):
    data = sndfile_bytes(noise(64000), 16000, "OGG", "OPUS")
    (tmp_path / "cut").write_bytes(data[: data.rfind(b"OggS")])
    assert load(tmp_path / "cut").warnings == (NO_END_MARK,)


def test_chained_ogg_is_not_half_read(tmp_path):
    parts = [sndfile_bytes(noise(8000, seed), 16000, "OGG", "VORBIS") for seed in (0, 1)]
    (tmp_path / "two").write_bytes(b"".join(parts))
    with pytest.raises(UnusableAudio, match=r"^unreadable: .*several streams"):
        load(tmp_path / "two")


def test_chained_opus_may_not_change_its_channels(tmp_path):
    parts = [sndfile_bytes(noise(16000).reshape(-1, n), 16000, "OGG", "OPUS") for n in (1, 2)]
    (tmp_path / "two").write_bytes(b"".join(parts))
    with pytest.raises(UnusableAudio, match=r"^unreadable: .*the channels change partway"):
        load(tmp_path / "two")


@pytest.mark.parametrize("rate", [16000, 48000])
def test_chained_opus_is_read_to_its_end(tmp_path, rate):
    last = tones(rate, frequencies=(440, 900))
    first = sndfile_bytes(tones(16000), 16000, "OGG", "OPUS")
    (tmp_path / "two").write_bytes(first + sndfile_bytes(last, rate, "OGG", "OPUS"))
    samples, expected = load(tmp_path / "two").samples, tones(16000, frequencies=(440, 900))
    assert len(samples) == pytest.approx(32000, abs=1000)
    found = np.correlate(samples[15000:], expected).max()
    assert found == pytest.approx(np.vdot(expected, expected), 0.1)


@pytest.mark.parametrize("coding", [("FLAC", "PCM_16"), ("OGG", "OPUS"), ("OGG", "VORBIS")])
def test_damage_in_the_middle_is_refused(tmp_path, coding):
    data = bytearray(sndfile_bytes(noise(96000), 16000, *coding))
    data[len(data) // 2 : len(data) // 2 + 50] = bytes(50)
    (tmp_path / "damaged").write_bytes(data)
    with pytest.raises(UnusableAudio, match=r"^(truncated|unreadable): "):
        load(tmp_path / "damaged")


def test_mp3_may_start_in_the_middle_of_a_frame(tmp_path):
    path = encode("mp3-untagged", noise(48000), 16000, tmp_path)
    whole = load(path).samples
    path.write_bytes(path.read_bytes()[50:])
    np.testing.assert_allclose(load(path).samples[-16000:], whole[-16000:], atol=1e-6)


def test_stray_bytes_in_an_mp3_warn(tmp_path):
    path = encode("mp3-untagged", noise(48000), 16000, tmp_path)
    path.write_bytes(path.read_bytes() + b"stray text" * 20 + path.read_bytes())
    audio = load(path)
    assert len(audio.samples) > 96000
    assert audio.warnings == (DAMAGED_FRAMES,)


def test_flac_of_unstated_length_reads_whole(tmp_path):
    data = bytearray(sndfile_bytes(noise(20000), 16000, "FLAC"))
    data[22:26] = bytes(4)
    (tmp_path / "piped").write_bytes(data)
    np.testing.assert_array_equal(load(tmp_path / "piped").samples, noise(20000))
    (tmp_path / "piped").write_bytes(data[:-500])
    with pytest.raises(UnusableAudio, match=r"^unreadable: damaged"):
        load(tmp_path / "piped")


def test_mu_law_shorten_names_sph2pipe(tmp_path):
    header = sphere_header(8000, 2, 8000, "ulaw,embedded-shorten-v2.00")
    (tmp_path / "a.sph").write_bytes(header + b"ajkg\x02" + bytes(100))
    with pytest.raises(UnusableAudio, match=r"^unreadable: .*sph2pipe"):
        load(tmp_path / "a.sph")


@pytest.mark.parametrize("name", ["WAV-PCM_16", "m4a"])
@pytest.mark.parametrize(
    "file_name",
    [
        "é à.WAV",
        "concat:a|b",
        "pipe:0",
        "file:x",
        "-",
        "$(touch x) |",
        os.fsdecode(b"\xff\xe9.raw"),
    ],
)
def test_names_are_only_names(files, tmp_path, monkeypatch, name, file_name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / file_name).write_bytes(files[name].read_bytes())
    np.testing.assert_array_equal(load(file_name).samples, load(files[name]).samples)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nreal.mp3\n#EXT-X-ENDLIST\n"),
        ("list.mp3", "ffconcat version 1.0\nfile real.mp3\n"),
        ("notes.wav", "Recorded on Tuesday.\n"),
    ],
)
def test_playlists_and_text_are_not_audio(files, tmp_path, monkeypatch, name, text):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "real.mp3").write_bytes(files["mp3"].read_bytes())
    (tmp_path / name).write_text(text)
    with pytest.raises(UnusableAudio, match=r"^unreadable: not WAV"):
        load(name)


@pytest.mark.parametrize("name", ["WAV-FLOAT", "FLAC-PCM_16", "mp3", "m4a-index-first", "shorten"])
@given(
    changes=st.lists(st.tuples(st.integers(0, 200), st.integers(0, 255)), min_size=1, max_size=4)
)
def test_damaged_header_gives_sound_audio_or_a_reason(files, name, changes):
    data = bytearray(files[name].read_bytes())
    for position, value in changes:
        data[position] = value
    path = files[name].with_name("damaged")
    path.write_bytes(data)
    try:
        samples = load(path).samples
    except UnusableAudio as error:
        reason = str(error).partition(": ")[0]
    else:
        reason = None
        assert len(samples) > 0
        assert np.isfinite(samples).all()
    assert reason in {None, "empty", "truncated", "unreadable", "silent", "non-finite", "too long"}
