"""Calls, long audio, another detector and marks, in the API and on the command line."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import soundfile
from cli.conftest import xvecflow  # noqa: F401
from projects import ROOT, voices

from xvecflow import InputError, System
from xvecflow.config.features import FeatureSettings
from xvecflow.recognition import inputs
from xvecflow.system.stage import choose_system

STORED = ROOT / "tests/releases/0.1"
RATE = 16000


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """A system of release 0.1, which detects speech by energy."""
    folder = tmp_path_factory.mktemp("system")
    (folder / "extract").write_text("output-node name=output input=embed.affine\n")
    files = [folder / "extract"], [STORED / "backend.safetensors"], [], folder / "old"
    choose_system(STORED / "model/weights.safetensors", *files, ["embed.affine"], ["plda"])
    return folder / "old"


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    """6 s of each of two voices."""
    folder = tmp_path_factory.mktemp("voices")
    clips = [soundfile.read(folder / name, dtype="float32")[0] for name in voices(folder, 2)]
    half = len(clips) // 2
    return [np.resize(np.concatenate(own), 6 * RATE) for own in (clips[:half], clips[half:])]


@pytest.fixture
def call(people, tmp_path):
    """The sides take turns. Each is also saved alone."""
    sides = np.pad(people[0], (0, 6 * RATE)), np.pad(people[1], (6 * RATE, 0))
    for name, samples in (("call", np.stack(sides, 1)), ("a", sides[0]), ("b", sides[1])):
        soundfile.write(tmp_path / f"{name}.wav", samples, RATE)
    return [tmp_path / f"{name}.wav" for name in ("call", "a", "b")]


def test_a_channel_is_heard_as_if_it_were_the_file(old, call):
    system, (both, a, b) = System(old), call
    np.testing.assert_array_equal(system.embed(both, channel=2), system.embed(b))
    np.testing.assert_array_equal(system.embed(both, channel="each"), [*map(system.embed, (a, b))])
    assert system.verify(a, both, channel="each") == [system.verify(a, each) for each in (a, b)]
    assert system.verify(both, both, channel=2) == system.verify(b, b)
    assert system.verify(a, both, channel=2) == system.verify(a, b)
    named = system.identify({"ann": a, "bo": b}, both, channel="each", threshold=-1e9)
    assert [each.speaker for each in named] == ["ann", "bo"]
    assert system.diarize(both, channel="each") == [system.diarize(a), system.diarize(b)]
    with pytest.raises(InputError, match="channel 3: no such channel: the audio has 2"):
        system.embed(both, channel=3)
    with pytest.raises(InputError, match="a number from 1, 'each' or 'mix', not 0"):
        system.embed(both, channel=0)


def test_a_silent_side_does_not_lose_the_other(old, people, caplog):
    found = System(old).embed((np.c_[people[0] * 0, people[0]], RATE), channel="each")
    assert found[0] is None
    np.testing.assert_array_equal(found[1], System(old).embed((people[0], RATE)))
    assert "channel 1: silent" in caplog.text


def test_mixing_the_sides_of_a_call_warns_once_unless_it_was_asked_for(old, call, caplog):
    system = System(old)
    mixed = system.embed(call[0], channel="mix")
    assert not caplog.text
    for _ in range(2):
        np.testing.assert_array_equal(system.embed(call[0]), mixed)
    assert caplog.text.count("two sides of a call") == 1


def test_the_commands_answer_for_each_side(old, call, xvecflow):  # noqa: F811
    both, a, b = call
    said = xvecflow("verify", old, a, both, "--channel", "each", "--json").json
    alone = xvecflow("verify", old, a, a, b, "--json").json
    assert [(each["channel"], each["score"]) for each in said] == [
        (n, each["score"]) for n, each in enumerate(alone, 1)
    ]
    xvecflow("diarize", old, both, "--channel", "each", "--rttm", "out.rttm", "--html", "out.html")
    rows = [line.split() for line in both.with_name("out.rttm").read_text().splitlines()]
    assert {(row[1], row[2], float(row[3]) > 5.5) for row in rows} == {
        ("call", "1", False),
        ("call", "2", True),
    }
    again = xvecflow("diarize", old, both, "--channel", "each", "--speech", "out.rttm", "--json")
    assert [each["turns"][0]["start"] > 5.5 for each in again.json] == [False, True]
    assert "call.wav, channel 2" in both.with_name("out.html").read_text()
    lines = xvecflow("embed", old, both, "--channel", "each").out.splitlines()
    assert [line.split()[0][-12:] for line in lines] == ["call.wav@ch1", "call.wav@ch2"]
    assert "'each' or 'mix'" in xvecflow("embed", old, both, "--channel", "both", status=1).err
    assert xvecflow("embed", old, a, "--channel", "each").out.split()[0] == str(a)
    side = xvecflow("verify", old, both, a, "--enroll-channel", "B", "--json").json
    assert side[0]["score"] == xvecflow("verify", old, b, a, "--json").json[0]["score"]
    assert "--enroll-channel" in xvecflow("verify", old, both, both, "--channel", "each").err


def test_a_bad_file_does_not_lose_the_page_of_the_others(old, call, xvecflow):  # noqa: F811
    Path("bad.wav").write_text("no audio")
    said = xvecflow("diarize", old, call[1], "bad.wav", "gone.wav", "--html", "page", status=1)
    assert "2 of 3 files could not be used" in said.err
    assert "a.wav" in Path("page").read_text()
    said = xvecflow("diarize", old, call[1], "--html", "page", "--rttm", "./page", status=1)
    assert "Name two files" in said.err


def test_marks_apply_to_their_own_side_and_to_enrolled_audio(old, call, tmp_path):
    system, (both, a, b), marks = System(old), call, tmp_path / "marks"
    marks.write_text("u call 1 5 0\nv call 7 11 1\nw a 2 4 1\n")
    sides = system.diarize(both, channel="each", speech=marks, speakers=1)
    assert [turn[:2] for (turn,) in sides] == [pytest.approx((1, 5)), pytest.approx((7, 11))]
    assert system.diarize(a, channel="each", speech=marks)[0][0][:2] == pytest.approx((2, 4))
    marked = system.enroll(a, speech=[(2, 4)])
    assert not np.allclose(marked.xvector, system.enroll(a).xvector)
    options = {"channel": 2, "speech": marks}
    assert system.verify(a, both, **options) == system.verify(marked, both, **options)
    np.testing.assert_array_equal(system.enroll(b, speech=marks).xvector, system.embed(b))
    marks.write_text("u call 1 5 0\n")
    with pytest.raises(InputError, match="marks 'call' on channel 1, but not on this one"):
        system.embed(both, **options)


def test_marks_do_not_make_speech_of_silence_a_tone_or_noise(old, people):
    system, times = System(old), np.arange(6 * RATE) / RATE
    noise = np.random.default_rng(0).normal(0, 0.1, len(times))
    for sound in (0 * times, 0.3 * np.sin(2 * np.pi * 440 * times), noise):
        with pytest.raises(InputError, match="no speech"):
            system.embed((np.r_[sound, people[0]], RATE), speech=[(1, 5)])


def test_an_old_system_keeps_energy_until_it_is_given_silero(old, people, xvecflow):  # noqa: F811
    bursts = np.random.default_rng(0).normal(0, 0.1, 6 * RATE) * (np.arange(6 * RATE) // 4000 % 2)
    soundfile.write("noise.wav", bursts, RATE)
    soundfile.write("talk.wav", np.r_[bursts, people[0]], RATE)
    assert xvecflow("diarize", old, "talk.wav", "--json").json[0]["turns"][0]["start"] < 1
    said = xvecflow("diarize", old, "talk.wav", "noise.wav", "--vad", "silero", "--json", status=1)
    assert said.json[0]["turns"][0]["start"] > 5.7
    assert "no speech" in said.json[1]["error"]
    assert (
        "no speech"
        in xvecflow("verify", old, "talk.wav", "noise.wav", "--vad", "silero", status=1).err
    )
    assert "'energy' or 'silero'" in xvecflow("embed", old, "talk.wav", "--vad", "x", status=1).err


def test_marks_replace_the_detector(old, people, xvecflow, tmp_path):  # noqa: F811
    soundfile.write("talk.wav", np.concatenate(people), RATE)
    (tmp_path / "marks").write_text("u1 talk 1 3\nu2 talk 8 11\n")
    (said,) = xvecflow(
        "diarize", old, "talk.wav", "--speech", "marks", "--speakers", 1, "--json"
    ).json
    assert [(each["start"], each["end"]) for each in said["turns"]] == [(1, 3), (8, 11)]
    system = System(old)
    by_file, by_times = (system.embed("talk.wav", speech=s) for s in ("marks", [(8, 11), (1, 3)]))
    np.testing.assert_array_equal(by_file, by_times)
    assert not np.allclose(by_file, system.embed("talk.wav"))
    with pytest.raises(InputError, match="marks none for it"):
        system.embed((people[0], RATE), speech="marks")


@pytest.mark.parametrize(("bound", "found"), [({"min_speakers": 3}, 3), ({"max_speakers": 1}, 1)])
def test_the_count_keeps_within_its_bounds(old, people, bound, found):
    threshold = -1e9 if "min_speakers" in bound else 1e9
    turns = System(old).diarize((np.concatenate(people * 2), RATE), threshold=threshold, **bound)
    assert len({turn.speaker for turn in turns}) == found


def test_long_audio_is_cut_in_pauses_and_loses_nothing(people, monkeypatch):
    monkeypatch.setattr(inputs, "BLOCK_SECONDS", 50)
    samples = np.resize(
        np.r_[people[0][: RATE // 4], np.zeros(RATE // 2, np.float32)], 200 * RATE + 7
    )
    blocks = list(inputs.AudioInput(samples, RATE).blocks(FeatureSettings()))
    assert [block.is_last for block in blocks] == [False, False, False, True]
    np.testing.assert_array_equal(np.concatenate([block.samples for block in blocks]), samples)
    ends = np.cumsum([len(block.samples) for block in blocks])
    assert [block.offset for block in blocks] == [0, *(ends[:-1] / RATE)]
    assert not any(samples[end - 800 : end + 800].any() for end in ends[:-1])


def test_blocks_give_the_turns_of_the_whole_in_less_memory(old, people, monkeypatch, tmp_path):
    pause = np.zeros(2 * RATE)
    soundfile.write(
        path := tmp_path / "long.wav", np.tile(np.r_[people[0], pause, people[1], pause], 30), RATE
    )
    system, done, peaks, found = System(old), [], [], []
    for seconds in (600, 25):
        monkeypatch.setattr(inputs, "BLOCK_SECONDS", seconds)
        tracemalloc.start()
        turns = system.diarize(path, speakers=2, progress=lambda *at: done.append(at))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        middles = np.arange(2.123, 480, 8)
        found.append([next(t.speaker for t in turns if t.start < m < t.end) for m in middles])
    # This model is too small to be sure of every turn.
    assert np.mean(np.equal(*found)) > 0.9
    assert peaks[1] < peaks[0] / 3
    assert len(done) > 15
    assert done[-1] == (480, 480)
