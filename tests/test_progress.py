import re
import sys
from types import SimpleNamespace

import pytest

from xvecflow import progress
from xvecflow.progress import showing_progress


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(progress, "time", clock)
    return clock


def test_a_command_prints_a_line_only_when_it_is_slow(clock, capsys):
    with showing_progress("Embedding") as update:
        for clock.now, done in [(1, 1), (6, 2), (11, 3), (12, 10)]:
            update(done, 10)
    assert (
        capsys.readouterr().err == "Embedding [######--------------]  30%  3 of 10  0:00:35 left\n"
    )


def test_a_resumed_job_prints_and_logs_its_first_and_last_line(clock, capsys, caplog):
    caplog.set_level("INFO", "xvecflow")
    with showing_progress("m", job=True) as update:
        for clock.now, step in [(0, 50), (10, 55), (30, 75), (31, 100)]:
            update(step, 100, f"step {step}")
    assert (
        capsys.readouterr().err.splitlines()
        == caplog.messages
        == [
            "m [##########----------]  50%  step 50",
            "m [###############-----]  75%  step 75  0:00:30 left",
            "m [####################] 100%  step 100",
        ]
    )


def test_a_terminal_gets_a_bar_with_the_label_as_it_is(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with showing_progress("[bold]a", job=True) as update:
        update(1, 2)
    shown = capsys.readouterr().err
    assert re.search(r"\[bold\]a .*━.* 50%  1 of 2", shown)
    assert "#" not in shown
