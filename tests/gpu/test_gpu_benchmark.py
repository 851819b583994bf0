"""The benchmark's parts that a CPU can check."""

import runpy
from pathlib import Path

import pytest
import torch

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    return runpy.run_path(BENCHMARKS / "gpu.py")


def test_it_times_every_loop(script, capsys):
    script["main"](["--tiny", "--networks", "tdnn"])
    rows = [line.split("\t") for line in capsys.readouterr().out.splitlines()[4:]]
    assert [row[1] for row in rows] == ["train"] * 2 + ["extract"] * 3
    assert all(float(row[3]) > 0 for row in rows)


@pytest.mark.parametrize("name", ["tdnn", "etdnn", "ecapa512"])
def test_the_plain_networks_are_as_large_as_ours(script, tmp_path, name):
    plain = script["loops"].PlainNetwork(name, 80, 10)
    graph = script["Workload"](tmp_path, speakers=10).graph(name)
    assert sum(each.numel() for each in plain.parameters()) == graph.parameters
    frames = graph.receptive_field + 1
    assert plain(torch.randn(2, frames, 80), torch.tensor([0, 1]), 0.2).isfinite()
