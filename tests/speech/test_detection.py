"""Silero's detector against its makers' code, and speech marks."""

from importlib import import_module

import numpy as np
import pytest
import soundfile
import soxr
import torch
from hypothesis import given
from hypothesis import strategies as st

from xvecflow.audio.source import AudioSource
from xvecflow.augment.effects import reverberate
from xvecflow.config.features import FeatureSettings, VadSettings
from xvecflow.errors import InputError
from xvecflow.features.front_end import FrontEnd
from xvecflow.speech import silero
from xvecflow.speech.marks import SpeechMarks, within
from xvecflow.speech.regions import covers, joined, read_regions, write_regions

RATE = 16000
SILERO = VadSettings(kind="silero")
SPANS = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)), max_size=8)


@pytest.fixture(scope="module")
def meeting(speech):
    return soundfile.read(speech / "meetings/dev00.opus", dtype="float32")[0][:-100]


@pytest.fixture(scope="module")
def makers():
    threads = torch.get_num_threads()
    yield import_module("silero_vad")
    torch.set_num_threads(threads)


def test_blocks_give_the_probabilities_of_the_makers_frame_by_frame_model(meeting, makers):
    theirs = makers.load_silero_vad(onnx=True).audio_forward(torch.from_numpy(meeting), RATE)
    np.testing.assert_allclose(silero.probabilities(meeting), theirs[0], atol=1e-4)


def test_speech_is_where_the_makers_find_it(meeting, makers):
    model = makers.load_silero_vad(onnx=True)
    stamps = makers.get_speech_timestamps(torch.from_numpy(meeting), model, speech_pad_ms=150)
    theirs = joined([(each["start"] / RATE, each["end"] / RATE) for each in stamps])
    times = np.arange(0, 29.9, 0.01)
    assert 0.3 < covers(theirs, times).mean() < 0.95
    ours = silero.to_regions(silero.probabilities(meeting), 0.5)
    assert (covers(ours, times) != covers(theirs, times)).mean() < 0.02
    found = [silero.detect(soxr.resample(meeting, RATE, r), r, SILERO) for r in (RATE, 44100)]
    assert (covers(found[0], times) != covers(found[1], times)).mean() < 0.02


@pytest.mark.parametrize(("usual", "stretches"), [(0.9999, 1), (0.95, 2)])
def test_a_doubtful_stretch_is_speech_only_where_all_speech_is(monkeypatch, usual, stretches):
    steps = np.repeat(np.float32([usual, 0, 0.8]), [100, 50, 20])
    monkeypatch.setattr(silero, "probabilities", lambda _: steps)
    assert len(silero.detect(np.zeros(6 * RATE, np.float32), RATE, SILERO)) == stretches


def test_speech_in_a_hall_is_found_though_the_detector_is_never_sure_of_it(speech):
    hall = soundfile.read(speech / "rirs/royal-ballroom.flac", dtype="float32")[0]
    unsure = 0
    for path in sorted((speech / "dev/2902").rglob("*.opus")):
        distant = reverberate(soundfile.read(path, dtype="float32")[0], hall)
        if (silero.probabilities(distant) >= 0.9).sum() < 10:
            unsure += 1
            assert np.diff(silero.detect(distant, RATE, SILERO)).sum() > len(distant) / RATE / 2
    assert unsure


def test_no_noise_clip_has_speech(speech):
    clips = [
        p
        for p in sorted((speech / "noise").rglob("*.opus"))
        if "sneeze" in str(p) or "saw" in str(p)
    ]
    assert len(clips) > 20
    for path in clips:
        assert not len(silero.detect(soundfile.read(path, dtype="float32")[0], RATE, SILERO)), path


def test_loud_noise_between_words_is_left_out_where_energy_keeps_it(meeting):
    noise = np.random.default_rng(0).normal(0, 0.05, 3 * RATE).astype(np.float32)
    samples = np.concatenate([meeting[: 10 * RATE], noise, meeting[10 * RATE : 20 * RATE]])
    kept = {
        kind: FrontEnd(FeatureSettings(vad={"kind": kind}))(samples).speech[1050:1250].mean()
        for kind in ("energy", "silero")
    }
    assert kept == {"energy": 1, "silero": 0}


@given(SPANS)
def test_joined_spans_cover_what_any_of_them_does(spans):
    regions, times = joined(spans), np.arange(31) + 0.5
    assert covers(regions, times).tolist() == [any(a < t < b for a, b in spans) for t in times]
    assert (np.diff(regions.reshape(-1)) > 0).all()


@given(st.lists(SPANS, max_size=3))
def test_regions_are_read_as_they_were_written(tmp_path_factory, utterances):
    path = tmp_path_factory.mktemp("regions") / "shard"
    written = {f"u {n}": joined(spans) for n, spans in enumerate(utterances)}
    write_regions(path, written)
    assert {k: v.tolist() for k, v in read_regions(path).items()} == {
        k: v.tolist() for k, v in written.items()
    }


@pytest.mark.parametrize(
    "text",
    [
        "SPEAKER a%20b 1 1 2 <NA> <NA> x\nSPEAKER a%20b 1 2.5 1.5 <NA> <NA> y <NA> <NA>\n",
        "\ufeff# marks\r\nu1 a%20b 2.5 4\r\n\r\nu2\ta%20b\t1\t3 0\r\n",
    ],
    ids=["rttm", "segments"],
)
def test_marks_are_joined_whoever_speaks(tmp_path, text):
    (tmp_path / "marks").write_bytes(text.encode())
    regions = SpeechMarks(tmp_path / "marks").regions("a b")
    assert regions.tolist() == [[1, 4]]
    assert within(regions, AudioSource("a", 2.0, 3.5)).tolist() == [[0, 1.5]]


@pytest.mark.parametrize("line", ["u a 1", "u a 2 1", "u a one 2", "u a nan 2", "u a 1,5 2,5"])
def test_a_bad_line_of_marks_is_named(tmp_path, line):
    (tmp_path / "marks").write_text(f"u a 0 -1\n{line}\n")
    with pytest.raises(InputError, match="marks, line 2: should be an RTTM line, or"):
        SpeechMarks(tmp_path / "marks")


@pytest.mark.parametrize(
    ("cells", "sides"),
    [
        (("1", "2"), ([[0, 1]], [[2, 3]])),
        (("A", "b"), ([[0, 1]], [[2, 3]])),
        (("0", "1"), ([[0, 1]], [[2, 3]])),
        (("1", "1"), ([[0, 1], [2, 3]], [])),
        (("0", "0"), ([[0, 1], [2, 3]],) * 2),
        (("<NA>", "<NA>"), ([[0, 1], [2, 3]],) * 2),
    ],
)
def test_a_folder_of_rttm_files_marks_each_channel(tmp_path, cells, sides):
    for n, cell in enumerate(cells):
        with (tmp_path / "call.rttm").open("a") as file:
            file.write(f"SPEAKER call {cell} {2 * n} 1 <NA> <NA> x <NA> <NA>\n")
    marks = SpeechMarks(tmp_path)
    assert tuple(marks.regions("call", channel).tolist() for channel in (0, 1)) == sides
    assert marks.regions("call").tolist() == [[0, 1], [2, 3]]
