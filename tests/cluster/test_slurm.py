"""The recipe on a real Slurm. Its GPU is a fake one, so the networks run on the CPU."""

import os
import re
import subprocess
import time

import pytest
from projects import QUICK, ROOT, Project, voices

PROFILE = ("--profile", ROOT / "profiles/slurm", "--seconds-between-status-checks", "1")
PROFILE += ("--slurm-init-seconds-before-status-checks", "1")
# This Slurm keeps no accounts. One test says so, and the other leaves the workflow to find out.
SQUEUE = ("--slurm-status-command", "squeue")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slurm")
    voices(folder / "train", 8)
    voices(folder / "test", 3, 100)
    config = QUICK | {
        "datasets": {"train": "train", "test": "test"},
        "egs": {"packed": True},
        "train": {"epochs": 60, "batch_size": 16, "scratch": str(tmp_path_factory.mktemp("node"))},
        "backends": {"cosine": {}},
    }
    return Project(folder, config)


def submitted(slurm):
    """Return every job so far, oldest first."""
    fields = ("id", "rule", "partition", "state", "memory", "limit", "nodes")
    command = ["squeue", "--noheader", "--states=all", "--sort=i", "--format=%i %k %P %T %m %l %D"]
    lines = subprocess.check_output(command, env=os.environ | slurm, text=True).splitlines()
    jobs = [dict(zip(fields, line.split(), strict=True)) for line in lines]
    return [job | {"rule": re.match("rule_(.*?)(_wildcards|$)", job["rule"])[1]} for job in jobs]


def test_the_recipe_survives_a_cancelled_training_job(slurm, project):
    log = project.folder / "run.log"
    with log.open("w") as file:
        command = project.command(*PROFILE, *SQUEUE, cores=None)
        run = subprocess.Popen(
            command, cwd=project.folder, env=os.environ | slurm, stdout=file, stderr=file
        )
    try:
        while not any(project.results.glob("trained/*/checkpoints/step-*")):
            assert run.poll() is None, log.read_text()
            time.sleep(0.02)
        subprocess.run(["scancel", "--partition=gpu"], env=os.environ | slurm, check=True)
        assert run.wait(600) == 0, log.read_text()
    finally:
        run.kill()

    assert [row["trials"] for row in project.table("metrics.tsv")] == ["test"]
    assert len(project.table("models/default/history.tsv")) == 60
    (training_log,) = project.results.glob("logs/train_network/*.log")
    assert "Resuming from step" in training_log.read_text()
    during, _, closing = log.read_text().partition("Report: ")
    assert "Error in rule train_network" in during
    assert "has been submitted" not in during
    assert re.search(r"^training default \[#+\] 100%", during, re.M)
    assert "WARNING: Resuming from step" in closing
    jobs = submitted(slurm)
    cancelled, retried = (job for job in jobs if job["rule"] == "train_network")
    assert (cancelled["state"], retried["state"]) == ("CANCELLED", "COMPLETED")
    assert int(retried["memory"][:-1]) > int(cancelled["memory"][:-1])
    assert (cancelled["limit"], retried["limit"]) == ("16:00", "31:00")
    on_gpu = {job["rule"] for job in jobs if job["partition"] == "gpu"}
    assert on_gpu == {"train_network", "extract_xvectors"}
    assert {"check_data", "publish_model", "write_metrics"}.isdisjoint(job["rule"] for job in jobs)
    assert project.would_run() == {}


def test_two_nodes_without_a_gpu_train_one_model(slurm, project):
    project.config |= {
        "train": {"epochs": 2, "batch_size": 16, "device": "cpu", "ranks": 2},
        "cluster": {"cpu_partition": "both", "ranks_per_node": 1, "training_cores": 1},
    }
    project.run("train", *PROFILE, cores=None, env=slurm, timeout=600)
    last = submitted(slurm)[-1]
    assert (last["rule"], last["partition"], last["nodes"]) == ("train_network", "both", "2")
    assert len(project.table("models/default/history.tsv")) == 2
