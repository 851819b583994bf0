"""Jobs that run side by side, on GPUs that are only counted."""

import os
import select
import subprocess
import sys

import pytest
import torch

from xvecflow.hardware.device import open_device
from xvecflow.hardware.gpu_claims import claim_gpus

JOB = """
import logging, sys
from xvecflow.hardware.gpu_claims import claim_gpus
logging.basicConfig(stream=sys.stdout, format="%(message)s")
with claim_gpus(int(sys.argv[1]), int(sys.argv[2])) as gpus:
    print(",".join(gpu.name for gpu in gpus), flush=True)
    sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("CUDA_VISIBLE_DEVICES", "SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def start():
    jobs = []

    def start_job(needed, visible, **variables):
        command = [sys.executable, "-c", JOB, str(needed), str(visible)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        jobs.append(subprocess.Popen(command, env=os.environ | variables, **pipes))
        return jobs[-1]

    yield start_job
    for job in jobs:
        with job:
            job.kill()


def said(job):
    assert select.select([job.stdout], [], [], 60)[0], "the job hangs"
    return job.stdout.readline().decode().strip()


def test_jobs_get_a_gpu_each_and_a_killed_one_frees_its_own(start):
    jobs = [start(1, 3) for _ in range(3)]
    names = [said(job) for job in jobs]
    assert sorted(names) == ["0", "1", "2"]
    fourth = start(1, 3)
    assert "waiting for 1 to be free" in said(fourth)
    jobs[1].kill()
    assert said(fourth) == names[1]


def test_jobs_that_need_all_gpus_do_not_each_take_a_part(start):
    with claim_gpus(1, 2):
        with claim_gpus(1, 2):
            first = start(2, 2)
            assert "waiting" in said(first)
        second = start(2, 2)
        assert "waiting" in said(second)
    assert said(first) == "0,1"
    first.stdin.close()
    assert said(second) == "0,1"


def test_visible_devices_name_the_gpus(start):
    assert said(start(1, 2, CUDA_VISIBLE_DEVICES="3,5")) == "3"
    assert said(start(2, 3, CUDA_VISIBLE_DEVICES="MIG-a/1/0, 3, 5")) == "MIG-a/1/0,5"


def test_gpus_that_slurm_assigned_are_just_used(start, tmp_path):
    jobs = [start(1, 1, CUDA_VISIBLE_DEVICES="0", SLURM_JOB_ID=job) for job in "12"]
    assert [said(job) for job in jobs] == ["0", "0"]
    assert not any(tmp_path.iterdir())


def test_local_jobs_divide_the_gpus_of_their_own_allocation(start):
    names = [said(start(1, 2, CUDA_VISIBLE_DEVICES="0,1", SLURM_JOB_ID=job)) for job in "112"]
    assert names == ["0", "1", "0"]


def test_a_job_opens_a_gpu_that_is_free_and_then_gives_it_back(start, monkeypatch):
    chosen = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    assert said(start(1, 2)) == "0"
    with open_device("auto") as device:
        assert (device, chosen) == (torch.device("cuda:1"), [1])
        waiting = start(1, 2)
        assert "waiting" in said(waiting)
    assert said(waiting) == "1"


def test_jobs_share_gpus_evenly_when_asked_to(start):
    names = [said(start(1, 2, XVECFLOW_JOBS_PER_GPU="2")) for _ in range(4)]
    assert names == ["0", "1", "0", "1"]
    assert "waiting" in said(start(1, 2, XVECFLOW_JOBS_PER_GPU="2"))
