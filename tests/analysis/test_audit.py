from dataclasses import replace

import numpy as np
import pytest
import soundfile
import soxr
from projects import voices
from voice_worlds import world

from xvecflow.analysis.voices.audit import audit
from xvecflow.analysis.voices.duplicates import peak_correlation
from xvecflow.audio.source import AudioSource
from xvecflow.corpus.utterances import Utterance

SYSTEMS = pytest.mark.parametrize(("same", "strangers"), [(0.5, 0), (0.75, 0.15), (0.95, 0.8)])


def listed(speakers, sessions=None):
    return [
        Utterance(f"u{n}", str(name), sessions[n] if sessions else "", AudioSource(f"/no/u{n}.wav"))
        for n, name in enumerate(speakers)
    ]


def brief(findings):
    return [
        (each.kind, *(item.utterance or item.speaker for item in (each.item, each.other)))
        for each in findings
    ]


@SYSTEMS
@pytest.mark.parametrize("sizes", [[10], [6] * 4, [1, 1, 2, 3, 40, *[8] * 30]])
def test_clean_data_has_no_findings(same, strangers, sizes):
    units, speakers = world(sizes, same, strangers)
    assert audit({"a": listed(speakers)}, units) == []


@SYSTEMS
def test_wrong_labels_are_listed_with_their_speakers(same, strangers):
    units, speakers = world([*[10] * 12, 3, 1], same, strangers)
    # 0 and 1 swap a recording, 2 gives one to a small speaker, and 13 is a stranger.
    speakers[[0, 10, 20, -1]] = 1, 0, 12, 5
    found = audit({"a": listed(speakers)}, units)
    assert sorted(brief(found)) == [
        ("mislabelled", *each) for each in [("u0", "0"), ("u10", "1"), ("u123", ""), ("u20", "2")]
    ]
    assert [each.score for each in found] == sorted((each.score for each in found), reverse=True)
    (swapped,) = (each for each in found if each.item.utterance == "u0")
    assert swapped.own_similarity == pytest.approx((units[11:20] @ units[0]).mean(), abs=1e-5)
    assert swapped.other_similarity == pytest.approx((units[1:10] @ units[0]).mean(), abs=1e-5)


def test_a_mislabelled_session_does_not_vouch_for_itself():
    units, speakers = world([*[10] * 8, 8])
    sessions = [f"video{n // 5}" for n in range(80)] + ["wrong"] * 8
    speakers[80:] = 3
    found = brief(audit({"a": listed(speakers, sessions)}, units))
    assert sorted(found) == [("mislabelled", f"u{n}", "") for n in range(80, 88)]


@SYSTEMS
def test_each_smaller_name_of_a_person_is_listed_once(same, strangers):
    units, speakers = world([20, *[8] * 10], same, strangers)
    speakers[:6], speakers[6] = 50, 51
    found = brief(audit({"a": listed(speakers)}, units))
    assert sorted(found) in (
        [("same_person", "50", "0"), ("same_person", "51", other)] for other in ("0", "50")
    )


def test_two_names_may_be_the_only_person_or_two():
    assert audit({"a": listed("xxxxxyyyy")}, world([5, 4], strangers=0.35)[0]) == []
    units, _ = world([9])
    assert brief(audit({"a": listed("xxxxxyyyy")}, units)) == [("same_person", "y", "x")]


@SYSTEMS
def test_a_shared_voice_is_reported_against_the_first_dataset(same, strangers):
    units, speakers = world([8] * 14, same, strangers)
    # The speaker 9 is in both. Each dataset numbers its own from 0, so equal names mean nothing.
    train, test = listed(speakers[:76]), listed(speakers[76:] - 9)
    (found,) = audit({"train": train, "test": test}, units)
    assert (found.kind, found.item[:3], found.other[:3]) == (
        "shared",
        ("train", "", "9"),
        ("test", "", "0"),
    )


def test_datasets_may_share_everyone():
    units, speakers = world([8] * 6, shuffled=True)
    found = audit({"a": listed(speakers[:24]), "b": listed(speakers[24:])}, units)
    assert sorted(brief(found)) == [("shared", str(n), str(n)) for n in range(6)]


def test_one_of_each_set_of_copies_is_kept():
    units, speakers = world([8] * 8)
    units[[3, 5]] = units[1]
    units[8], units[40] = units[17], units[60]
    found = audit({"train": listed(speakers)[:48], "test": listed(speakers)[48:]}, units)
    assert [each[1:] for each in sorted(brief(found)) if each[0] == "duplicate"] == [
        ("u3", "u1"),
        ("u40", "u60"),  # the later dataset keeps its copy
        ("u5", "u1"),
        ("u8", "u17"),  # so does the right speaker
    ]


@pytest.mark.parametrize("names", [[""] * 5, "abcde"])
def test_without_labels_to_compare_only_duplicates_are_found(names, caplog):
    units, _ = world([5])
    units[4] = units[0]
    assert brief(audit({"a": listed(names)}, units)) == [("duplicate", "u4", "u0")]
    assert "only duplicates" in caplog.text


def test_unlabelled_recordings_are_counted(caplog):
    units, speakers = world([6] * 5)
    assert audit({"a": listed(["", "", *speakers[2:]])}, units) == []
    assert "2 recordings have no speaker" in caplog.text


def test_the_waveform_decides_what_is_a_copy(tmp_path):
    files = [tmp_path / name for name in voices(tmp_path, 1)]
    samples, rate = soundfile.read(files[0])
    copies = {
        "quiet.flac": (-0.2 * samples, rate),
        "trimmed.wav": (samples[2001:-3000], rate),
        "padded.wav": (np.r_[np.zeros(5003), samples], rate),
        "resampled.mp3": (soxr.resample(samples, rate, 44100), 44100),
    }
    for name, audio in copies.items():
        soundfile.write(tmp_path / name, *audio)
    for name in copies:
        paths = [files[0], tmp_path / name, *files[1:]]
        utterances = [
            replace(each, audio=AudioSource(str(path)))
            for each, path in zip(listed("a" * len(paths)), paths, strict=True)
        ]
        # All are as close as copies, and the copy is no closer than the others.
        units, _ = world([len(paths)], same=0.99)
        assert brief(audit({"a": utterances}, units)) == [("duplicate", "u1", "u0")], name


def test_long_recordings_with_one_jingle_are_not_copies():
    jingle, first, second = np.random.default_rng(0).normal(size=(3, 40 * 8000)).astype("f4")
    episode = np.r_[jingle, first, first[::-1]]
    assert peak_correlation(episode, np.r_[jingle, second, second[::-1]]) < 0.1
    assert peak_correlation(episode, episode[12345:]) > 0.99
    assert peak_correlation(episode, np.zeros(100, "f4")) == 0
