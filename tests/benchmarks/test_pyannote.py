"""The benchmark of diarization runs pyannote's pipeline, and scores both sides."""

import importlib
from pathlib import Path

import pytest
import soundfile

from xvecflow.formats.rttm import Turn, format_rttm


@pytest.fixture
def speed(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    monkeypatch.chdir(tmp_path)
    return lambda name: importlib.import_module(f"speed.{name}")


def test_both_sides_diarize_real_speech(speed, oracles, speech):
    benchmark = speed("diarize").prepare(speed("inputs").Inputs(speech, 0.001))
    outs = {side: Path(side) for side in ("ours", "pyannote")}
    for side in (each for each in benchmark.sides if each.name in outs):
        speed("commands").run(side.command(benchmark.full, outs[side.name]), outs[side.name])
    assert benchmark.check(outs).startswith("DER ")


def test_joined_conversations_repeat_and_are_cut_with_their_turns(speed, tmp_path):
    soundfile.write("a.flac", [0.5, -0.5] * 24_000, 16_000)
    Path("reference.rttm").write_text(format_rttm("a", [Turn(0, 2, "x"), Turn(2, 3, "y")]))
    turns = speed("diarize").join_conversations(tmp_path, 4.5, Path("joined.wav"))
    assert turns == [Turn(0, 2, "x"), Turn(2, 3, "y"), Turn(3, 4.5, "x")]
    assert soundfile.read("joined.wav")[0].tolist() == [0.5, -0.5] * 36_000


def test_speed_does_not_count_at_a_worse_der(speed):
    timing, outs = speed("timing"), {side: Path(side) for side in ("ours", "pyannote")}

    def row(*ends):
        for out, end in zip(outs.values(), ends, strict=True):
            out.mkdir(exist_ok=True)
            (out / "turns.rttm").write_text(format_rttm("talk", [Turn(0, end, "a")]))
        # The collars leave 10 s to be scored.
        check = speed("diarize")._check([Turn(0, 10.5, "x")], True, outs)
        times = zip(outs, (1, 9), strict=True)
        timings = {side: timing.Timing([], [timing.Cost(each, each, 0)]) for side, each in times}
        outcome = timing.Outcome(timing.StageBenchmark("", [], None, None, str), timings, check)
        return speed("results").stage_row("diarize", outcome)

    assert row(9.25, 8.25).items() >= {"check": "DER 10.0% / 20.0%", "verdict": "met"}.items()
    assert row(8.25, 9.25)["verdict"] == "missed"
    with pytest.raises(speed("commands").BenchmarkError, match="'pyannote' misses 90%"):
        row(9.25, 1.25)
