"""The speed benchmark's arithmetic and safeguards. Nothing here depends on a time."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

from xvecflow.formats.tsv import read_tsv

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


@pytest.fixture
def speed(monkeypatch):
    pytest.importorskip("kaldi_native_io")
    monkeypatch.syspath_prepend(BENCHMARKS)
    return lambda name: importlib.import_module(f"speed.{name}")


def test_every_stage_imports(speed):
    results = speed("results")
    for stage in results.KALDI_STAGES:
        assert speed(results.STAGES[stage].benchmark).prepare
    speed("__main__")


def test_a_stage_runs_beside_kaldi(kaldi, tmp_path):
    command = [sys.executable, "-m", "speed", "--stages=features", "--runs=1", "--scale=0.001"]
    path = os.pathsep.join([str(BENCHMARKS), os.environ.get("PYTHONPATH", "")])
    (tmp_path / "results").mkdir()
    (tmp_path / "results/benchmark.tsv").write_text("stage\tours\nscore\t5\nfeatures\t-1\n")
    (tmp_path / "results/benchmark-limits.tsv").write_text("measure\tvalue\nmatmul\t207\n")
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}, check=True)
    row, kept = read_tsv(tmp_path / "results" / "benchmark.tsv")
    assert (kept["stage"], kept["ours"]) == ("score", "5")
    assert list(row)[:4] == ["stage", "ours", "peer", "speedup"]
    assert row["stage"] == "features"
    assert float(row["speedup"]) == pytest.approx(
        float(row["peer"]) / float(row["ours"]), 0.01, 0.01
    )
    kept, limit = read_tsv(tmp_path / "results" / "benchmark-limits.tsv")
    assert (kept["value"], limit["measure"]) == ("207", "features_two_cores")


def test_timing_some_stages_keeps_the_rows_of_the_others(speed, tmp_path):
    results, table = speed("results"), tmp_path / "benchmark.tsv"
    for times in ({"score": "5", "egs": "2"}, {"features": "1", "egs": "3"}):
        rows = [{"stage": stage, "ours": seconds} for stage, seconds in times.items()]
        results.update_table(table, ["stage", "ours"], rows, order=list(results.STAGES))
    assert table.read_text() == "stage\tours\nfeatures\t1\negs\t3\nscore\t5\n"


def test_the_loader_is_timed_in_each_state(monkeypatch, tmp_path, capsys):
    monkeypatch.syspath_prepend(BENCHMARKS)
    importlib.import_module("loader").main(["--steps=1", "--rounds=1", f"--folder={tmp_path}"])
    rows = [line.split("\t") for line in capsys.readouterr().out.splitlines()[1:]]
    assert [row[0] for row in rows if row[1] == "evicted"] == ["index", "packed"]
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("ours", "expected"),
    [
        ([4, 9, 3], ["2", "10", "5.00", "yes", "met"]),
        ([2.2] * 3, ["2.2", "11", "5.00", "no", "met"]),
    ],
)
def test_startup_comes_off_both_sides_or_neither(speed, ours, expected):
    timing = speed("timing")

    def timed(*runs):
        return timing.Timing(*([timing.Cost(each, each, 0) for each in kind] for kind in runs))

    timings = {"ours": timed([2, 2, 5], ours), "kaldi": timed([1, 1, 1], [11, 10, 30])}
    outcome = timing.Outcome(timing.StageBenchmark("", [], None, None, str), timings, "")
    row = speed("results").stage_row("extract", outcome)
    columns = ("ours", "peer", "speedup", "startup_subtracted", "verdict")
    assert [row[name] for name in columns] == expected


def test_multiply_adds_count_the_frames_that_each_layer_computes(speed):
    network = speed("network")
    graph = network.tdnn_graph(speakers=10)
    first = 296 * 150 * 512
    others = 292 * 1536 * 512 + 286 * 512 * (1536 + 512 + 1500) + 3000 * 512
    saved = (292 + 286) * 1536 * 512 / 2
    direct = first + others
    assert network.extraction_multiply_adds(graph, [300]) == (direct, None)
    direct = 2 * first + 3 * (others + 512 * 522)
    assert network.training_multiply_adds(graph, 300, 2) == (2 * direct, 2 * direct - 6 * saved)


def test_a_pipe_gets_one_core_and_its_own_peak_memory(speed, tmp_path):
    commands = speed("commands")
    assert commands.run("true | env -u OMP_NUM_THREADS nproc", tmp_path) == "1\n"
    fill = f"'{sys.executable}' -S -c 'b\"x\" * 100_000_000' | cat"
    small, large = (commands.run_at_once([(each, tmp_path)]) for each in ("true", fill))
    assert small.peak_bytes < 30e6 < 100e6 < large.peak_bytes < 130e6


def test_a_failure_inside_a_pipe_stops_the_benchmark(speed, tmp_path):
    commands = speed("commands")
    with pytest.raises(commands.BenchmarkError, match="No such file"):
        commands.run(f"cat '{tmp_path}/absent' | cat\ntrue", tmp_path)


@pytest.mark.parametrize("theirs", ["a b 1.5\na c 2\n", "a c 1\na b 2\n", "a b 1\n"])
def test_scores_that_differ_stop_the_benchmark(speed, tmp_path, monkeypatch, theirs):
    score, outs = speed("score"), {side: tmp_path / side for side in ("ours", "kaldi")}
    monkeypatch.setattr(score, "_CHECK_EVERY", 1)
    for folder in outs.values():
        folder.mkdir()
        (folder / "scores.txt").write_text("a b 1\na c 2\n")
    score._check(outs)
    (outs["kaldi"] / "scores.txt").write_text(theirs)
    with pytest.raises(speed("commands").BenchmarkError, match="differ"):
        score._check(outs)
