"""The benchmarks of training run beside WeSpeaker, and notice when the sides' work differs."""

import importlib
import json
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("stage", "arguments", "other"),
    [("feeding", (), "0 batches"), ("steps", ("ecapa",), [1.0, 1.0])],
)
def test_both_sides_do_the_same_work(oracles, tmp_path, monkeypatch, stage, arguments, other):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    monkeypatch.chdir(tmp_path)
    commands, inputs, timed = (
        importlib.import_module(f"speed.{name}") for name in ("commands", "inputs", stage)
    )
    benchmark = timed.prepare(inputs.Inputs(None, 0.01), *arguments)
    outs = {side.name: Path(side.name) for side in benchmark.sides}
    for side in benchmark.sides:
        commands.run(side.command(None, outs[side.name]), outs[side.name])
    assert benchmark.check(outs)
    (outs["wespeaker"] / commands.LOG).write_text(json.dumps({"result": other}))
    with pytest.raises(commands.BenchmarkError, match="differ"):
        benchmark.check(outs)
