"""Enrolling, renaming and rebuilding, in Python and on the command line."""

import io
import json
import os
import shlex
import shutil

import numpy as np
import pytest
import soundfile
from gallery.conftest import DIM, add_xvectors, make_system, random_backend

from xvecflow import Enrolled, Gallery, InputError, System, Voice
from xvecflow.backend.backend import Backend
from xvecflow.backend.calibration import Calibration
from xvecflow.backend.cosine import Cosine
from xvecflow.backend.steps import Subtract
from xvecflow.recognition import enrolling
from xvecflow.recognition.enrollment_checks import find_doubts


def counts(gallery):
    return {person.name: person.recordings for person in gallery.people()}


def test_the_same_audio_counts_once_in_any_form(system, gallery, files, tmp_path):
    first, second = files["ann"][:2]
    samples, rate = soundfile.read(first, dtype="int16")
    soundfile.write(tmp_path / "copy.flac", samples, rate)
    results = gallery.enroll(system, "ann", [first.read_bytes(), second, (samples, rate)])
    assert [(each.id, each.is_new) for each in results] == [(1, True), (2, True), (1, False)]
    assert [each.path for each in gallery.recordings("ann")] == [None, str(second)]
    assert not gallery.enroll(system, "ann", tmp_path / "copy.flac")[0].is_new
    assert gallery.recordings("ann")[0].path == str(tmp_path / "copy.flac")
    assert counts(gallery) == {"ann": 2}
    (twin,) = gallery.enroll(system, "Ann", io.BytesIO(first.read_bytes()))
    assert "although 'ann' is enrolled" in twin.warnings[0]
    assert "same audio as a recording of 'ann'" in twin.warnings[1]


def test_unusable_audio_is_reported_and_makes_no_person(system, gallery, files, caplog):
    with pytest.raises(InputError, match=r"gone\.wav: unreadable"):
        gallery.enroll(system, "ann", "gone.wav")
    assert len(gallery) == 0
    results = gallery.enroll(system, "ann", [b"noise", files["ann"][0]])
    assert [each.id for each in results] == [None, 1]
    assert "(recording 1): unreadable" in results[0].error
    assert results[0].error in caplog.text


@pytest.mark.parametrize("name", ["", " ", "a\nb", "\udcff", "x" * 300, 7])
def test_a_name_that_cannot_be_shown_is_refused(system, gallery, files, name):
    with pytest.raises(InputError, match="name"):
        gallery.enroll(system, name, files["ann"][0])
    assert name not in gallery


def test_names_are_text_however_their_accents_are_stored(system, gallery):
    names = ["Zo\u00eb", "0120", "120", "a'; DROP TABLE people; --", "%"]
    add_xvectors(gallery, system, {name: [np.full(DIM, n)] for n, name in enumerate(names)})
    assert list(counts(gallery)) == sorted(names)
    gallery.remove(" Zoe\u0308", "%", "120")
    assert list(counts(gallery)) == ["0120", names[3]]
    with pytest.raises(InputError, match=r"'012' is not enrolled\. Did you mean '0120'"):
        gallery.remove(names[3], "012")
    assert len(gallery) == 2


def test_a_taken_name_is_merged_only_on_request(system, gallery):
    a, b, c = np.eye(DIM)[:3]
    add_xvectors(gallery, system, {"ann": [a, b], "anne": [b, c]})
    with pytest.raises(InputError, match="--merge"):
        gallery.rename("anne", "ann")
    gallery.rename("anne", "ann", merge=True)
    assert counts(gallery) == {"ann": 3}
    np.testing.assert_allclose(gallery.voice("ann").xvector, (a + b + c) / 3)


@pytest.mark.parametrize("how", ["calibration", "threshold", "estimate"])
def test_only_the_wrong_recordings_get_warnings(tmp_path, gallery, how):
    calibration = Calibration(fitted_on="dev", slopes=(20,), offset=-10)
    backend = Backend(DIM, (Subtract(np.zeros(DIM)),), Cosine())
    system = make_system(tmp_path / "s", backend, calibration if how == "calibration" else None)
    noise, axes = np.random.default_rng(0).normal(0, 0.05, (4, 5, DIM)), np.eye(DIM)
    people = {name: axes[n] + noise[n] for n, name in enumerate(["ann", "bo", "cy", "di"])}
    people["bo"][4] = -axes[1]
    people["cy"][4] = axes[0]
    add_xvectors(gallery, system, people)
    new = [Enrolled(each.speaker, "", each.id, True) for each in gallery.recordings()]
    doubts = find_doubts(system, gallery, new, 0.5 if how == "threshold" else None)
    assert {n: [each.split(" (")[0] for each in own] for n, own in doubts.items()} == {
        10: ["does not match the other recordings of 'bo'"],
        15: [
            "does not match the other recordings of 'cy'",
            "is enrolled as 'cy', but matches 'ann'",
        ],
    }


def test_an_interrupted_dataset_resumes_without_embedding_again(
    system, gallery, corpus, monkeypatch
):
    monkeypatch.setattr(enrolling, "_SECONDS_BETWEEN_SAVES", -1)

    def interrupt(done, total):
        if done == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        gallery.enroll_dataset(system, corpus, progress=interrupt)
    assert len(gallery.recordings()) == 5
    embedded, embed = [], system._embed_side
    monkeypatch.setattr(system, "_embed_side", lambda side: embedded.append(1) or embed(side))
    results = gallery.enroll_dataset(system, corpus)
    assert len(embedded) == len(results) - 5 == sum(each.is_new for each in results)


def test_only_the_model_decides_whether_a_gallery_fits(
    system, other_model, gallery, files, tmp_path
):
    test = files["ann"][0]
    gallery.enroll(system, "ann", test)
    same = make_system(tmp_path / "same", random_backend("cosine", False))
    settings = json.loads((same.folder / "features.json").read_text())
    (same.folder / "features.json").write_text(json.dumps(settings, indent=8, sort_keys=True))
    System(same.folder, vad="silero").identify(gallery, same.enroll(test))
    (same.folder / "features.json").write_text(json.dumps(settings | {"low_freq": 60}))
    for other in (other_model, System(same.folder)):
        for use in (
            lambda other=other: other.identify(gallery, test),
            lambda other=other: other.verify(gallery, test, name="ann"),
            lambda other=other: other.diarize(test, gallery=gallery, name_threshold=0),
            lambda other=other: gallery.enroll(other, "bo", test),
        ):
            with pytest.raises(InputError, match="another model"):
                use()
        with pytest.raises(InputError, match="did not enroll this voice"):
            other.score(gallery.voice("ann"), np.ones(DIM))
        with pytest.raises(InputError, match="did not enroll this voice"):
            other.verify(system.enroll(test), test)


def test_the_suggested_command_rebuilds_segments_channels_and_marks(
    system, other_model, files, tmp_path, xvecflow
):
    sides = [np.concatenate([soundfile.read(f)[0] for f in files[n][:2]])[:40000] for n in files]
    soundfile.write(tmp_path / "call.wav", np.stack(sides[:2], 1), 16000)
    soundfile.write(
        odd := os.fsdecode(b"caf\xe9.wav").encode("utf-8", "surrogateescape"), sides[2], 16000
    )
    (tmp_path / "list.csv").write_text(
        "path,speaker,start,end,channel\ncall.wav,ann,0.2,1.6,1\ncall.wav,bo,1,2.4,2\n"
    )
    (tmp_path / "marks.rttm").write_text("SPEAKER call 2 0.3 1.0 <NA> <NA> x <NA> <NA>\n")
    for folder, path in ((system.folder, "my people.db"), (other_model.folder, "fresh.db")):
        xvecflow("enroll", folder, path, "--from", "list.csv")
        xvecflow("enroll", folder, path, "bo", "call.wav", "--channel", 2, "--speech", "marks.rttm")
        xvecflow("enroll", folder, path, "cy", os.fsdecode(odd))
    refusal = xvecflow("identify", other_model.folder, "my people.db", "call.wav", status=1)
    said = xvecflow(*shlex.split(refusal.err.splitlines()[-1])[1:])
    assert said.out == "Rebuilt my people.db, with 4 recordings of 3 people.\n"
    rebuilt, fresh = (Gallery(path).recordings() for path in ("my people.db", "fresh.db"))
    assert rebuilt == fresh
    np.testing.assert_array_equal(*([each.xvector for each in own] for own in (rebuilt, fresh)))
    assert "call.wav, from 1 s to 2.4 s, channel 2" in xvecflow("gallery", "list", path, "bo").out


def test_a_rebuild_loses_nothing_unless_it_is_told_to(
    system, other_model, gallery, files, tmp_path
):
    replaced, gone = (shutil.copy(files["bo"][n], tmp_path / f"{n}.wav") for n in range(2))
    gallery.enroll(system, "ann", files["ann"][0])
    gallery.enroll(system, "bo", replaced)
    shutil.copy(files["cy"][0], replaced)
    with pytest.raises(InputError, match="now holds other audio"):
        gallery.rebuild(other_model)
    gallery.enroll(system, "bo", [gone, files["bo"][2].read_bytes()])
    gone.unlink()
    before = gallery.path.read_bytes()
    with pytest.raises(InputError, match=r"(?s)2 of its.*No such file.*no path.*--drop-missing"):
        gallery.rebuild(other_model)
    assert gallery.path.read_bytes() == before

    def enroll_meanwhile(done, total):
        gallery.enroll(system, "cy", files["cy"][1])

    dropped = gallery.rebuild(other_model, drop_missing=True, progress=enroll_meanwhile)
    assert [each.id for each in dropped] == [2, 3, 4]
    assert counts(gallery) == {"ann": 1, "cy": 1}
    np.testing.assert_array_equal(gallery.voice("cy").xvector, other_model.embed(files["cy"][1]))


def test_a_rebuild_runs_no_stored_command_without_consent(
    system, other_model, gallery, files, tmp_path
):
    (data := tmp_path / "data").mkdir()
    (data / "wav.scp").write_text(f"a touch {tmp_path}/ran; cat {files['ann'][0]} |\n")
    (data / "utt2spk").write_text("a ann\n")
    gallery.enroll_dataset(system, data, allow_commands=True)
    (tmp_path / "ran").unlink()
    with pytest.raises(InputError, match="--allow-commands"):
        gallery.rebuild(other_model, drop_missing=True)
    assert not (tmp_path / "ran").exists()
    assert gallery.rebuild(other_model, allow_commands=True) == []


def test_the_commands_take_a_gallery_where_they_take_a_folder(system, files, tmp_path, xvecflow):
    (tmp_path / "people/ann").mkdir(parents=True)
    for path in files["ann"][:2]:
        shutil.copy(path, tmp_path / "people/ann" / f"{path.parent.name}{path.name}")
    shutil.copy(files["bo"][0], tmp_path / "people/bo.wav")
    said = xvecflow("enroll", system.folder, "g.db", "--from", "people")
    assert said.out == "Enrolled 3 recordings of 2 people. g.db has 2 people.\n"
    test = files["ann"][2]
    ours, theirs = (xvecflow("identify", system.folder, e, test).out for e in ("g.db", "people"))
    assert ours.replace("g.db", "people") == theirs
    (ours,) = xvecflow("verify", system.folder, "g.db", test, "--name", "ann", "--json").json
    (theirs,) = xvecflow("verify", system.folder, "people/ann", test, "--json").json
    assert ours == theirs | {"enrolled": "g.db", "name": "ann"}

    said = xvecflow("enroll", system.folder, "g.db", "bo", test, "gone.wav", "--json", status=1)
    assert [each["id"] for each in said.json] == [4, None]
    xvecflow("gallery", "remove", "g.db", "bo", "--recording", 4)
    xvecflow("gallery", "rename", "g.db", "bo", "Bo B")
    xvecflow("gallery", "remove", "g.db", "ann")
    listed = xvecflow("gallery", "list", "g.db", "--json").json
    assert [(each["name"], each["recordings"]) for each in listed] == [("Bo B", 1)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("verify s people.db a.wav", "--name NAME"),
        ("verify s people.db a.wav --name an", "Did you mean 'ann'"),
        ("verify s a.wav a.wav --name ann", "is named like audio"),
        ("identify s notes.txt a.wav", "is not a gallery"),
        ("identify s people.db a.wav --enroll-channel 1", "Leave out --enroll-channel"),
        ("enroll s people.db a.wav b.wav", "Give the person's name"),
        ("enroll s people.db ./notes.txt a.wav", "is a path, where the person's name"),
        ("verify s cut.db a.wav", "cut.db: is truncated or damaged"),
        ("identify s gone.db a.wav", "no such gallery or folder"),
        ("enroll s notes.txt ann a.wav", "is not a gallery"),
        ("enroll s people.db ann a.wav --from .", "not both"),
        ("diarize s a.wav --gallery people.db --rttm people.db", "would be overwritten"),
        ("gallery list gone.db", "no such gallery"),
        ("gallery remove people.db ann --recording 9", "has no recording 9"),
    ],
)
def test_a_mistake_is_named_before_the_system_loads(
    system, gallery, tmp_path, xvecflow, arguments, message
):
    add_xvectors(gallery, system, {"ann": [np.ones(DIM)]})
    (tmp_path / "notes.txt").write_text("Ann, Bo and Cy\n" * 20)
    (tmp_path / "cut.db").write_bytes(gallery.path.read_bytes()[:20_000])
    assert message in xvecflow(*arguments.split(), status=1).err
    assert (tmp_path / "notes.txt").stat().st_size == 300
    assert not (tmp_path / "gone.db").exists()


def test_verify_names_a_gallery_without_a_name_and_an_impossible_voice(system, gallery, files):
    test = files["ann"][0]
    with pytest.raises(InputError, match="Say whom to verify"):
        system.verify(gallery.path, test)
    with pytest.raises(InputError, match="1 or more recordings"):
        system.verify(Voice(np.ones(DIM), 0, 1.0), test)
    with pytest.raises(InputError, match="Embed its audio again"):
        system.verify(Voice(np.full(DIM, np.nan), 1, 1.0), test)
