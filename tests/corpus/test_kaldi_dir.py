import wave
from pathlib import Path

import pytest

from xvecflow.audio.source import AudioSource
from xvecflow.corpus.datasets.listing import list_dataset
from xvecflow.corpus.utterances import Utterance
from xvecflow.errors import InputError


@pytest.fixture
def read(tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    for name in ("a.wav", "data/a.wav", "data/b, c.wav"):
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path)

    def read(scp="rec1 a.wav\nrec2 b, c.wav\n", utt2spk=None, segments=None, **options):
        for name, text in (("wav.scp", scp), ("utt2spk", utt2spk), ("segments", segments)):
            if text is not None:
                Path("data", name).write_text(text, encoding="utf-8")
        return list_dataset(Path("data"), **options).utterances

    return read


@pytest.mark.parametrize(
    "scp",
    [
        "NA b, c.wav\n0120 a.wav\n",
        '\ufeff0120\t a.wav \r\n\r\nNA  "b, c.wav"\r\n',
        "recording;path\n0120;.\\a.wav\nNA;b, c.wav\n",
    ],
)
def test_paths_start_at_the_working_directory_and_then_the_folder(read, tmp_path, scp):
    assert read(scp, "NA 007\n0120 1e5\n") == [
        Utterance("0120", "1e5", "", AudioSource(f"{tmp_path}/a.wav")),
        Utterance("NA", "007", "", AudioSource(f"{tmp_path}/data/b, c.wav")),
    ]


def test_segments(read, tmp_path, caplog):
    found = read(utt2spk="u2 bob\n", segments="u2 rec1 1,5 -1 0\nu1 rec1 0 1,25\n", channel=1)
    assert found == [
        Utterance("u1", "", "rec1", AudioSource(f"{tmp_path}/a.wav", 0.0, 1.25, 1)),
        Utterance("u2", "bob", "rec1", AudioSource(f"{tmp_path}/a.wav", 1.5, None, 0)),
    ]
    assert "'rec2', have no segment" in caplog.text
    assert "'u1', have no speaker" in caplog.text


@pytest.mark.parametrize("gap", [" ", "\t"])
@pytest.mark.parametrize(
    "command", ['"my sox"  a.wav -t wav - remix 1,2; true', 'cat "a\\ b" | cat']
)
def test_commands_are_kept_whole_and_need_permission(read, gap, command):
    scp = f"u1{gap}a.wav\nu2{gap}{command} |\n"
    assert read(scp, allow_commands=True)[1].audio == AudioSource(command, is_command=True)
    with pytest.raises(InputError, match=r"wav\.scp, line 2: .*`allow_commands: true`"):
        read(scp)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"scp": ""}, "wav.scp: is empty"),
        ({"scp": "first\nu2 a.wav\n"}, "wav.scp, line 1: expected 'id path'"),
        ({"scp": "u a.wav\nu a.wav\n"}, "wav.scp, line 2: duplicate id 'u', first on line 1"),
        ({"scp": "u gone.wav\n"}, "wav.scp, line 1: 'gone.wav' is not a file"),
        ({"scp": "u a.wav\nv |\n", "allow_commands": True}, "line 2: the command is empty"),
        ({"utt2spk": "rec1 a\nrek2 b\n"}, "utt2spk, line 2: .*not in wav.scp. Did you mean 'rec2'"),
        ({"utt2spk": "rec1 a\nrec1 b\n"}, "utt2spk, line 2: duplicate"),
        ({"utt2spk": "rec1 a\n", "segments": "u rec1 0 1\n"}, "'rec1' is not in segments"),
        ({"segments": "u rek1 0 1\n"}, "segments, line 1: .*Did you mean 'rec1'"),
        ({"segments": "u1 rec1 0\nu2 rec1 0 1\n"}, "segments, line 1: expected"),
        ({"segments": "u rec1 1 1\n"}, "line 1: the end .* is not after"),
        ({"segments": "u rec1 0 1 A\n"}, "line 1: .*count from 0"),
    ],
)
def test_refusals(read, files, message):
    with pytest.raises(InputError, match=message):
        read(**files)


def test_segments_name_the_samples_that_kaldi_extracts(read, kaldi):
    frames = [(t, -t) for t in range(8000)]
    with wave.open("a.wav", "wb") as file:
        file.setparams((2, 2, 8000, 0, "NONE", ""))
        file.writeframes(b"".join(x.to_bytes(2, "little", signed=True) for f in frames for x in f))
    found = read("rec a.wav\n", segments="u1 rec 0.25 0.5 0\nu2 rec 0.5 -1 1\n")
    Path("out.scp").write_text("u1 u1.wav\nu2 u2.wav\n")
    kaldi("extract-segments", "scp:data/wav.scp", "data/segments", "scp:out.scp")
    assert len(found) == 2
    for utterance in found:
        audio = utterance.audio
        part = frames[int(audio.start * 8000) : audio.end and int(audio.end * 8000)]
        with wave.open(f"{utterance.id}.wav") as file:
            samples = memoryview(file.readframes(8000)).cast("h").tolist()
        assert samples == [frame[audio.channel] for frame in part]
