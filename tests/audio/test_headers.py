"""Files whose headers give the wrong length."""

import errno
import os

import numpy as np
import pytest
from audio.samples import av_bytes, noise, sndfile_bytes
from hypothesis import given
from hypothesis import strategies as st

from xvecflow.audio.containers import HEADER_TOO_LONG, HEADER_TOO_SHORT, SECOND_HEADER
from xvecflow.audio.loader import AudioLoader
from xvecflow.audio.source import AudioSource, UnusableAudio

SIGNAL = noise(32000)
KINDS = ["WAV", "WAVEX", "RF64", "W64", "AIFF", "CAF", "AU"]
TAGS = {
    "LIST": b"LIST" + (412).to_bytes(4, "little") + b"INFOICMT\x90\1\0\0" + b"a note. " * 50,
    "id3 of odd size": b"id3 " + (311).to_bytes(4, "little") + b"ID3\3\0\0\0\0\2\x2d" + bytes(302),
    "bare ID3v2": b"ID3\4\0\0\0\0\3\0" + b"\x99" * 384,
    "ID3v1": b"TAG" + b"title".ljust(125),
}


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("headers") / "a"

    def write_and_load(data, **source):
        path.write_bytes(data)
        return AudioLoader(16000).load(AudioSource(str(path), **source))

    return write_and_load


def stopped(kind, stated, samples=SIGNAL, coding="PCM_16"):
    """All the samples, under the header that was written when there were `stated` of them."""
    whole, early = (sndfile_bytes(x, 16000, kind, coding) for x in (samples, samples[:stated]))
    header = len(sndfile_bytes(samples[:0], 16000, kind, coding))
    return early[:header] + whole[header:]


@pytest.mark.parametrize("stated", [0, 4000])
@pytest.mark.parametrize("kind", KINDS)
def test_audio_after_the_stated_end_is_read(load, kind, stated):
    audio = load(stopped(kind, stated))
    np.testing.assert_array_equal(audio.samples, SIGNAL)
    assert audio.warnings == (HEADER_TOO_SHORT,)
    np.testing.assert_array_equal(load(stopped(kind, stated), start=1.5).samples, SIGNAL[24000:])


@pytest.mark.parametrize("coding", ["PCM_U8", "PCM_24", "FLOAT", "ALAW", "IMA_ADPCM", "GSM610"])
def test_any_coding_is_read_on_as_if_its_header_were_right(load, coding):
    samples = np.r_[SIGNAL[:3000], np.zeros(4000), SIGNAL]
    expected = load(sndfile_bytes(samples, 16000, "WAV", coding)).samples
    np.testing.assert_array_equal(load(stopped("WAV", 3200, samples, coding)).samples, expected)


def test_a_recorder_may_stop_within_a_frame(load):
    stereo = SIGNAL.reshape(-1, 2)
    audio = load(stopped("WAV", 4000, stereo)[:-3], channel=1)
    np.testing.assert_array_equal(audio.samples, stereo[:-1, 1])


@pytest.mark.parametrize("stated", [0, 4000, len(SIGNAL)])
@pytest.mark.parametrize("tags", [*TAGS, "all"])
def test_tags_are_not_audio(load, tags, stated):
    audio = load(stopped("WAV", stated) + TAGS.get(tags, b"".join(TAGS.values())))
    np.testing.assert_array_equal(audio.samples, SIGNAL)
    assert audio.warnings == (HEADER_TOO_SHORT,) * (stated < len(SIGNAL))


@pytest.mark.parametrize("stated", [4000, len(SIGNAL)])
@pytest.mark.parametrize(
    ("kind", "tag"),
    [
        ("AIFF", b"ANNO" + (400).to_bytes(4) + b"\x99" * 400),
        ("CAF", b"info" + (400).to_bytes(8) + b"\x99" * 400),
        ("W64", b"list".ljust(16, b"\x99") + (424).to_bytes(8, "little") + b"\x99" * 400),
        ("RF64", TAGS["LIST"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_tags_of_other_formats_are_not_audio(load, kind, tag, stated):
    np.testing.assert_array_equal(load(stopped(kind, stated) + tag).samples, SIGNAL)


@pytest.mark.parametrize(
    "rest",
    [
        bytes(5000),
        b"\x99" * 100,
        b"<note>Recorded on Tuesday.</note>\n" * 20,
        b"mine" + (999).to_bytes(4, "little") + b"\x99" * 999 + TAGS["LIST"],
        TAGS["LIST"][:-50],
    ],
    ids=["zeros", "a few bytes", "text", "an unknown chunk without padding", "a cut chunk"],
)
def test_what_else_follows_a_right_header_is_ignored(load, rest):
    audio = load(sndfile_bytes(SIGNAL, 16000) + rest)
    np.testing.assert_array_equal(audio.samples, SIGNAL)
    assert audio.warnings == ()


def test_a_size_that_ends_inside_a_tag_does_not_make_audio_of_the_rest(load):
    data = sndfile_bytes(SIGNAL, 16000)[:-8] + TAGS["id3 of odd size"] + TAGS["bare ID3v2"]
    assert len(load(data).samples) == len(SIGNAL)


def test_samples_that_spell_a_tag_are_audio(load):
    samples = SIGNAL.copy()
    samples[20000:20004] = np.frombuffer(b"LIST\x10\0\0\0", "<i2") / 32768
    np.testing.assert_array_equal(load(stopped("WAV", 4000, samples)).samples, samples)


@pytest.mark.parametrize("second_length", [8000, 32000, 700_000])
@pytest.mark.parametrize("kind", [*KINDS, "FLAC", "VOC"])
def test_joined_files_give_the_first_with_a_warning(load, kind, second_length):
    first, second = (sndfile_bytes(x, 16000, kind) for x in (SIGNAL, noise(second_length, 1)))
    for _ in range(2):
        audio = load(first + second)
        np.testing.assert_array_equal(audio.samples, SIGNAL)
        assert audio.warnings == (SECOND_HEADER,)
    part = load(first + second, start=1.0, end=1.5)
    np.testing.assert_array_equal(part.samples, SIGNAL[16000:24000])


@pytest.mark.parametrize("tag", TAGS)
def test_joined_files_are_noticed_behind_a_tag(load, tag):
    audio = load((sndfile_bytes(SIGNAL, 16000) + TAGS[tag]) * 2)
    np.testing.assert_array_equal(audio.samples, SIGNAL)
    assert audio.warnings == (SECOND_HEADER,)


@pytest.mark.parametrize(
    ("container", "codec"),
    [("ipod", "aac"), ("mov", "pcm_s16le"), ("asf", "wmav2"), ("flv", "aac"), ("tta", "tta")],
)
def test_joined_compressed_files_get_a_warning(load, tmp_path, container, codec):
    one = av_bytes(SIGNAL, 16000, container, codec, tmp_path / "a", bit_rate=64000)
    alone, joined = load(one), load(one * 2)
    np.testing.assert_array_equal(joined.samples, alone.samples)
    assert (alone.warnings, joined.warnings) == ((), (SECOND_HEADER,))


@pytest.mark.parametrize("kind", [*KINDS, "FLAC", "NIST"])
def test_an_id3_tag_in_front_is_passed_over(load, kind):
    audio = load(TAGS["bare ID3v2"] + sndfile_bytes(SIGNAL, 16000, kind))
    np.testing.assert_array_equal(audio.samples, SIGNAL)
    assert not audio.warnings


@pytest.mark.parametrize("kind", [*KINDS, "NIST"])
def test_a_few_missing_bytes_are_no_cut(load, kind):
    data = sndfile_bytes(SIGNAL, 16000, kind)
    audio = load(data[:-44])
    np.testing.assert_array_equal(audio.samples, SIGNAL[:-22])
    assert audio.warnings == (HEADER_TOO_LONG,)
    with pytest.raises(UnusableAudio, match=r"^truncated: "):
        load(data[:-500])


def test_a_failing_disk_is_not_the_end_of_the_audio(load, monkeypatch):
    pread = os.pread

    def failing(descriptor, count, offset):
        if 20000 < offset + count < 64000:
            raise OSError(errno.EIO, "Input/output error")
        return pread(descriptor, count, offset)

    monkeypatch.setattr(os, "pread", failing)
    with pytest.raises(UnusableAudio, match="Input/output error") as caught:
        load(stopped("WAV", 0))
    assert caught.value.__cause__.errno == errno.EIO


@given(kind=st.sampled_from(KINDS), stated=st.integers(0, 31000), seed=st.integers(0, 99))
def test_wherever_the_header_stops(load, kind, stated, seed):
    samples = noise(32000, seed) * 4
    np.testing.assert_array_equal(load(stopped(kind, stated, samples)).samples, samples)


@pytest.mark.parametrize("length", [40000, 4096 * 200])
@pytest.mark.parametrize("is_right", [True, False])
def test_flac_is_read_past_a_length_that_is_too_small(load, length, is_right):
    samples = noise(length)
    data = bytearray(sndfile_bytes(samples, 16000, "FLAC"))
    data[22:26] = (length if is_right else 16000).to_bytes(4)
    audio = load(bytes(data))
    np.testing.assert_array_equal(audio.samples, samples)
    assert audio.warnings == (HEADER_TOO_SHORT,) * (not is_right)
