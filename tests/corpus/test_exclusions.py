import shutil

import numpy as np
import pytest
import soundfile

from xvecflow.analysis.voices.audit import Finding, Item, write_findings
from xvecflow.corpus.datasets.exclusions import EXCLUDED
from xvecflow.corpus.datasets.listing import SourceSettings, list_source
from xvecflow.corpus.utterances import write_utterances
from xvecflow.errors import InputError

IDS = ["0120/1.wav", "0120/2.wav", "=ann b/1.wav", "=ann b/2.wav", "bo/1.wav", "bo/3.wav"]


def make(folder, ids=IDS):
    for name in ids:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


@pytest.fixture
def excluded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make(tmp_path / "old/train/wav")
    make(tmp_path / "old/test/wav")

    def run(text=None, path="old/train/wav", **settings):
        if text is not None:
            (tmp_path / "x.tsv").write_text(text)
        listing = list_source(SourceSettings(path=path, exclude="x.tsv", **settings))
        gone = [name for name, _, reason in listing.left_out if reason == EXCLUDED]
        assert not {each.id for each in listing.utterances} & set(gone)
        return gone

    return run


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("", []),
        ("utterance\tspeaker\n", []),
        ("# wrong\n=ann b/1.wav\n\n0120/2\n3.wav\n", [1, 2, 5]),
        ("\ufeffUtterance;Speaker;Note\r\nbo/1.wav;bo;a woman\r\n;0120;\r\n", [0, 1, 4]),
        ("path,speaker\nold/train/wav/bo/1.wav,bo\nbo/3.wav,bo\n", [4, 5]),
        ("speaker\nbo\n", [4, 5]),
    ],
)
def test_lists_as_people_write_them(excluded, caplog, text, rows):
    assert excluded(text) == [IDS[row] for row in rows]
    assert not caplog.text


@pytest.fixture
def audited(excluded, tmp_path):
    def item(dataset, utterance, speaker):
        folder = tmp_path / "old" / dataset / "wav"
        return Item(
            str(folder), utterance, speaker, str(folder / (utterance or f"{speaker}/1.wav"))
        )

    findings = [
        Finding("mislabelled", item("train", "bo/3.wav", "bo"), Item(), 0.5, 0.1, float("nan")),
        Finding("duplicate", item("test", "0120/2.wav", "0120"), item("test", IDS[0], "0120"), 1),
        Finding("shared", item("train", "", "=ann b"), item("test", "", "=ann b"), 0.8),
    ]
    write_findings(tmp_path / "x.tsv", findings)
    return [*IDS[2:4], IDS[5]], [IDS[1]]


def test_each_dataset_takes_its_own_rows_of_an_audit(excluded, audited, tmp_path, caplog):
    assert (excluded(), excluded(path="old/test/wav")) == audited
    shutil.move("old", "new")
    assert (excluded(path="new/train/wav"), excluded(path="new/test/wav")) == audited
    assert not caplog.text


def test_an_audit_applies_to_another_list_of_the_same_audio(excluded, audited, tmp_path):
    listing = list_source(SourceSettings(path="old/train/wav"))
    write_utterances(tmp_path / "utterances.tsv", listing.utterances)
    assert excluded(path="utterances.tsv") == audited[0]


def test_an_audit_of_other_datasets_excludes_nothing(excluded, audited, tmp_path, caplog):
    make(tmp_path / "other/wav")
    assert excluded(path="other/wav") == []
    assert "excludes nothing from other/wav, since its rows are for" in caplog.text


def test_unknown_names_get_one_warning(excluded, caplog):
    assert excluded("bo/1.wav\nbo/2.wav\ncy/1.wav\n") == ["bo/1.wav"]
    assert "x.tsv, line 2: 'bo/2.wav' is not in" in caplog.text
    assert "1 more" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n".join(IDS), "excludes every utterance"),
        ("1.wav\n", "line 1: '1.wav' fits 3 utterances"),
        ("bo/1.wav\tbo\nbo/3.wav\tbo\n", "line 1: expected one utterance a line"),
        ("finding,utterance,speaker\nshared,,\n", "line 2: names no utterance or speaker"),
    ],
)
def test_faults_are_named(excluded, text, message):
    with pytest.raises(InputError, match=message):
        excluded(text)


def test_it_moves_no_speaker_to_another_part(excluded, tmp_path):
    make(tmp_path / "all", [f"s{n}/{k}.wav" for n in range(12) for k in range(2)])

    def ids(part, **settings):
        return [
            u.id for u in list_source(SourceSettings(path="all", part=part, **settings)).utterances
        ]

    dev, train = ids("dev"), ids("train")
    assert excluded(dev[0], "all", part="dev") == dev[:1]
    assert (ids("dev", exclude="x.tsv"), ids("train", exclude="x.tsv")) == (dev[1:], train)


def test_a_side_or_a_whole_call_can_be_excluded(excluded, tmp_path):
    (tmp_path / "calls").mkdir()
    for name in "ab":
        soundfile.write(tmp_path / f"calls/{name}.wav", np.zeros((80, 2)), 8000)
    assert excluded("a.wav\nb.wav@ch2\n", "calls", channel="each") == [
        *("a.wav@ch1", "a.wav@ch2", "b.wav@ch2")
    ]
