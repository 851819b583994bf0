"""What a run shows while it works. test_results.py and test_slurm.py check whole runs."""

import logging
import os
import pty
import random
import re
import subprocess
import sys
from contextlib import suppress

import pytest
from projects import QUICK, Project, voices

from xvecflow.logs import FOLLOWED, read_warnings, start_logging, warning_kind
from xvecflow.progress import JobProgress, progress_file, showing_progress
from xvecflow.workflow.console import Follower
from xvecflow.workflow.display import Bar, Display
from xvecflow.workflow.resources.pace import Pace, Work
from xvecflow.workflow.warnings import RunWarnings

OVERLAP = "are also in the training data"
FAILURE = "Error: results/data/test/skipped.tsv: 33% of the dataset 'test' is unusable"


@pytest.fixture
def job_logger(monkeypatch):
    """The library's logger, with none of the handlers that other tests leave on it."""
    logger = logging.getLogger("xvecflow")
    monkeypatch.setattr(logger, "handlers", [])
    level = logger.level
    yield logger
    for handler in logger.handlers:
        handler.close()
    logger.setLevel(level)


def write_log(path, *warnings):
    path.write_text("".join(f"2026-01-02 03:04:05,678 WARNING {each}\n" for each in warnings))
    return path


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Its test speakers are also in training, and a third of its test audio is unusable."""
    folder = tmp_path_factory.mktemp("console")
    voices(folder / "train", 3)
    for name in voices(folder / "test", 3)[::3]:
        (folder / "test" / name).write_text("not audio")
    datasets = {"train": "train", "test": "test"}
    return Project(folder, QUICK | {"datasets": datasets, "augment": {"copies": 0}})


def test_a_failed_run_ends_with_its_warnings_and_then_its_error(project):
    output = project.run("features", succeeds=False)
    during, _, closing = output.rpartition("Exiting because a job execution failed")
    assert OVERLAP in during
    assert "Error in rule check_data" in during
    assert "localrule" not in output
    order = [OVERLAP, "WARNING: test: 4 skipped", FAILURE]
    assert re.search(".*".join(order), closing, re.S), closing


@pytest.mark.parametrize(
    ("options", "variables", "shown"),
    [
        ((), {"XVECFLOW_OUTPUT": "full"}, {"jobs"}),
        (("-p",), {}, {"jobs"}),
        (("--quiet", "rules"), {}, {"stages"}),
        (("--quiet", "all"), {}, set()),
    ],
)
def test_options_change_the_detail_but_hide_no_warning_or_error(project, options, variables, shown):
    output = project.run("features", *options, succeeds=False, env=variables)
    assert ("localrule check_data:" in output) == ("Job stats:" in output) == ("jobs" in shown)
    assert ("Stages: data" in output) == ("run [" in output) == ("stages" in shown)
    assert output.count(OVERLAP) == 2
    assert FAILURE in output


@pytest.mark.parametrize(
    ("first", "second", "alike"),
    [
        ("/a/1.wav: skipped: empty", "/b c/2.wav: skipped: empty", 1),
        ("/a/1.wav: skipped: empty", "/a/1.wav: skipped: cut", 0),
        ("3 files, such as 'a, b', are cut.", "1,200 files, such as 'c', are cut.", 1),
        ("dev: 3 utterances, such as a: 8 kHz", "dev: 5 utterances, such as b: 8 kHz", 1),
        ("dev: 3 utterances, such as a: 8 kHz", "dev: 3 utterances, such as a: clipped", 0),
        ("set1: 3 utterances, such as a: 8 kHz", "set2: 3 utterances, such as a: 8 kHz", 0),
    ],
)  # fmt: skip
def test_warnings_of_a_kind_differ_only_in_files_examples_and_figures(first, second, alike):
    assert (warning_kind(first) == warning_kind(second)) == alike


def test_a_job_by_hand_prints_each_kind_once_and_logs_them_all(tmp_path, capsys, job_logger):
    start_logging(tmp_path / "job.log")
    messages = [f"noise/{n}.wav: is empty." for n in range(60)] + ["Two\nlines."]
    for message in messages:
        job_logger.warning(message)
        job_logger.info("WARNING is only a word here")
    assert capsys.readouterr().err == "WARNING: noise/0.wav: is empty.\nWARNING: Two\nlines.\n"
    assert read_warnings(tmp_path / "job.log") == messages


def test_warnings_are_counted_across_jobs_however_often_a_log_is_read(tmp_path):
    warnings = RunWarnings()
    warnings.handle(logging.makeLogRecord({"msg": "Of the plan."}))
    first = write_log(tmp_path / "1.log", "Of the plan.", "n/1.wav: is empty.")
    assert warnings.read(first) == ["WARNING: n/1.wav: is empty."]
    write_log(first, "Of the plan.", "n/1.wav: is empty.", "n/2.wav: is empty.")
    assert warnings.read(first) == []
    second = write_log(tmp_path / "2.log", "n/3.wav: is empty.", "Another.")
    assert warnings.closing_lines([first, second, tmp_path / "absent.log"]) == [
        "WARNING: Of the plan.",
        f"WARNING: n/1.wav: is empty. (3 like this, in {first} and 1 other log)",
        "WARNING: Another.",
    ]


def test_many_short_jobs_before_training_are_a_small_share():
    work = [*(Work("list_audio", 1, took=1) for _ in range(20)), Work("train_network", 980)]
    pace = Pace(work)
    pace.update(20)
    assert (pace.share, pace.seconds_left) == pytest.approx((0.02, 980))
    work[-1].began, work[-1].reported = 20, JobProgress("m", 0.25, "", seconds_left=3000)
    pace.update(1020)
    assert pace.seconds_left == pytest.approx(3000)
    assert pace.share == pytest.approx(1020 / 4020, abs=0.02)


def test_the_time_left_follows_finished_jobs_and_counts_parallel_ones_once():
    work = [Work("augment", 100, at_once=4, took=300 if n < 8 else None) for n in range(16)]
    pace = Pace(work)
    pace.update(600)
    assert (pace.share, pace.seconds_left) == pytest.approx((0.5, 600), rel=0.01)


@pytest.mark.parametrize("seed", range(20))
def test_the_share_never_falls_and_reaches_one_only_at_the_end(seed):
    seeded = random.Random(seed)
    work = [Work(seeded.choice("abc"), seeded.uniform(1, 100)) for _ in range(12)]
    pace, now, shares = Pace(work), 0.0, []
    for job in work:
        job.began = began = now
        for _ in range(3):
            now += job.seconds * seeded.uniform(0.01, 3)
            pace.update(now)
            shares.append(pace.share)
        job.took = now - began
    pace.update(now)
    assert shares == sorted(shares)
    assert 0 < shares[0] < shares[-1] < pace.share == 1


def test_a_clusters_job_is_followed_through_its_files(tmp_path, monkeypatch, capsys, job_logger):
    log = write_log(tmp_path / "train.log", "Of an earlier run.")
    follower = Follower({7: log}, {7: Work("train_network", 90)}, RunWarnings(), Display(), False)
    follower.handle("job_info", 7, now=0)
    follower.look(now=1000)
    assert capsys.readouterr().err.endswith("  0%  0:01:30 left  waiting for the cluster\n")

    monkeypatch.setenv(FOLLOWED, "1")
    start_logging(log)
    job_logger.warning("Resuming.")
    with showing_progress("m", job=True) as update:
        update(1, 4, "epoch 1")
    assert not capsys.readouterr().err
    follower.look(now=2000)
    shown = capsys.readouterr().err.splitlines()
    assert shown[0] == "WARNING: Resuming."
    assert shown[2:] == ["training m [#####---------------]  25%  epoch 1"]

    follower.handle("job_finished", 7, now=2100)
    assert capsys.readouterr().err.endswith("100%  0:00:00 left  training: done\n")
    assert not progress_file(log).exists()


def test_a_week_of_progress_stays_short_in_a_file(capsys):
    display = Display()
    for now in range(0, 7 * 86400, 10):
        display.show([Bar("run", 0, str(now))], now)
    times = [int(line.split()[-1]) for line in capsys.readouterr().err.splitlines()]
    assert times[:3] == [0, 30, 60]
    assert times[-1] - times[-2] == 600


ON_A_TERMINAL = """
import subprocess, sys
from xvecflow.workflow.display import Bar, open_display

display = open_display()
for _ in range(100):
    display.warn("a line")
    display.show([Bar("[bold]run", 0.5, "half")], 0)
subprocess.run("echo '[red]from a job' >&2", shell=True)
display.close()
print("still a terminal:", sys.stderr.isatty(), file=sys.stderr)
"""


def test_on_a_terminal_a_jobs_error_is_printed_above_the_bars():
    screen, terminal = pty.openpty()
    command, variables = [sys.executable, "-c", ON_A_TERMINAL], os.environ | {"TERM": "xterm"}
    process = subprocess.Popen(command, stderr=terminal, env=variables)
    os.close(terminal)
    written = b""
    # Linux ends a terminal's output with an error.
    with suppress(OSError):
        while part := os.read(screen, 4096):
            written += part
    os.close(screen)
    assert process.wait() == 0
    assert written.count(b"a line\r\n") == 100
    assert b"halfa line" not in written
    erase_line = r"\x1b\[2K"
    assert re.search(
        rf"{erase_line}\[red\]from a job\r\n\[bold\]run .*━.* half.*still a terminal: True",
        written.decode(),
        re.S,
    )
