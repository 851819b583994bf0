"""The benchmark's parts that a CPU can check."""

import runpy
from pathlib import Path

import pytest
import torch
from torch.nn.utils import parameters_to_vector

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    return runpy.run_path(BENCHMARKS / "gpu.py")


def test_it_times_every_loop(script, capsys):
    script["main"](["--tiny", "--networks", "tdnn"])
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines()[4:]]
    assert [row[1] for row in rows] == ["training"] * 2 + ["extraction"] * 4
    assert all(float(row[3]) > 0 for row in rows)
    assert rows[0][4] == rows[2][4] == "1.00"


@pytest.mark.parametrize("name", ["tdnn", "ecapa512", "resnet34", "wespeaker-ecapa"])
def test_the_plain_networks_are_as_large_as_ours(script, tmp_path, name):
    plain = script["loops"].PlainNetwork(name, 80, 10)
    ours = script["Workload"](tmp_path, speakers=10).network(name)
    assert len(parameters_to_vector(plain.parameters())) == len(
        parameters_to_vector(ours.parameters())
    )
    assert plain(torch.randn(2, 20, 80), torch.tensor([0, 1]), 0.2).isfinite()
