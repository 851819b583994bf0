"""Assist tables, and references matched to a dataset's recordings."""

import math

import pytest

from xvecflow.audio.source import AudioSource
from xvecflow.config.datasets import RttmSettings
from xvecflow.corpus.recordings import group_recordings, read_recordings, write_recordings
from xvecflow.corpus.selection import Selection
from xvecflow.corpus.trials.enrollments import read_assisted_enrollments
from xvecflow.corpus.trials.maker import make_conversation_trials
from xvecflow.corpus.utterances import Utterance, write_utterances
from xvecflow.diarization.annotations import Annotations, annotate, list_recordings
from xvecflow.errors import InputError
from xvecflow.features import data_stage
from xvecflow.features.data_stage import Usable
from xvecflow.formats.rttm import Turn, format_rttm


def utterance(name, path=None, session="", speaker="", **audio):
    return Utterance(name, speaker, session, AudioSource(f"/data/{path or name}", **audio))


@pytest.mark.parametrize(
    "text",
    [
        "007 audio/a.flac 88.000 97.990\n007 b.flac 3 -1\n",
        "model\trecording\tstart\tend\n007\taudio/a.flac\t88\t97.99\n007\tb.flac\t3\t-1\n",
        "Start;End;File;Speaker\n88;97,99;audio/a.flac;007\n3;-1;b.flac;007\n",
    ],
)
def test_marks_are_read_in_any_layout(tmp_path, text):
    (tmp_path / "marks").write_text(text)
    _, models, _, marks = read_assisted_enrollments(tmp_path / "marks")
    found = [(name, *marks[line]) for name, line in models["007"]]
    assert found == [("audio/a.flac", 88, 97.99), ("b.flac", 3, math.inf)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "marks nothing"),
        ("m a.wav 1 2\nm a.wav\n", "line 2: expected 'model recording start end'"),
        ("m a.wav 5 2\n", "is not after the start"),
        ("model,recording,start\nm,a.wav,1\n", "no column 'end'"),
    ],
)
def test_bad_marks_are_refused(tmp_path, text, message):
    (tmp_path / "marks").write_text(text)
    with pytest.raises(InputError, match=message):
        read_assisted_enrollments(tmp_path / "marks")


def test_segments_are_gathered_by_file_and_channel_under_distinct_names():
    utterances = [
        *map(utterance, ("x/a.wav", "y/a.wav", "b.wav", "b.flac")),
        *(utterance(f"k{n}", "long.sph", "reco1", start=n, end=n + 1) for n in range(2)),
        *(utterance(f"t{n}", "call.wav", "call.wav", end=5, channel=n) for n in range(2)),
    ]
    found = {each.name: each.utterances for each, _ in group_recordings(utterances)}
    assert list(found) == ["x/a", "y/a", "b.wav", "b.flac", "reco1", "call-1", "call-2"]
    assert found["reco1"] == ["k0", "k1"]


def test_a_recording_keeps_its_name_when_another_folder_has_such_a_file():
    grouped = group_recordings(map(utterance, ("a.wav", "old/a.wav")))
    assert [names for _, names in grouped] == [["a"], ["old/a", "old/a.wav"]]


def test_a_model_keeps_its_marks_however_its_accents_are_encoded(tmp_path):
    (tmp_path / "marks").write_text("Zo\u00eb a.wav 1 2\nZoe\u0308 b.wav 1 2\n", "utf-8")
    assert read_assisted_enrollments(tmp_path / "marks").models == {
        "Zo\u00eb": [("a.wav", 1), ("b.wav", 2)]
    }


def test_what_is_scored_and_what_is_said_to_be_missing(caplog):
    utterances, turns = [utterance(f"day/{name}.wav") for name in "abc"], [Turn(0, 1, "ann")]
    settings = RttmSettings(reference="ref", speakers="reference")
    found = annotate(utterances, Annotations({"a": turns, "z": turns}, {}, {}), settings)
    assert [(x.name, x.reference, x.speakers) for x in found[:2]] == [
        ("a", turns, 1),
        ("day/b", None, None),
    ]
    assert "ref: 1 recordings, such as z, are not in its dataset" in caplog.text
    assert "ref: lacks 2 recordings, such as day/b: not scored" in caplog.text
    found = annotate(utterances, Annotations({"a": turns}, {"b": [(0, 9)]}, {}), settings)
    assert [each.reference for each in found] == [None, [], None]
    with pytest.raises(InputError, match="names like 'z', and the dataset like 'day/a'"):
        annotate(utterances, Annotations({"z": turns}, {}, {}), settings)


def test_an_empty_file_in_a_reference_folder_is_scored_as_silence_with_a_warning(tmp_path, caplog):
    (tmp_path / "a.rttm").touch()
    settings = RttmSettings(reference=str(tmp_path))
    found = annotate([utterance("a.wav"), utterance("b.wav")], Annotations.read(settings), settings)
    assert [each.reference for each in found] == [[], None]
    assert "such as a, are empty" in caplog.text


def test_a_list_made_from_a_reference_is_balanced_and_labelled_by_it():
    enroll = [utterance(f"{speaker}{n}", speaker=speaker) for speaker in "abcde" for n in range(3)]
    talks = {"t1": {"a", "b"}, "t2": {"b", "stranger"}, "t3": {"c"}}
    made = make_conversation_trials(enroll, talks, "talks")
    assert len(set(zip(made.enroll, made.test, strict=True))) == 2 * sum(made.labels) == 24
    assert made.labels == [a[0] in talks[b] for a, b in zip(made.enroll, made.test, strict=True)]
    with pytest.raises(InputError, match="none of the enrolled speakers"):
        make_conversation_trials(enroll, {"t": {"stranger"}}, "talks")


@pytest.mark.parametrize(
    ("segment", "heard"), [({}, "abc"), ({"start": 5, "end": 9}, "b"), ({"start": 6}, "bc")]
)
def test_only_those_who_speak_in_a_segment_are_its_targets(tmp_path, monkeypatch, segment, heard):
    turns = {"long": [Turn(0, 5, "a"), Turn(5, 9, "b"), Turn(9, 12, "c")]}
    talk, settings = utterance("long.wav", **segment), RttmSettings(reference="ref")
    write_recordings(tmp_path / "r", annotate([talk], Annotations(turns, {}, {}), settings))
    enroll = [utterance(name, speaker=name) for name in "abcdef"]
    monkeypatch.setattr(data_stage, "find_usable", lambda *_: Usable(enroll, {}, [], {}))
    data_stage.make_conversation_list([], [], *(tmp_path / n for n in "rot"), "talks", Selection())
    rows = map(str.split, (tmp_path / "t").read_text().splitlines())
    assert [name for label, name, _ in rows if label == "1"] == list(heard)


def test_skipped_audio_stays_listed_and_a_segment_counts_only_its_own_speakers(tmp_path):
    cut = utterance("a", "a.wav", start=0, end=5)
    write_utterances(tmp_path / "all.tsv", [cut, utterance("b.wav"), utterance("c.wav")])
    (tmp_path / "utterances.tsv").write_text("utterance\na\n")
    (tmp_path / "skipped.tsv").write_text("utterance\nb.wav\n")
    turns = [Turn(0, 2, "ann"), Turn(2, 4, "bo"), Turn(8, 9, "cy")]
    (tmp_path / "rttm").write_text(format_rttm("a", turns) + format_rttm("b", turns))
    settings = RttmSettings(reference=str(tmp_path / "rttm"), speakers="reference")
    output, kept = tmp_path / "out.json", tmp_path / "utterances.tsv"
    list_recordings([tmp_path / "all.tsv"], output, "talks", settings, kept=kept)
    assert {each.name: each.speakers for each in read_recordings(output)} == {"a": 2, "b": 3}
