"""The audio of a Kaldi data directory: wave archives, and files with several channels."""

import os
from pathlib import Path

import numpy as np
import pytest
from audio.samples import noise, sndfile_bytes

from xvecflow.audio.loader import AudioLoader
from xvecflow.audio.source import AudioSource, UnusableAudio
from xvecflow.config.features import FeatureSettings
from xvecflow.corpus.datasets.facts import scan_audio
from xvecflow.corpus.datasets.fingerprint import ChangeCheck, scan_files
from xvecflow.corpus.datasets.listing import SourceSettings, list_dataset
from xvecflow.corpus.datasets.stage import list_audio
from xvecflow.corpus.selection import Selection
from xvecflow.errors import InputError
from xvecflow.features.data_stage import find_usable
from xvecflow.features.stage import compute_features

SIGNALS = {"a": noise(16001, 0), "b": noise(160000, 1), "c": noise(8000, 2)}
DATA = Path("data")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DATA.mkdir()


@pytest.fixture
def archive(kaldi):
    for name, samples in SIGNALS.items():
        Path(f"{name}.wav").write_bytes(sndfile_bytes(samples, 16000))
    Path("files.scp").write_text("".join(f"{name} {name}.wav\n" for name in SIGNALS))
    kaldi("wav-copy", "scp:files.scp", "ark,scp:audio.ark,data/wav.scp")
    return Path("audio.ark")


def loaded():
    loader = AudioLoader(16000)
    return {each.id: loader.load(each.audio) for each in list_dataset(DATA).utterances}


@pytest.mark.parametrize("place", ["audio.ark", "data/audio.ark"])
def test_entries_are_what_kaldi_was_given(archive, place):
    archive.rename(place)
    found = loaded()
    for name, samples in SIGNALS.items():
        np.testing.assert_array_equal(found[name].samples, samples)
        assert found[name].warnings == ()


def test_a_segment_reads_little_of_the_archive(archive, monkeypatch):
    (DATA / "segments").write_text("u b 5 5.5\n")
    counts, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda *given: counts.append(given[1]) or pread(*given))
    np.testing.assert_array_equal(loaded()["u"].samples, SIGNALS["b"][80000:88000])
    assert 16000 < sum(counts) < archive.stat().st_size / 5


def test_faults_of_an_archive_are_named(archive):
    with pytest.raises(UnusableAudio, match=r"^unreadable: no WAV file starts at this offset"):
        AudioLoader(16000).load(AudioSource("audio.ark:3"))
    for size in (archive.stat().st_size - 2, 40000):
        os.truncate(archive, size)
        with pytest.raises(UnusableAudio, match=r"^truncated: "):
            AudioLoader(16000).load(list_dataset(DATA).utterances[2].audio)
    archive.unlink()
    with pytest.raises(InputError, match=r"'audio\.ark' is not a file"):
        list_dataset(DATA)


def test_a_changed_archive_or_offset_is_noticed(archive):
    utterances = list_dataset(DATA).utterances
    before = scan_files(utterances)
    assert [stamp.path for stamp in before.stamps] == [str(archive.absolute())]
    list_audio(SourceSettings(path="data"), Path("t.tsv"), Path("l.tsv"), before.state, Path("m"))
    archive.write_bytes(archive.read_bytes()[:-1] + b"x")
    os.utime(archive, ns=(1, 1))
    assert scan_audio(list_dataset(DATA), Path("m")).fingerprint != before.state
    with pytest.raises(InputError, match=r"audio\.ark: has changed"):
        ChangeCheck(Path("t.tsv"), utterances).check(utterances[0].audio)
    a, b, c = (DATA / "wav.scp").read_text().splitlines()
    (DATA / "wav.scp").write_text(f"a{b[1:]}\nb{a[1:]}\n{c}\n")
    assert scan_files(list_dataset(DATA).utterances).shape != before.shape


def test_a_file_may_be_named_like_an_entry():
    Path("at 12:30").write_bytes(sndfile_bytes(SIGNALS["a"], 16000))
    (DATA / "wav.scp").write_text("a at 12:30\n")
    np.testing.assert_array_equal(loaded()["a"].samples, SIGNALS["a"])


@pytest.mark.parametrize(
    ("is_kaldi", "channel", "warned"),
    [(True, None, True), (True, 1, False), (True, "mix", False), (False, None, False)],
)
def test_mixing_what_kaldi_would_not_mix_is_said_once(is_kaldi, channel, warned):
    mono = SIGNALS["a"]
    for name, samples in {"a": np.c_[mono, mono], "b": mono, "c": np.c_[mono, mono / 2]}.items():
        (DATA / f"{name}.wav").write_bytes(sndfile_bytes(samples, 16000))
    if is_kaldi:
        (DATA / "wav.scp").write_text("a a.wav\nb b.wav\nc c.wav\n")
    table, shard = Path("table.tsv"), Path("shard")
    list_audio(SourceSettings(path="data", channel=channel), table, Path("left.tsv"))
    compute_features(table, shard, "key", FeatureSettings(), "float32", 1)
    warnings = find_usable(Selection(source="key"), [table], [shard]).warnings
    assert list(warnings.values()) == [["a", "c"]] * warned
    assert all("Kaldi takes the first" in each and "'channel' to 1" in each for each in warnings)
