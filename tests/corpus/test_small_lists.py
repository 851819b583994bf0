"""Enrollment and speaker lists, and what all of the list readers share."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xvecflow.corpus.datasets.listing import list_dataset, read_speakers
from xvecflow.corpus.trials.enrollments import read_enrollments
from xvecflow.corpus.trials.lists import read_trials
from xvecflow.errors import InputError


def saved(folder, text):
    (folder / "list").write_text(text, encoding="utf-8")
    return folder / "list"


@pytest.mark.parametrize(
    "text",
    [
        "José u1\n0120 u3\nJosé u2\n",
        "José u1 u2\n0120 u3\n",
        "José\tu1 u2\n0120\tu3\n",
        "José,u1,u2\n0120,u3,\n",
        "José u1\nJose\u0301 u2\n0120 u3\n",
        "Pilot report\n\nJosé\tu1\nJosé\tu2\n0120\tu3\n",
        "Speaker Utterances\nJosé u1 u2\n0120 u3\n",
        "File;Model;Notes\nu1;José;ok\nu2;José;\nu3;0120;ok\n",
    ],
)
def test_forms_of_enrollments(tmp_path, text):
    models = read_enrollments(saved(tmp_path, text)).models
    ids = {model: [name for name, _ in entries] for model, entries in models.items()}
    assert ids == {"José": ["u1", "u2"], "0120": ["u3"]}


def test_enrollments_keep_spaces_and_lines(tmp_path):
    models = read_enrollments(saved(tmp_path, "Ann Lee,take 1.wav\n\nAnn Lee,take 2.wav\n"))
    assert models.models == {"Ann Lee": [("take 1.wav", 1), ("take 2.wav", 3)]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "enrolls no model"),
        ("ann\nbob b.wav\n", "line 1: expected a model and one or more"),
        ("m a\nm b a\n", "line 2: duplicate id 'a'.*line 1"),
        ("model\trecording\tstart\tend\nm\ta.wav\t0\t1\n", "column of times"),
    ],
)
def test_enrollment_refusals(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_enrollments(saved(tmp_path, text))


@pytest.mark.parametrize(
    "text",
    [
        "0120\nAnn Lee\nJosé\n",
        '# overlap\n 0120 \n\n"Ann Lee"\nJose\u0301\n0120',
        "0120,\nAnn Lee,\nJosé,\n",
        "Speaker_ID\n0120\nAnn Lee\nJosé\n",
        "Overlap\nreason;speaker\nSITW;0120\n;Ann Lee\nSITW;José\n",
    ],
)
def test_forms_of_a_speaker_list(tmp_path, text):
    assert read_speakers(saved(tmp_path, text)) == ["0120", "Ann Lee", "José"]


def test_unnamed_columns_are_not_read_as_one_speaker(tmp_path):
    with pytest.raises(InputError, match="line 2: expected one speaker a line"):
        read_speakers(saved(tmp_path, "ann\nbob,cy\n"))


WORDS = ["path", "speaker", "enroll", "test", "label", "model", "utt", "start", "1", "0", "a.wav"]
MARKS = [" ", "\t", ",", ";", "\n", "\n", '"', "#", "sep=", "\xa0", "\x0c", "~", "\\"]


@settings(max_examples=150)
@given(st.lists(st.sampled_from(WORDS + MARKS), max_size=25).map("".join))
def test_any_text_gives_a_result_or_a_message_that_names_the_file(tmp_path_factory, text):
    path = saved(tmp_path_factory.getbasetemp(), text)
    messages = []
    for read in (read_trials, read_enrollments, read_speakers, list_dataset):
        try:
            read(path)
        except InputError as error:
            messages.append(str(error))
    assert all(message.startswith(str(path)) for message in messages)
