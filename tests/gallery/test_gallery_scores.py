"""A gallery's answers against those of the same people enrolled afresh."""

import io
import shutil
from dataclasses import astuple

import numpy as np
import pytest
import soundfile
from gallery.conftest import CALIBRATION, DIM, add_xvectors, make_system, random_backend
from projects import ROOT

from xvecflow import Gallery, InputError, System, Turn, Voice
from xvecflow.backend.calibration import Calibration
from xvecflow.config.datasets import SynthesisSettings
from xvecflow.recognition import inputs
from xvecflow.recognition.answers import DecisionRule
from xvecflow.recognition.false_accepts import Thresholds
from xvecflow.recognition.naming import _longest_spans, with_names
from xvecflow.synthesis.corpus import synthesise_corpus
from xvecflow.system import gallery_index
from xvecflow.system.stage import read_calibration


def assert_same(found, expected, tolerance=1e-9):
    assert found.speaker == expected.speaker
    assert found.probability_of_none == pytest.approx(expected.probability_of_none, abs=tolerance)
    for ours, theirs in zip(found.candidates, expected.candidates, strict=True):
        assert ours.speaker == theirs.speaker
        assert astuple(ours)[1:] == pytest.approx(astuple(theirs)[1:], abs=tolerance)


def crowd(count, seed=0):
    random = np.random.default_rng(seed)
    return {f"p{n}": random.normal(size=(1 + n % 4, DIM)).astype(np.float32) for n in range(count)}


def as_voices(people):
    return {
        name: Voice(own.mean(axis=0), len(own), sum(2.0 + n for n in range(len(own))))
        for name, own in people.items()
    }


TEST = Voice(np.array([0.3, -1, 0.5, 2], np.float32), 1, 3.5)


def test_a_gallery_answers_as_its_folder_does(system, gallery, corpus, files):
    gallery.enroll_dataset(system, corpus)
    test = files["bo"][0]
    assert_same(system.identify(gallery, test), system.identify(corpus, test))
    assert_same(system.identify(gallery.path, test), system.identify(corpus, test))
    name = test.relative_to(corpus).parts[0]
    assert system.verify(gallery, test, name=name) == system.verify(corpus / name, test)


@pytest.mark.parametrize("kind", ["plda", "cosine"])
@pytest.mark.parametrize("cohort", [False, True])
def test_a_short_list_changes_no_number(tmp_path, gallery, kind, cohort):
    system = make_system(tmp_path / "system", random_backend(kind, cohort), CALIBRATION)
    people = crowd(40) | {"silent": np.zeros((1, DIM), np.float32)}
    add_xvectors(gallery, system, people)
    for options in ({"top": 3}, {"top": 3, "threshold": 0.1}, {"prior": 0.9}):
        expected = system.identify(as_voices(people), TEST, **options)
        assert_same(system.identify(gallery, TEST, **options), expected)


def test_the_best_are_listed_when_every_ratio_is_at_the_floor(tmp_path, gallery):
    low = Calibration(fitted_on="dev", slopes=(1,), offset=-100, floor=-4)
    system, people = (
        make_system(tmp_path / "system", random_backend("cosine", False), low),
        crowd(40),
    )
    add_xvectors(gallery, system, people)
    expected = system.identify(as_voices(people), TEST, top=3)
    assert_same(system.identify(gallery, TEST, top=3), expected)


def test_a_warning_about_a_diarized_speaker_names_the_file(tmp_path, gallery, files, caplog):
    measured = read_calibration(ROOT / "tests/releases/calibration-2")
    system = make_system(tmp_path / "system", random_backend("cosine", False), measured)
    add_xvectors(gallery, system, crowd(2))
    system.diarize(files["ann"][0], speakers=1, gallery=gallery)
    assert f"{files['ann'][0]}, speaker1: its bandwidth lies outside the range" in caplog.text


def test_a_large_gallery_follows_every_change_and_each_back_end(
    system, gallery, tmp_path, monkeypatch
):
    monkeypatch.setattr(gallery_index, "LARGE", 20)
    monkeypatch.setattr(gallery_index, "_BLOCK_ROWS", 7)
    people, writer = crowd(60), Gallery(gallery.path)
    add_xvectors(writer, system, people)
    cosine = make_system(tmp_path / "cosine", random_backend("cosine", False))

    def check(user=system):
        expected = user.identify(as_voices(people), TEST)
        for opened in (gallery, Gallery(gallery.path)):
            assert_same(user.identify(opened, TEST), expected, 1e-4)

    check()
    with monkeypatch.context() as patch:
        patch.setattr(gallery_index.Search, "prepare", None)  # all are read from the file
        check()
    for name in ("p4", "new"):
        known = people.get(name, np.zeros((0, DIM), np.float32))
        add_xvectors(writer, system, {name: [TEST.xvector + 1]}, seconds=2.0 + len(known))
        people[name] = np.vstack([known, TEST.xvector + 1])
        check()
    writer.rename("p7", "seven")
    people["seven"] = people.pop("p7")
    check()
    writer.remove_recordings("p3", writer.recordings("p3")[-1].id)
    writer.remove("p9")
    people["p3"] = people["p3"][:-1]
    del people["p9"]
    for user in (system, cosine, system):
        check(user)


def test_a_false_accept_rate_is_shared_among_everybody_in_a_gallery(
    system, gallery, files, monkeypatch, xvecflow
):
    def find(_, rate, speakers, recordings):
        return rate * speakers + sum(recordings)

    monkeypatch.setattr(Thresholds, "_require_dev_scores", lambda _: None)
    monkeypatch.setattr(Thresholds, "find", find)
    add_xvectors(gallery, system, crowd(8))
    assert system.identify(gallery, TEST, top=1, false_accept=0.01).threshold == 10.08
    command = "identify", system.folder, gallery.path, files["bo"][0], "--false-accept", "1%"
    assert xvecflow(*command, "--json").json[0]["threshold"] == 10.08


def test_stored_xvectors_score_as_their_audio_does(system, gallery, files):
    gallery.enroll(system, "ann", files["ann"][:2])
    tests = [files["ann"][2], files["bo"][0]]
    voice, xvectors = gallery.voice("ann"), np.array([system.embed(each) for each in tests])
    expected = [[system.verify(a, b) for b in tests] for a in (voice, tests[1])]
    scores = system.score_matrix([voice, xvectors[1].tolist()], xvectors)
    np.testing.assert_allclose(scores, [[each.score for each in row] for row in expected])
    assert system.score(voice, xvectors[0]) == pytest.approx(expected[0][0].score)
    voices = list(map(system.enroll, tests))
    llrs = system.score_matrix([voice, voices[1]], voices, llr=True)
    np.testing.assert_allclose(llrs, [[each.llr for each in row] for row in expected])
    assert system.verify(voice, voices[0]) == expected[0][0]
    assert system.score_matrix([], xvectors).shape == (0, 2)


@pytest.mark.parametrize(
    ("given", "llr", "message"),
    [
        (np.ones(DIM + 1), False, "have 4 values"),
        (np.full(DIM, np.nan), False, "NaN"),
        ("a.wav", False, "call embed or enroll first"),
        (np.ones(DIM), True, "needs the audio's length"),
    ],
)
def test_what_is_no_xvector_is_not_scored(system, given, llr, message):
    with pytest.raises(InputError, match=message):
        system.score(TEST, given, llr=llr)


class Stream:
    """Cannot seek, and gives little at a time."""

    def __init__(self, content):
        self.file = io.BytesIO(content)

    def read(self, size):
        return self.file.read(min(size, 1000))


@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3"])
def test_bytes_and_file_objects_give_what_the_file_gives(system, files, tmp_path, suffix):
    samples, rate = soundfile.read(files["ann"][0])
    soundfile.write(path := tmp_path / f"a.{suffix}", np.c_[samples[::-1], samples], rate)
    expected, content = system.embed(path, channel=2), path.read_bytes()
    (written := io.BytesIO()).write(content)
    with path.open("rb") as file:
        for given in (content, bytearray(content), written, file, file, Stream(content)):
            np.testing.assert_array_equal(system.embed(given, channel=2), expected)


def test_faulty_bytes_are_refused_by_name(system, files, monkeypatch):
    content = files["ann"][0].read_bytes()
    with files["ann"][0].open() as text:
        for given, message in (
            (b"", "the audio bytes: empty"),
            (b"a.wav", "the audio bytes: unreadable"),
            (content[:9000], "truncated"),
            (text, r"\.wav: is open as text"),
        ):
            with pytest.raises(InputError, match=message):
                system.embed(given)
    monkeypatch.setattr(inputs, "MAX_BYTES", 5000)
    with pytest.raises(InputError, match="too long"):
        system.embed(Stream(content))


def test_speakers_are_identified_by_their_speech_without_overlap():
    turns = [Turn(0, 5, "a"), Turn(4, 9, "b"), Turn(6, 7, "c"), Turn(9, 200, "a")]
    assert _longest_spans(turns) == {"a": [(9, 129)], "b": [(5, 6), (7, 9)]}


def test_a_name_goes_only_to_the_speaker_who_fits_it_best():
    turns = [Turn(n, n + 1, f"speaker{n + 1}") for n in range(4)]
    rule = DecisionRule(threshold=0.5)
    scores = {"speaker1": [0.6, 0], "speaker2": [0.9, 0], "speaker3": [0.1, 0.4]}
    answers = {key: rule.identify(["ann", "bo"], each, None) for key, each in scores.items()}
    named = with_names(turns, answers, {"ann", "bo"})
    assert [each.speaker for each in named] == ["speaker1", "ann", "speaker3", "speaker4"]


def test_a_published_model_warns_names_turns_and_survives_its_import(
    campplus_checkpoint, gallery, tmp_path, xvecflow
):
    synthesise_corpus(SynthesisSettings(speakers=4, sessions=1, seconds=3), tmp_path / "voices")
    ann, bo, _, cy = (sorted(each.rglob("*.wav")) for each in sorted(tmp_path.glob("voices/*/")))
    system = System(campplus_checkpoint, device="cpu")
    assert system._model.key == "7d94d11846bf9bea"  # as users' galleries have stored it
    assert not gallery.enroll(system, "ann", ann[1])[0].warnings
    assert not gallery.enroll(system, "speaker2", bo[0])[0].warnings
    (wrong,) = gallery.enroll(system, "speaker2", ann[0])
    assert "does not match the other recordings" in wrong.warnings[0]
    assert "matches 'ann'" in wrong.warnings[1]
    gallery.remove_recordings("speaker2", wrong.id)

    talk = np.concatenate([soundfile.read(each[0])[0] for each in (ann, cy)])
    soundfile.write(tmp_path / "talk.wav", talk, 16000)
    xvecflow("import", campplus_checkpoint, "imported")
    shutil.move(tmp_path / "imported", tmp_path / "moved")
    said = xvecflow(
        "diarize", "moved", "talk.wav", "--speakers", 2, "--gallery", gallery.path, "--json"
    )
    turns = said.json[0]["turns"]
    assert (turns[0]["speaker"], turns[-1]["speaker"]) == ("ann", "speaker2?")
    assert "only an estimate" in said.err
