import pytest
from pydantic import ValidationError

from xvecflow.config.datasets import DatasetSettings
from xvecflow.corpus.datasets.listing import SourceSettings, list_source
from xvecflow.corpus.datasets.speaker_paths import guess_speaker_place
from xvecflow.errors import InputError


def listed(folder, place, *names, path=""):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return list_source(SourceSettings(path=str(folder / path), speaker_from=place)).utterances


@pytest.mark.parametrize(
    ("place", "name", "speaker", "session"),
    [
        (2, "DR1/FCJF0/SA1.WAV", "FCJF0", ""),
        (2, "north/dr.who/monday/am/1.wav", "dr.who", "monday/am"),
        ("{region}/{speaker}", "north/dr.who/monday/1.wav", "dr.who", "monday"),
        ("**/{speaker}/*", "a/b/c/ann/1.wav", "ann", ""),
        ("*_{speaker}_*", "some_old_folder/7_jackson_32.wav", "jackson", ""),
        ("{digit}_{speaker}_{take}.wav", "7_Jose\u0301_32.wav", "José", ""),
        ("{speaker}-{session}-*", "19-198-0001.flac", "19", "198"),
        ("{session}/{speaker}", "monday/ann.wav", "ann", "monday"),
        ("{speaker} (*)", "a+b (2).wav", "a+b", ""),
    ],
)
def test_the_speakers_place(tmp_path, place, name, speaker, session):
    (found,) = listed(tmp_path, place, name)
    assert (found.id, found.speaker, found.session) == (name, speaker, session)


def test_paths_that_do_not_fit_are_reported(tmp_path, caplog):
    assert [u.speaker for u in listed(tmp_path, 2, "a/b/c.wav", "a/d.wav")] == ["b", ""]
    assert "1 utterances, such as 'a/d.wav', do not fit" in caplog.text
    with pytest.raises(InputError, match=r"fits none .* like 'a/b/c\.wav'"):
        listed(tmp_path, 3)


def test_a_table_is_labelled_by_its_ids_or_else_by_its_paths(tmp_path):
    (tmp_path / "t.csv").write_text("id,path,session\nbo-1,ann/1.wav,monday\n")
    for place, speaker in (("{speaker}-*", "bo"), ("**/{speaker}/*", "ann")):
        (found,) = listed(tmp_path, place, "ann/1.wav", path="t.csv")
        assert (found.speaker, found.session) == (speaker, "monday")


@pytest.mark.parametrize("place", [0, True, "*_{spk}", "{speaker}/{speaker}", {"speaker": None}])
def test_a_place_that_names_no_one_speaker_is_refused(place):
    with pytest.raises(ValidationError, match="pattern in quotes"):
        DatasetSettings(path="x", speaker_from=place)


@pytest.mark.parametrize(
    "form", ["id1000{n}/video{n}{k}/1.wav", "1{n}/7{n}{k}/1{n}-7{n}{k}-1.flac", "ann{n}/x{k}/1.wav"]
)
def test_nothing_is_proposed_for_speakers_with_sessions(form):
    assert guess_speaker_place([form.format(n=n, k=k) for n in range(8) for k in range(3)]) is None
