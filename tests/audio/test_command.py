import shlex

import numpy as np
import pytest
from audio.samples import encode, noise, sndfile_bytes

from xvecflow.audio.loader import AudioLoader
from xvecflow.audio.source import AudioSource, UnusableAudio
from xvecflow.errors import InputError


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.wav").write_bytes(sndfile_bytes(noise(32000), 16000))


def run(command, **source):
    return AudioLoader(16000).load(AudioSource(command, is_command=True, **source)).samples


@pytest.mark.parametrize("name", ["WAV-PCM_16", "FLAC-PCM_16", "NIST-PCM_16", "alac"])
def test_command_gives_its_output(tmp_path, name):
    path = encode(name, noise(20000), 16000, tmp_path)
    np.testing.assert_array_equal(run(f"cat {shlex.quote(str(path))} | cat"), noise(20000))


@pytest.mark.parametrize("size", [0, 0x7FFFFFFF, 0xFFFFFFFF, 0x7FFFF000, 0x7FFFEFFC, 0x80000000])
@pytest.mark.parametrize("coding", ["PCM_U8", "PCM_16", "PCM_24", "FLOAT", "ULAW"])
def test_placeholder_length_reads_whole(tmp_path, size, coding):
    data = bytearray(sndfile_bytes(noise(18000).reshape(-1, 2), 8000, "WAV", coding))
    (tmp_path / "true.wav").write_bytes(data)
    field = data.index(b"data") + 4
    data[4:8] = data[field : field + 4] = size.to_bytes(4, "little")
    (tmp_path / "piped.wav").write_bytes(data)
    expected = AudioLoader(16000).load(AudioSource("true.wav")).samples
    np.testing.assert_array_equal(run("cat piped.wav"), expected)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("head -c 9000 a.wav; printf 'first\\nlast\\n' >&2; exit 3", "status 3: last$"),
        ("cat a.wav; false", "status 1: it printed no message"),
        ("cat missing.wav a.wav | cat", "status 1: cat: missing.wav"),
        ("sph2pipe-missing a.sph", "status 127: .*sph2pipe-missing"),
    ],
)
def test_failure_is_an_error(command, message):
    with pytest.raises(InputError, match=message):
        run(command)


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("true", "empty"),
        ("head -c 9000 a.wav", "truncated"),
        ("echo text", "unreadable"),
        ("yes", "unreadable"),
        ("cat a.wav /dev/zero", "too long"),
    ],
)
def test_unusable_output(monkeypatch, command, reason):
    monkeypatch.setattr("xvecflow.audio.command.MAX_COMMAND_BYTES", 20 << 20)
    with pytest.raises(UnusableAudio, match=f"^{reason}: "):
        run(command)


def test_long_messages_do_not_block():
    np.testing.assert_array_equal(run("seq 100000 >&2; cat a.wav"), noise(32000))


def test_command_runs_once_for_each_channel_of_its_segments(tmp_path):
    stereo = noise(64000).reshape(-1, 2)
    (tmp_path / "b.wav").write_bytes(sndfile_bytes(stereo, 16000))
    command, loader = "echo ran >> runs; cat b.wav", AudioLoader(16000)
    assert loader.duration(AudioSource(command, channel=0, is_command=True)) == 2
    for start, channel in [(0, 0), (0, 1), (1, 0), (1, 1)]:
        samples = loader.load(AudioSource(command, start, start + 1, channel, True)).samples
        np.testing.assert_array_equal(samples, stereo[start * 16000 :, channel][:16000])
    assert (tmp_path / "runs").read_text().split() == ["ran", "ran"]
