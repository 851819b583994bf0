"""What can be known of several ranks without starting them."""

import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from training.jobs import XCONFIG, Job, small_corpus
from xvecflow.training.parallel.messages import Message, outcome_of

from xvecflow.config import gpu
from xvecflow.config.training import TrainSettings
from xvecflow.config.validation import validate
from xvecflow.errors import InputError
from xvecflow.models.xconfig.graph import build_graph
from xvecflow.models.xconfig.interpreter.network import Network
from xvecflow.training.learner import Learner
from xvecflow.training.parallel import lifeline, node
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
    assert TrainSettings(batch_size=8, ranks=4).of_result() == {"batch_size": 8}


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
    def torchrun(command, listener, noise, variables, takes_sigterm):
        listener(Message("input", variables["CUDA_VISIBLE_DEVICES"]))

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(node, "supervise", torchrun)
    monkeypatch.setattr(gpu, "gpu_count", lambda: 3)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6,7")
    with node.claim_gpus(1, 3), pytest.raises(InputError, match=r"^6,7$"):
        Job(tmp_path, corpus, ranks=2, device="cuda").run_here()


def failing(error):
    def work():
        raise error

    return outcome_of(work)


LOST = RuntimeError("[gloo/transport/tcp/pair.cc:547] Connection closed by peer")


@pytest.mark.parametrize(
    ("errors", "message"),
    [
        ([LOST, InputError("a.feats: is truncated")], "^a.feats: is truncated$"),
        ([LOST, MemoryError("9 GB\nadvice")], "^Rank 1 of 2 failed: MemoryError: 9 GB\nThe ranks"),
        ([LOST, LOST], "^The ranks cannot reach one another: .*closed by peer"),
        ([], r"^One of the 2 ranks died, or they could not be started\. .*ranks\.log"),
    ],
)
def test_the_cause_is_told_from_its_effects(corpus, tmp_path, monkeypatch, errors, message):
    def run_node(job, listener, noise, meeting):
        for rank, error in enumerate(errors):
            listener(failing(error)._replace(rank=rank))

    monkeypatch.setattr(node, "run_node", run_node)
    with pytest.raises(InputError, match=message):
        Job(tmp_path, corpus, ranks=2).run_here()
    assert not (tmp_path / "trained" / "finished").exists()


def test_a_child_that_will_not_stop_is_killed(tmp_path, monkeypatch):
    monkeypatch.setattr(lifeline, "_SECONDS_TO_END", 0.2)
    stubborn = (
        "import time; from xvecflow.training.parallel.messages import *;"
        "print('noise', flush=True); send(Message('fault')); time.sleep(120)"
    )
    heard, noise = [], tmp_path / "noise"
    with noise.open("wb") as file:
        command = [sys.executable, "-c", stubborn]
        status = lifeline.supervise(command, heard.append, file, variables={}, takes_sigterm=False)
    assert (status, noise.read_text()) == (-9, "noise\n")
    assert [message.kind for message in heard] == ["fault"]
