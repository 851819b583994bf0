import os
from pathlib import Path

import pytest

from xvecflow.audio.source import AudioSource
from xvecflow.corpus.datasets.folder import audio_files
from xvecflow.corpus.datasets.listing import list_dataset
from xvecflow.errors import InputError


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def test_speakers_sessions_and_what_is_ignored(tmp_path, monkeypatch):
    audio = ["0120/a/b/x.FLAC", "0120/y.wav", "Ann & Bé/s/$(z).m4a", "loose.Sph"]
    strays = ["0120/._y.wav", ".trash/x.wav", "__MACOSX/0120/y.wav", "0120/y.txt", "c.jpg", "wav"]
    touch(tmp_path / "data", *audio, *strays)
    monkeypatch.chdir(tmp_path)
    listing = list_dataset(Path("data"), channel=1)
    assert [(u.id, u.speaker, u.session) for u in listing.utterances] == [
        (audio[0], "0120", "a/b"),
        (audio[1], "0120", ""),
        (audio[2], "Ann & Bé", "s"),
        (audio[3], "", ""),
    ]
    assert listing.utterances[1].audio == AudioSource(f"{tmp_path}/data/0120/y.wav", channel=1)
    assert listing.left_out == []
    assert audio_files(Path("data")) == [tmp_path / "data" / name for name in audio]


def test_links_are_followed_once_and_never_upward(tmp_path):
    touch(tmp_path, "data/bob/x.wav", "elsewhere/y.wav", "neighbour/z.wav")
    links = {"cy": "../elsewhere", "alias": "bob", "bob/up": "../..", "bob/here": "."}
    for name, target in {**links, "bob/w.wav": "../../elsewhere/y.wav"}.items():
        (tmp_path / "data" / name).symlink_to(target)
    (tmp_path / "elsewhere" / "back").symlink_to("../data")
    listing = list_dataset(tmp_path / "data")
    assert [u.id for u in listing.utterances] == ["bob/w.wav", "bob/x.wav", "cy/y.wav"]
    assert listing.left_out == [("alias", f"{tmp_path}/data/alias", "the same folder as bob")]


def test_what_cannot_be_used_is_listed(tmp_path, monkeypatch):
    touch(tmp_path, "a/ok.wav", "a/talk.WMA", "a/two\nlines.wav", "closed/x.wav")
    (tmp_path / "a/gone.wav").symlink_to("nowhere")
    (tmp_path / "self").symlink_to("self")
    os.mkfifo(tmp_path / "a/pipe.wav")
    scandir = os.scandir

    def refuse_closed(path):  # root, as in containers, may read a folder of any mode
        if path.name == "closed":
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", refuse_closed)
        listing = list_dataset(tmp_path)
    assert [u.id for u in listing.utterances] == ["a/ok.wav"]
    assert {name: reason for name, _, reason in listing.left_out} == {
        "a/gone.wav": "a broken link",
        "a/pipe.wav": "not a regular file",
        "a/talk.WMA": ".wma files are not supported; convert to wav or flac",
        "a/two\nlines.wav": "a line break in the name",
        "closed": "cannot be read as a folder: Permission denied",
        "self": "a broken link",
    }


@pytest.mark.parametrize(
    ("file", "dataset", "message"),
    [
        ("notes.txt", "", "holds no audio"),
        ("a/x.aiff", "", r"holds no audio.*a/x.aiff: \.aiff files are not supported"),
        ("utt2spk", "", "lacks wav.scp"),
        ("x.wav", "x.wav", "name the folder"),
        ("wav.scp", "wav.scp", "name the folder"),
        ("x.wav", "typo", "no such folder or file"),
    ],
)
def test_refusals(tmp_path, file, dataset, message):
    touch(tmp_path, file)
    with pytest.raises(InputError, match=message):
        list_dataset(tmp_path / dataset)
