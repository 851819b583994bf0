"""Two ranks under torchrun, on the CPU. Each start costs seconds, so a test checks much."""

import os
import re
import shlex
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from training.jobs import EVERYTHING, PLAIN_XCONFIG, Job, small_corpus

from xvecflow.errors import InputError
from xvecflow.formats.tsv import read_tsv
from xvecflow.workflow.jobs.step import FAILURE_MARK

# Long enough to be interrupted several times.
LONG = {"ranks": 2, "epochs": 30, "loss": "am", "subcenters": 2, "average": 0.9}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return small_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="module")
def uninterrupted(corpus, tmp_path_factory):
    return Job(tmp_path_factory.mktemp("whole"), corpus, **LONG).run()


@pytest.fixture
def node_disks(tmp_path, monkeypatch):
    """Be in a Slurm job of two nodes, each with its own $NODE_DISK."""
    srun = tmp_path / "bin" / "srun"
    srun.parent.mkdir()
    fake = shlex.join([sys.executable, str(Path(__file__).with_name("fake_srun.py"))])
    srun.write_text(f'#!/bin/sh\nexec {fake} "$@"\n')
    srun.chmod(0o755)
    monkeypatch.setenv("PATH", str(srun.parent), prepend=os.pathsep)
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    monkeypatch.setenv("NODE_DISKS", str(tmp_path))
    disks = [tmp_path / "0", tmp_path / "1"]
    for disk in disks:
        disk.mkdir()
    return disks


def repeated_error(job):
    return job.log.read_text().partition(FAILURE_MARK)[2]


def assert_same_learning(job, reference):
    ours, theirs = (safetensors.numpy.load(each.weights) for each in (job, reference))
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=0, atol=5e-6, err_msg=name)
    ours, theirs = (read_tsv(each.folder / "model" / "history.tsv") for each in (job, reference))
    for row, expected in zip(ours, theirs, strict=True):
        for column in (
            column for column in expected if expected[column] and "second" not in column
        ):
            assert float(row[column]) == pytest.approx(
                float(expected[column]), rel=1e-4, abs=1e-6
            ), column


def test_two_uneven_shares_learn_what_one_rank_learns(corpus, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    # Only the leading rank's chunks choose among sub-centres.
    settings = EVERYTHING | {"loss": "aam", "subcenters": 1}
    two = Job(tmp_path / "two", corpus, PLAIN_XCONFIG, **settings, ranks=2, scratch=str(scratch))
    with two.started() as running:
        status, terminal = running.end()
    assert status == 0
    assert terminal.count("100%  epoch 3/3") == 1
    # The job writes the first and last of these, and rank 0 those between.
    logged = re.findall("copying|8 speakers|100%|done in", two.log.read_text())
    assert logged == ["copying", "8 speakers", "100%", "done in"]
    assert not any(scratch.iterdir())
    assert_same_learning(two, Job(tmp_path / "one", corpus, PLAIN_XCONFIG, **settings).run_here())


def test_stops_and_deaths_change_no_weight(corpus, uninterrupted, tmp_path):
    job = Job(tmp_path, corpus, **LONG, checkpoint_minutes=1e-4)

    with job.started() as running:
        running.wait_for_checkpoint()
        sockets = [each for process in running.family for each in process.net_connections()]
        assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
        assert running.rank(1).environ()["OMP_NUM_THREADS"] == "1"
        running.rank(1).kill()
        status, terminal = running.end()
    assert status == 1
    assert repeated_error(job).startswith("Rank 1 of 2 died")
    assert "Rank 1 of 2 died" in terminal
    assert "Traceback" not in terminal

    with job.started() as running:
        running.wait_for_checkpoint()
        running.process.kill()
        running.end()
    assert not (job.folder / "model").exists()

    step = job.saved_step
    assert job.run().weights == uninterrupted.weights
    assert f"Resuming from step {step} of 330" in job.log.read_text()
    assert [row["steps"] for row in read_tsv(job.folder / "model" / "history.tsv")] == ["11"] * 30


def test_after_sigterm_one_rank_goes_on_from_the_last_step(corpus, tmp_path, caplog):
    job = Job(tmp_path, corpus, **LONG)
    with job.started() as running:
        running.wait_for_checkpoint()
        before = job.saved_step
        running.process.terminate()
        status, terminal = running.end()
    assert status == 130
    assert terminal.endswith("Interrupted. Repeat the command to go on from here.\n")
    step = job.saved_step
    assert before < step < 330
    Job(tmp_path, corpus, **LONG | {"ranks": 1}).run_here()
    assert f"Resuming from step {step} of 330" in caplog.text
    *_, last = read_tsv(job.folder / "model" / "history.tsv")
    assert float(last["heldout_accuracy"]) > 0.9


def test_an_error_in_a_rank_is_the_usual_short_message(corpus, tmp_path):
    job = Job(tmp_path, corpus, ranks=2, lr=1e30)
    with job.started() as running:
        status, terminal = running.end()
    assert status == 1
    (message,) = repeated_error(job).splitlines()
    assert message.startswith("Training diverged")
    assert [line for line in terminal.splitlines() if not line.startswith("m [")] == [
        f"ERROR: {message}"
    ]


def test_two_nodes_stop_together_and_learn_as_one_does(corpus, uninterrupted, tmp_path, node_disks):
    job = Job(tmp_path, corpus, nodes=2, **LONG, scratch="$NODE_DISK")
    with job.started() as running:
        running.wait_for_checkpoint()
        assert [len(list(disk.iterdir())) for disk in node_disks] == [1, 1]
        before = job.saved_step
        os.killpg(running.process.pid, signal.SIGINT)
        status, _ = running.end()
    assert status == 130
    assert before < job.saved_step < 330
    assert job.run().weights == uninterrupted.weights
    assert not any(path for disk in node_disks for path in disk.iterdir())


def test_a_rank_that_dies_on_another_node_is_named(corpus, tmp_path, node_disks):
    job = Job(tmp_path, corpus, nodes=2, **LONG)
    with job.started() as running:
        running.wait_for_checkpoint()
        running.rank(1).kill()
        status, _ = running.end()
    assert status == 1
    assert repeated_error(job).startswith("Rank 1 of 2 died (SIGKILL)")


def test_a_node_that_cannot_start_ends_the_others(corpus, tmp_path, node_disks):
    node_disks[1].rmdir()
    with pytest.raises(InputError, match=f"^train.scratch: '{node_disks[1]}' is not a folder"):
        Job(tmp_path, corpus, nodes=2, ranks=2, scratch="$NODE_DISK").run_here()
    assert not any(node_disks[0].iterdir())
