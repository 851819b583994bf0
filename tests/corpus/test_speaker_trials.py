import pytest

from xvecflow.corpus.trials.ids import DatasetIds
from xvecflow.corpus.trials.lists import read_lists
from xvecflow.corpus.trials.resolved import resolve
from xvecflow.errors import InputError

PEOPLE = {"1001-a": "1001", "1001-b": "1001", "José R/7.wav": "José R", "7/x.wav": "7"}
PROBES = DatasetIds("probes", {"p": ""})


@pytest.fixture
def resolved(tmp_path):
    def resolved(text, people=PEOPLE, test=PROBES, models=None):
        (tmp_path / "trials").write_text(text)
        (tmp_path / "models").write_text(models or "")
        listed, enrolled, _ = read_lists(tmp_path / "trials", models and tmp_path / "models")
        enroll = DatasetIds("people", people)
        return resolve(listed, enroll, test or enroll, enrolled)

    return resolved


def test_a_speaker_is_enrolled_as_if_spk2utt_were_given(resolved):
    text = "1001 p target\n7 p nontarget\n"
    implied = resolved(text).enroll
    given = resolved(text, models="1001 1001-a 1001-b\n7 7/x.wav\n").enroll
    assert implied.utterances == given.utterances == [["1001-a", "1001-b"], ["7/x.wav"]]
    assert implied.names == implied.speakers == ["1001", "7"]


@pytest.mark.parametrize("name", ['"Jose\u0301 R"', "José%20R"])
def test_a_speakers_name_may_be_written_as_ids_are(resolved, name):
    assert resolved(f"{name} p target\n").enroll.utterances == [["José R/7.wav"]]


def test_an_utterance_still_means_the_utterance(resolved):
    people = PEOPLE | {"ann": "ann", "ann-2": "ann"}
    found = resolved("ann p\n1001-b p\n1001 p\n", people).enroll.utterances
    assert found == [["ann"], ["1001-b"], ["1001-a", "1001-b"]]
    assert resolved("7 p\nx p\n").enroll.utterances == [["José R/7.wav"], ["7/x.wav"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1001 1001-a\n10011 1001-a\n", "line 2: '10011' is neither .* Did you mean '1001'"),
        ("1001-a 1001\n", "line 1: '1001' is a speaker .* Only a trial's first id"),
    ],
)
def test_refusals(resolved, text, message):
    with pytest.raises(InputError, match=message):
        resolved(text, test=None)


def test_a_test_that_is_part_of_its_own_enrollment_gets_a_warning(resolved, caplog):
    resolved("1001 7/x.wav\n1001-a 1001-b\n", test=None)
    assert not caplog.text
    resolved("1001 7/x.wav\n1001 1001-b\n", test=None)
    assert "in 1 trials the test utterance is among" in caplog.text
