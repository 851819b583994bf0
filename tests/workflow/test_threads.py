"""A job starts no more threads than its rule gives it."""

import os
from pathlib import Path

import pytest
from projects import QUICK, Project

# Loaded by every Python process of the run. A job's numerical libraries are asked as it ends.
PROBE = """
import atexit, os, sys

@atexit.register
def count_threads():
    if "/scripts/" in sys.argv[0]:
        import numpy

        numpy.ones((512, 512)) @ numpy.ones((512, 512))
        counts = [os.environ[name + "_NUM_THREADS"] for name in ("OMP", "MKL")]
        with open(os.environ["THREAD_COUNTS"], "a") as file:
            print(len(os.listdir("/proc/self/task")), *counts, file=file)
"""


@pytest.mark.skipif(not Path("/proc/self/task").is_dir(), reason="threads are counted in /proc")
def test_jobs_keep_to_one_thread_whatever_the_users_shell_asks_for(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(PROBE)
    voices = {"speakers": 2, "sessions": 2, "seconds": 1.5}
    datasets = {"train": {"synthetic": voices}, "test": {"synthetic": voices}}
    env = {f"{name}_NUM_THREADS": "8" for name in ("OMP", "OPENBLAS", "MKL")}
    env["THREAD_COUNTS"] = str(tmp_path / "counts")
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(tmp_path), os.getenv("PYTHONPATH")]))
    project = Project(tmp_path / "work", QUICK | {"datasets": datasets})
    project.run("all", "--until", "list_audio", cores=2, env=env)
    assert set((tmp_path / "counts").read_text().splitlines()) == {"1 1 1"}
