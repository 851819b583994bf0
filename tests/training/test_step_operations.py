"""What an eager step asks of a GPU, counted on a CPU under the same autocast."""

import runpy
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from models.example_networks import SMALL_MODULES, TANGLED, shipped, small_module
from torch.nn.utils import parameters_to_vector
from torch.utils._python_dispatch import TorchDispatchMode
from training.jobs import EVERYTHING

from xvecflow.config.training import TrainSettings
from xvecflow.egs.batches import Batch
from xvecflow.models.xconfig.graph import build_graph
from xvecflow.models.xconfig.interpreter.network import Network
from xvecflow.training.learner import Learner
from xvecflow.training.loader import HostBatch
from xvecflow.training.ranks import Ranks
from xvecflow.training.schedule import StepValues

CPU, DIM, SPEAKERS = torch.device("cpu"), 8, 4
VALUES = StepValues(0.001, 0.2, 0.5, 1.0)
# Each would wait for a GPU, or copy a Python value to it.
SYNCS = {"_local_scalar_dense", "nonzero", "equal", "masked_select", "_unique2", "lift_fresh"}


class Operations(TorchDispatchMode):
    """Counts those that launch kernels, which views do not."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name = operation.overloadpacket.__name__
        if name in SYNCS or not (operation.is_view or operation.namespace == "profiler"):
            self.counts[name] += 1
        return operation(*args, **kwargs or {})


def second_step(step):
    step()
    with Operations() as operations:
        step()
    return operations.counts


@pytest.fixture
def batch(monkeypatch):
    monkeypatch.setattr("xvecflow.training.learner.training_dtype", lambda *_: torch.bfloat16)
    levels = np.random.default_rng(0).integers(256, size=(2, 36, DIM), dtype=np.uint8)
    return HostBatch.of(Batch(levels, np.full((2, 2, DIM), 0.01, np.float32), np.arange(2)), CPU)


def xconfig_network(text):
    return Network(build_graph(text, "test", feat_dim=DIM, num_targets=SPEAKERS))


@pytest.mark.parametrize("name", ["tdnn", "ecapa512", "resnet34"])
def test_a_step_launches_hardly_more_than_the_plain_loop(batch, name):
    learner = Learner(xconfig_network(shipped(name)), TrainSettings(loss="aam"), CPU, Ranks())
    script = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "plain_networks.py")
    plain = script["PlainNetwork"](name, DIM, SPEAKERS)
    optimiser = torch.optim.AdamW(plain.parameters(), fused=True)
    features, speakers, _ = batch.to_device(CPU)

    def plain_step():
        optimiser.zero_grad()
        with torch.autocast("cpu"):
            loss = plain(features, speakers, VALUES.margin)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(plain.parameters(), 5.0)
        optimiser.step()

    ours, theirs = second_step(lambda: learner.step(batch, VALUES)), second_step(plain_step)
    assert ours.total() < 1.15 * theirs.total()


@pytest.mark.parametrize("name", ["tdnn-attention", "ftdnn", *SMALL_MODULES])
def test_a_step_never_waits_for_the_device(batch, name):
    is_module = name in SMALL_MODULES
    network = small_module(name, DIM, SPEAKERS) if is_module else xconfig_network(shipped(name))
    learner = Learner(network, TrainSettings(**EVERYTHING, batch_size=2), CPU, Ranks())
    assert network.replayable
    assert not SYNCS & set(second_step(lambda: learner.step(batch, VALUES)))


@pytest.mark.parametrize("layer", ["", "conv1d-layer name=wide dim=8 kernel-size=3 dilation=2\n"])
def test_convolutions_give_the_gradients_of_spliced_frames(monkeypatch, layer):
    text = TANGLED.replace("proportion=0.2", "proportion=0")
    network = xconfig_network(text.replace("stats-layer", f"{layer}stats-layer", 1)).double()
    features, direction = torch.randn(3, 30, DIM).double(), torch.randn(3, 8)

    def gradient():
        hidden = [each for name, each in network.named_parameters() if "classifier" not in name]
        loss = (network(features)[0] * direction).sum()
        return parameters_to_vector(torch.autograd.grad(loss, hidden))

    spliced = gradient()
    # Autocast leaves float64 as it is.
    with torch.autocast("cpu"), Operations() as operations:
        convolved = gradient()
    assert operations.counts["convolution"] == 2 + bool(layer)
    torch.testing.assert_close(convolved, spliced)
