"""Datasets with `channel: each`, and lists that name sides."""

from pathlib import Path

import numpy as np
import pytest
import soundfile

from xvecflow.config.datasets import RttmSettings
from xvecflow.corpus.datasets.listing import SourceSettings, list_source
from xvecflow.corpus.datasets.stage import list_audio
from xvecflow.corpus.trials.lists import read_lists, read_trials
from xvecflow.corpus.trials.resolved import ResolvedTrials
from xvecflow.corpus.trials.stage import resolve_trials
from xvecflow.diarization.annotations import Annotations, annotate
from xvecflow.errors import InputError
from xvecflow.features.stage import detect_speech
from xvecflow.formats.scores import read_scores, write_scores
from xvecflow.speech.regions import read_regions

KEY = "modelid segmentid side targettype\n"


@pytest.fixture(autouse=True)
def calls(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("calls/ann").mkdir(parents=True)
    Path("calls/ann/broken.wav").write_text("no audio")
    for name, channels in (("c1", 2), ("c2", 2), ("mono", 1)):
        soundfile.write(f"calls/ann/{name}.wav", np.zeros((800, channels)), 8000)


def written(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    return Path(name)


def each(path, **settings):
    listing = list_source(SourceSettings(path=str(path), channel="each", **settings))
    return [(one.id, one.speaker, one.audio.channel) for one in listing.utterances]


def resolved(trials, models=None, assisted=False, **source):
    tables = [Path("table.tsv"), Path("left-out.tsv")]
    list_audio(SourceSettings(**{"path": "calls", "channel": "each"} | source), *tables)
    files = written("key", trials), tables, tables, Path("out")
    resolve_trials(*files, "calls", "calls", models and written("models", models), None, assisted)
    return ResolvedTrials.load(Path("out"))


def score_lines(trials):
    scores = np.arange(len(trials.test.of_trial)) + 0.5
    write_scores(Path("s"), trials.enroll.name_per_trial(), trials.test.name_per_trial(), scores)
    np.testing.assert_array_equal(read_scores(Path("s")), scores)
    return Path("s").read_text().splitlines()


def test_a_folder_is_split_and_its_label_is_given_to_neither_side(caplog):
    assert each("calls") == [
        ("ann/broken.wav", "ann", None),
        *((f"ann/c{n}.wav@ch{side + 1}", "", side) for n in (1, 2) for side in (0, 1)),
        ("ann/mono.wav", "ann", None),
    ]
    assert "2 recordings, such as 'ann/c1.wav', have one speaker label" in caplog.text


def test_a_table_keeps_the_rows_that_name_a_channel():
    text = "id,path,speaker,channel\nu,calls/ann/c1.wav,bo,B\nv,calls/ann/c2.wav,,\n"
    assert each(written("t.csv", text)) == [("u", "bo", 1), ("v@ch1", "", 0), ("v@ch2", "", 1)]
    with pytest.raises(InputError, match="'v@ch2' is both an id of its own"):
        each(written("t.csv", text.replace("u,", "v@ch2,")))


def test_kaldi_recordings_take_their_listed_channel():
    written("k/wav.scp", "r-B calls/ann/c1.wav\nm-B calls/ann/mono.wav\nx calls/ann/c2.wav\n")
    written("k/reco2file_and_channel", "r-B c1 B\nm-B mono B\n")
    written("k/segments", "u r-B 0 1\nv m-B 0 1\nw x 0 1\n")
    written("k/utt2spk", "u ann\nv bo\nw cy\n")
    assert each("k") == [("u", "ann", 1), ("v", "bo", None), ("w@ch1", "", 0), ("w@ch2", "", 1)]


def test_a_command_is_run_again_only_when_its_file_changes():
    written("k/wav.scp", "r echo >> runs; cat calls/ann/c1.wav |\n")
    settings = {"allow_commands": True, "channel_memory": "counts.json"}
    assert each("k", **settings) == each("k", **settings) == [("r@ch1", "", 0), ("r@ch2", "", 1)]
    assert Path("runs").read_text() == "\n"
    Path("calls/ann/mono.wav").replace("calls/ann/c1.wav")
    assert each("k", **settings) == [("r", "", None)]


@pytest.mark.parametrize("repeats", [1, 100], ids=["short", "long and plain"])
@pytest.mark.parametrize(("a", "b"), ["ab", "AB", "12", ("1.0", "2E+00")])
def test_a_side_selects_the_channel_and_stays_in_the_score_file(a, b, repeats):
    rows = f"mono c1 {b} target\nmono c1 {a} nontarget\nmono mono {a} target\n"
    trials = resolved(KEY + repeats * rows)
    tested = [trials.test.utterances[n] for n in trials.test.of_trial]
    assert tested == repeats * [["ann/c1.wav@ch2"], ["ann/c1.wav@ch1"], ["ann/mono.wav"]]
    lines = [f"mono c1 {b} 0.5", f"mono c1 {a} 1.5", f"mono mono {a} 2.5"]
    assert score_lines(trials)[:3] == lines


def test_a_list_of_first_sides_keeps_its_three_columns():
    assert score_lines(resolved(KEY + "mono mono a target\n", channel=None)) == ["mono mono 0.5"]


def test_both_ids_may_have_a_side():
    trials = resolved("enroll,enroll_side,test,test_side\nc1,b,c2,b\nmono,,c2@ch1,\n")
    assert trials.enroll.utterances == [["ann/c1.wav@ch2"], ["ann/mono.wav"]]
    assert trials.test.utterances == [["ann/c2.wav@ch2"], ["ann/c2.wav@ch1"]]
    assert score_lines(trials) == ["c1 c2 b b 0.5", "mono c2@ch1 - - 1.5"]


def test_enrollments_and_marks_name_sides():
    models = "modelid segment side\nm c1 b\nm c1 a\nm mono a\n"
    enrolled = ["ann/c1.wav@ch2", "ann/c1.wav@ch1", "ann/mono.wav"]
    assert resolved("m mono\n", models).enroll.utterances == [enrolled]
    marked = resolved("m mono\n", "model recording channel start end\nm c2 2 1 3\n", assisted=True)
    assert marked.enroll.utterances == [["ann/c2.wav@ch2"]]
    assert marked.enroll.marks.tolist() == [[1, 3]]


def test_a_kept_mix_serves_ids_with_no_side():
    trials = resolved(KEY + "c1 c1 b target\n", keep_mix=True)
    assert trials.enroll.utterances + trials.test.utterances == [["ann/c1.wav"], ["ann/c1.wav@ch2"]]


def test_a_file_that_is_called_like_a_side_is_found_without_its_extension():
    Path("calls/ann/mono.wav").rename("calls/ann/x@ch2.wav")
    assert resolved("x@ch2 x@ch2\n").test.utterances == [["ann/x@ch2.wav"]]


def test_sides_of_kaldi_recipes_and_of_unreadable_files_are_found():
    written("k/wav.scp", "r-A calls/ann/mono.wav\nr-B calls/ann/mono.wav\nx calls/ann/broken.wav\n")
    trials = resolved(KEY + "r-A r b 1\nr-A r-B b 1\nr-A r a 0\nr-A x b 0\n", path="k")
    assert trials.test.utterances == [["r-B"], ["r-B"], ["r-A"], ["x"]]


@pytest.mark.parametrize(
    ("rows", "channel", "message"),
    [
        ("mono mono b 1\nmono mono a 0", "each", "line 3: .* 1 channel, though another line"),
        ("mono mono a 1\nmono mono b 0", "each", "line 3: .* 1 channel, though another line"),
        ("mono c1 3 1", "each", "line 2: names channel 3 of 'c1', .* only channel 1 and 2"),
        ("mono c1 a 1\nmono c1 b 0", 1, "line 3: names channel 2 of 'c1', but .* its channel 1"),
        ("c1 c2 a 1", "each", "line 2: 'c1' has several channels .* or write 'c1@ch1'"),
        ("mono c1@ch2 a 1", "each", "line 2: the side contradicts 'c1@ch2'"),
        ("mono c3 a 1", "each", "line 2: 'c3' is not in the dataset 'calls'"),
        ("mono c1 2 1\nmono c2 0 1", "each", "line 3: side is '0'. In a list, channels count from"),
        ("mono c1 b 1\nmono c1 2 0", "each", "line 3: .* has the opposite label on line 2"),
    ],
)
def test_impossible_sides_are_refused(rows, channel, message):
    with pytest.raises(InputError, match=message):
        resolved(KEY + rows, channel=channel)


def test_a_mono_file_may_hold_the_one_side_that_a_list_names(caplog):
    assert resolved(KEY + "c1@ch1 mono b 1").test.utterances == [["ann/mono.wav"]]
    assert "taken to hold the side named" in caplog.text


@pytest.mark.parametrize(("cells", "sides"), [("01", "12"), ("00", "11")])
def test_a_column_with_a_0_counts_from_0(cells, sides, caplog):
    rows = [f"mono c{n} {cell} 1\n" for n, cell in enumerate(cells, 1)]
    expected = [[f"ann/c{n}.wav@ch{side}"] for n, side in enumerate(sides, 1)]
    assert resolved(KEY + "".join(rows)).test.utterances == expected
    assert "0 is side a" in caplog.text


def test_a_column_of_kinds_of_channel_is_reported_as_unused(caplog):
    assert read_trials(written("key", "enroll test channel\nx y phone\n")).test_sides is None
    assert "the column 'channel' is not used" in caplog.text


def test_an_edited_side_changes_what_the_lists_say():
    contents = {
        read_lists(
            written("key", f"{KEY}m c1 {tested} target\n"),
            written("models", f"model segment side\nm c2 {enrolled}\n"),
        )[2]
        for tested in "ab"
        for enrolled in "ab"
    }
    assert len(contents) == 4


def rttm(*turns):
    lines = (f"SPEAKER {at} {n} 1 <NA> <NA> s{n} <NA> <NA>\n" for n, at in enumerate(turns))
    return written("turns.rttm", "".join(lines))


def annotated(path, *turns):
    settings = RttmSettings(reference=str(rttm(*turns)))
    utterances = list_source(SourceSettings(path=path, channel="each")).utterances
    return [
        (one.name, one.file_id, one.channel, [turn.speaker for turn in one.reference or ()])
        for one in annotate(utterances, Annotations.read(settings, True), settings, True)
    ]


def test_a_references_channel_column_tells_sides_apart():
    assert annotated("calls", "c1 2", "c1 A", "c1 B", "mono 0", "mono 1")[1:] == [
        ("c1@ch1", "c1", 1, ["s1"]),
        ("c1@ch2", "c1", 2, ["s0", "s2"]),
        ("ann/c2@ch1", "ann/c2", 1, []),
        ("ann/c2@ch2", "ann/c2", 2, []),
        ("mono", None, 1, ["s3", "s4"]),
    ]
    written("k/wav.scp", "r calls/ann/c1.wav\n")
    written("k/segments", "u r 0 1\nv r 1 2\n")
    assert annotated("k", "r 2", "r-1 1") == [("r-1", None, 1, ["s1"]), ("r@ch2", "r", 2, ["s0"])]
    with pytest.raises(InputError, match="has turns on channel 1 only"):
        annotated("calls", "c1 1", "c1 1")
    with pytest.raises(InputError, match="'c1' has the channel '0'"):
        annotated("calls", "c1 0", "c1 1")


def test_speech_marks_tell_sides_apart():
    list_audio(SourceSettings(path="calls", channel="each"), Path("table"), Path("left-out"))
    detect_speech(Path("table"), Path("speech"), 1, 1, marks=rttm("c1 2", "c1 1"))
    regions = read_regions(Path("speech"))
    assert [regions[f"ann/c1.wav@ch{n}"].tolist() for n in (1, 2)] == [[[1, 2]], [[0, 1]]]


@pytest.mark.parametrize(("second", "speakers"), [("2", ["s1"]), ("1", ["s0", "s1"])])
def test_a_dataset_of_one_channel_takes_that_sides_reference(second, speakers):
    settings = RttmSettings(reference=str(rttm("c1 1", f"c1 {second}")))
    utterances = list_source(SourceSettings(path="calls", channel=2)).utterances
    found = annotate(utterances, Annotations.read(settings), settings)
    (call,) = (each for each in found if each.name == "c1")
    assert [turn.speaker for turn in call.reference] == speakers


@pytest.mark.parametrize(
    ("channel", "lines", "expected"),
    [
        (2, "a c1 0 1 0\nb c1 2 3 1\n", {"ann/c1.wav": [[2, 3]]}),
        (2, "a c1 0 1\n", {"ann/c1.wav": [[0, 1]]}),
        (2, "SPEAKER c1 1 0 1 <NA> <NA> x <NA> <NA>\n", {"ann/c1.wav": [[0, 1]]}),
        (
            "each",
            "a c1 0 1 0\nb c1 2 3 1\n",
            {"ann/c1.wav@ch1": [[0, 1]], "ann/c1.wav@ch2": [[2, 3]]},
        ),
        ("each", "a c1 0 1\n", {"ann/c1.wav@ch1": [[0, 1]], "ann/c1.wav@ch2": [[0, 1]]}),
    ],
)
def test_each_side_of_a_dataset_takes_its_own_marks(channel, lines, expected):
    list_audio(SourceSettings(path="calls", channel=channel), Path("table"), Path("left"))
    detect_speech(Path("table"), Path("speech"), 1, 1, marks=written("marks", lines))
    found = read_regions(Path("speech"))
    assert {name: each.tolist() for name, each in found.items() if len(each)} == expected
