"""What can be known of several ranks without starting them."""

import os
import signal
import sys
import threading
import time

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import distributed
from torch.distributed.elastic.multiprocessing.errors import (
    ChildFailedError,
    ErrorHandler,
    ProcessFailure,
)
from training.jobs import XCONFIG, Job, small_corpus, wait_until

from xvecflow.config import gpu
from xvecflow.config.training import TrainSettings
from xvecflow.config.validation import validate
from xvecflow.errors import InputError
from xvecflow.models.xconfig.graph import build_graph
from xvecflow.models.xconfig.interpreter.network import Network
from xvecflow.training.learner import Learner
from xvecflow.training.parallel import agent, launch, processes
from xvecflow.training.ranks import Ranks


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return small_corpus(tmp_path_factory.mktemp("corpus"))


@given(st.integers(1, 40), st.integers(0, 100))
def test_the_shares_make_up_the_batch_and_differ_by_one_at_most(count, spare):
    size = 2 * count + spare
    shares = [Ranks(rank, count).rows(size) for rank in range(count)]
    assert [row for share in shares for row in share] == list(range(size))
    assert 2 <= min(map(len, shares)) >= max(map(len, shares)) - 1


def test_each_rank_needs_two_chunks_and_ranks_decide_no_result():
    with pytest.raises(InputError, match=r"batch_size \(7\) is shared among 4 ranks.* 8 or more"):
        validate(TrainSettings, {"batch_size": 7, "ranks": 4}, "my.yaml")
    assert TrainSettings(batch_size=8, ranks=4).cache_key_fields() == {"batch_size": 8}


def test_dropout_differs_by_seed_rank_and_step(monkeypatch):
    monkeypatch.setattr(Ranks, "replicate", lambda _, module, device: module)
    network = Network(build_graph(XCONFIG, "test", feat_dim=8, num_targets=3))
    features = torch.randn(4, 20, 8)

    def output(seed, rank, step):
        learner = Learner(network, TrainSettings(seed=seed), torch.device("cpu"), Ranks(rank, 2))
        learner.seed_dropout(step)
        return network(features)[0].detach().numpy().tobytes()

    assert output(0, 1, 0) == output(0, 1, 0)
    assert len({output(0, 0, 0), output(1, 0, 0), output(0, 1, 0), output(0, 0, 1)}) == 4


@pytest.mark.parametrize(
    ("gpus", "settings", "message"),
    [
        (2, {"ranks": 3, "device": "auto"}, "3 ranks on .* need a GPU each, and it shows 2"),
        (0, {"ranks": 2, "device": "cuda"}, "has no GPU"),
        (0, {"ranks": 3, "nodes": 2}, "does not divide evenly among 2 nodes"),
        (0, {"ranks": 2, "nodes": 2}, "2 nodes needs a Slurm job"),
    ],
)
def test_ranks_that_do_not_fit_are_refused(corpus, tmp_path, monkeypatch, gpus, settings, message):
    monkeypatch.setattr(gpu, "gpu_count", lambda: gpus)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match=message):
        Job(tmp_path, corpus, **settings).run_here()


def test_ranks_see_only_the_gpus_of_their_job(corpus, tmp_path, monkeypatch):
    def torchrun(command, variables, **_):
        raise InputError(variables["CUDA_VISIBLE_DEVICES"])

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(launch, "run_child", torchrun)
    monkeypatch.setattr(gpu, "gpu_count", lambda: 3)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6,7")
    with launch.claim_gpus(1, 3), pytest.raises(InputError, match=r"^6,7$"):
        Job(tmp_path, corpus, ranks=2, device="cuda").run_here()


LOST = RuntimeError("[gloo/transport/tcp/pair.cc:547] Connection closed by peer")
KILLED, TERMINATED = -signal.SIGKILL, -signal.SIGTERM
KILLED_AFTER_HANGING = object()


@pytest.mark.parametrize(
    ("endings", "message"),
    [
        ([LOST, InputError("a.feats: is truncated")], "^a.feats: is truncated$"),
        ([LOST, MemoryError("9 GB\nadvice")], "^Rank 1 of 2 failed: MemoryError: 9 GB\nThe ranks"),
        ([LOST, KILLED], r"^Rank 1 of 2 died \(SIGKILL\), perhaps for lack of memory"),
        ([TERMINATED, -signal.SIGSEGV], r"^Rank 1 of 2 died \(SIGSEGV\)\.\n"),
        ([KILLED_AFTER_HANGING, KILLED], "^Rank 1 of 2 died"),
        ([TERMINATED, LOST], "^Rank 1 of 2 lost contact .*closed by peer\n.*GLOO_SOCKET_IFNAME"),
        ([], r"^A node died, or the ranks could not be started\.\n.*ranks\.log"),
    ],
)
def test_the_error_names_the_cause_and_not_its_effects(
    corpus, tmp_path, monkeypatch, endings, message
):
    """Each rank ends with an exception or an exit code, which torch's own classes record."""
    failures = {}
    for rank, ending in enumerate(endings):
        error_file = str(tmp_path / f"error-{rank}.json")
        if isinstance(ending, Exception):
            monkeypatch.setenv("TORCHELASTIC_ERROR_FILE", error_file)
            ErrorHandler().record_exception(ending)
            failures[rank] = ProcessFailure(rank, 0, 1, error_file)
        elif ending is KILLED_AFTER_HANGING:
            failures[rank] = ProcessFailure(rank, 0, KILLED, error_file)
            failures[rank].timestamp += 30
        else:
            failures[rank] = ProcessFailure(rank, 0, ending, error_file)

    def run_node(job, reports, *_):
        if failures:
            agent.root_cause(ChildFailedError("rank", failures), 2).save(reports)
        return 1

    monkeypatch.setattr(launch, "_run_node", run_node)
    with pytest.raises(InputError, match=message):
        Job(tmp_path, corpus, ranks=2).run_here()
    assert not (tmp_path / "trained" / "finished").exists()


def test_of_several_nodes_the_one_at_fault_is_reported(tmp_path):
    folders = [tmp_path / "first", tmp_path / "others"]
    processes.Failure(processes.Cause.LOST_CONTACT, "Rank 0 lost contact").save(folders[0])
    processes.Failure(processes.Cause.DIED, "Rank 1 died").save(folders[1])
    assert processes.root_failure(folders).message == "Rank 1 died"


def test_a_child_that_will_not_stop_is_killed(tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "SECONDS_TO_STOP", 0.2)
    stubborn = (
        "import os, sys, time; print(os.getpid(), file=sys.stderr, flush=True); time.sleep(120)"
    )
    output = tmp_path / "output"

    def interrupt():
        wait_until(output.read_text)
        signal.raise_signal(signal.SIGTERM)

    started = time.monotonic()
    with output.open("wb") as file:
        threading.Thread(target=interrupt).start()
        command = [sys.executable, "-c", stubborn]
        with pytest.raises(KeyboardInterrupt):
            processes.run_child(command, stdout=None, stderr=file, variables={}, send_sigterm=False)
    assert time.monotonic() - started < 100
    with pytest.raises(ProcessLookupError):
        os.kill(int(output.read_text()), 0)


def test_gradients_with_the_channels_last_raise_no_warning(recwarn):
    network = torch.nn.Conv2d(16, 32, kernel_size=1, stride=2)
    maps = torch.ones(2, 16, 6, 6).contiguous(memory_format=torch.channels_last)
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    torch.set_warn_always(True)
    try:
        replica = Ranks(0, 2).replicate(network, torch.device("cpu"))
        replica(maps).sum().backward()
    finally:
        torch.set_warn_always(False)
        distributed.destroy_process_group()
    assert network.weight.grad.unique().tolist() == [2 * 3 * 3]
    assert not [each for each in recwarn if "strides" in str(each.message)]
