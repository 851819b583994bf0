"""Runs that are killed, or run out of disk, and are then repeated."""

import contextlib
import os
import random
import resource
import signal
import subprocess
import time

import pytest
from projects import QUICK, Project, voices


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    voices(folder / "train", 8)
    voices(folder / "test", 3, 100)
    return QUICK | {
        "datasets": {name: str(folder / name) for name in ("train", "test")},
        "train": QUICK["train"] | {"epochs": 40, "checkpoint_minutes": 0.002},
        "backends": {"cosine": {}},
    }


@pytest.fixture(scope="module")
def undisturbed(config, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("undisturbed"), config)
    project.run("scores")
    return project


def outcome(project):
    return (project.results / "models/default/weights.safetensors").read_bytes(), project.scores()


def interrupt(project, pattern, delay, number, whole_group=True):
    """Start the run, and signal it a moment after a file of the pattern is written."""

    def newest():
        times = []
        for path in project.results.glob(pattern):
            with contextlib.suppress(FileNotFoundError):
                times.append(path.stat().st_mtime_ns)
        return max(times, default=0)

    before = newest()
    with (project.folder / "interrupted.log").open("w") as log:
        process = subprocess.Popen(
            project.command("scores"),
            cwd=project.folder,
            stdout=log,
            stderr=log,
            start_new_session=True,
            # A shell's background jobs inherit an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    while newest() == before:
        assert process.poll() is None, (project.folder / "interrupted.log").read_text()
        time.sleep(0.005)
    time.sleep(delay)
    (os.killpg if whole_group else os.kill)(process.pid, number)
    process.wait(300)
    if number == signal.SIGKILL:
        project.run("--unlock")


def test_kills_all_along_a_run_change_nothing(config, undisturbed, tmp_path):
    project, seeded = Project(tmp_path, config), random.Random(3)
    checkpoint = "trained/*/checkpoints/step-*"
    for pattern, number in [
        ("logs/compute_features/*/*.log", signal.SIGKILL),
        ("logs/augment/*/*.log", signal.SIGINT),
        ("logs/make_egs/*.log", signal.SIGKILL),
        (checkpoint, signal.SIGKILL),
        (checkpoint, signal.SIGINT),
        (checkpoint, signal.SIGTERM),
        ("logs/extract_xvectors/*/*/*.log", signal.SIGKILL),
    ]:
        interrupt(project, pattern, seeded.uniform(0, 0.05), number)
        assert not (project.results / "scores/default/tdnn6.affine/cosine/test.txt").exists()
    (log,) = project.results.glob("logs/train_network/*.log")
    assert "Resuming from step" in log.read_text()
    project.run("scores")
    assert outcome(project) == outcome(undisturbed)


def test_a_trainer_that_outlives_snakemake_is_not_disturbed(config, undisturbed, tmp_path):
    project = Project(tmp_path, config)
    interrupt(project, "logs/train_network/*.log", 0, signal.SIGKILL, whole_group=False)
    project.run("scores")
    assert outcome(project) == outcome(undisturbed)
    assert len(project.table("models/default/history.tsv")) == 40


def test_a_full_disk_and_a_truncated_shard_are_named(config, undisturbed, tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    project = Project(tmp_path, config)
    output = project.run("features", succeeds=False, preexec_fn=limit_files)
    assert "1-of-1.feats: cannot be written: File too large" in output[-600:]
    assert not any(path.is_file() for path in (project.results / "features").rglob("*"))

    project.run("egs")
    (shard,) = project.results.glob("features/*augmented*/*.feats")
    os.truncate(shard, 5000)
    output = project.run("scores", succeeds=False)
    assert f"{shard.relative_to(tmp_path)}: is truncated or damaged" in output[-600:]
    shard.unlink()
    project.run("scores")
    assert outcome(project) == outcome(undisturbed)


def test_features_are_shared_through_snakemakes_cache(config, tmp_path):
    (tmp_path / "cache").mkdir()
    shards = []
    for name in ("first", "second"):
        project = Project(tmp_path / name, config | {"shards": 2})
        project.run("features", "--cache", env={"SNAKEMAKE_OUTPUT_CACHE": str(tmp_path / "cache")})
        files = sorted(project.results.glob("features/*/*.feats"))
        shards.append([path.resolve() for path in files])
    assert shards[0] == shards[1]
    assert len({path.read_bytes() for path in shards[1]}) == 6
    assert not any(log.read_text() for log in project.results.glob("logs/compute_features/*/*"))
