import os
from pathlib import Path

import pytest
from audio.samples import noise, sndfile_bytes

from xvecflow.audio.source import AudioSource
from xvecflow.corpus.datasets import folder
from xvecflow.corpus.datasets.folder import audio_files
from xvecflow.corpus.datasets.listing import list_dataset
from xvecflow.errors import InputError


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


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


def test_audio_is_told_by_its_name_or_else_by_its_content(tmp_path):
    named, unnamed = ["a.MP4", "b.oga", "c.webm"], ["blob", "call.001", "wav.raw"]
    for name in [*named, *unnamed, ".hidden", "a.wav.bak", "a.wav~", "a.wav.part"]:
        (tmp_path / name).write_bytes(sndfile_bytes(noise(100), 8000))
    others = {
        "README": b"ID3 tags were removed.",
        "utf16": "Recorded on Tuesday.".encode("utf-16"),
        "index.ts": b"GET /calls\n" * 100,
        "photo": b"\xff\xd8\xff\xe0\0\x10JFIF\0" + bytes(range(256)),
        "photo2": b"\0\0\0\x18ftypheic\0\0\0\0",
        "photo3": b"RIFF\x10\0\0\0WEBPVP8 ",
        "list.m3u": b"#EXTM3U\nblob\n",
    }
    for name, content in others.items():
        (tmp_path / name).write_bytes(content)
    listing = list_dataset(tmp_path)
    assert [u.id for u in listing.utterances] == sorted(named + unnamed)
    assert listing.left_out == []


def test_media_without_audio_are_listed_but_are_no_utterances(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "_MOST_OPENED_IN_VAIN", 1)
    touch(tmp_path, "a.wav", "a.mp4", "b.mp4")
    listing = list_dataset(tmp_path)
    assert [u.id for u in listing.utterances] == ["a.wav"]
    assert [(name, reason) for name, _, reason in listing.left_out] == [
        ("a.mp4", "empty: 0 bytes"),
        ("b.mp4", "unreadable: like the first 1 .mp4 files"),
    ]


def test_a_large_folder_is_listed_with_few_files_opened(tmp_path, monkeypatch):
    opened = []
    monkeypatch.setattr(folder, "_MOST_OPENED_IN_VAIN", 3)
    monkeypatch.setattr(folder, "starts_like_audio", opened.append)
    touch(tmp_path, *(f"{n}.{suffix}" for n in range(9) for suffix in ("wav", "txt", "f0")))
    assert len(list_dataset(tmp_path).utterances) == 9
    assert [Path(path).name for path in opened] == ["0.f0", "1.f0", "2.f0"]


@pytest.mark.parametrize("name", ["call.g722", "call.ulaw", "call.vox"])
def test_telephone_audio_with_no_header_is_not_passed_over(tmp_path, name):
    touch(tmp_path, "a.wav", name)
    assert [each[0] for each in list_dataset(tmp_path).left_out] == [name]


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
    touch(tmp_path, "a/ok.wav", "a/talk.PCM", "a/two\nlines.wav", "closed/x.wav")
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
        "a/talk.PCM": ".pcm files are not supported; convert to wav or flac",
        "a/two\nlines.wav": "a line break in the name",
        "closed": "cannot be read as a folder: Permission denied",
        "self": "a broken link",
    }


@pytest.mark.parametrize(
    ("file", "dataset", "message"),
    [
        ("notes.txt", "", "holds no audio"),
        ("a/x.raw", "", r"holds no audio.*a/x.raw: \.raw files are not supported"),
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
