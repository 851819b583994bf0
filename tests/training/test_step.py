"""What a step does beyond its loss: masks, the optimiser, constraints and the average."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.utils import parameters_to_vector
from torch.utils._python_dispatch import TorchDispatchMode
from training.jobs import EVERYTHING, XCONFIG, Job, small_corpus

from xvecflow.config.training import SpecAugmentSettings, TrainSettings
from xvecflow.egs.batches import Batches
from xvecflow.models.weights import load_network
from xvecflow.models.xconfig.graph import build_graph
from xvecflow.models.xconfig.interpreter.network import Network
from xvecflow.training.learner import Learner
from xvecflow.training.loader import HostBatch, apply_masks, draw_masks
from xvecflow.training.optimiser import Optimiser
from xvecflow.training.ranks import Ranks
from xvecflow.training.schedule import StepValues

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return small_corpus(tmp_path_factory.mktemp("corpus"))


@given(st.integers(0, 99), st.integers(0, 3), st.integers(0, 3), st.integers(1, 30))
def test_masks_zero_their_own_frames_and_bins_and_nothing_else(step, times, bands, most):
    settings = SpecAugmentSettings(time_masks=times, frequency_masks=bands, max_frames=most)
    masks, expected = draw_masks(settings, 0, step, (5, 40, 12)), np.ones((5, 40, 12))
    for chunk, (over_time, over_bins) in zip(expected, masks, strict=True):
        for start, stop in over_time[:times]:
            assert 1 <= len(chunk[start:stop]) == stop - start <= min(most, 20)
            chunk[start:stop] = 0
        for start, stop in over_bins[:bands]:
            assert 1 <= len(chunk.T[start:stop]) == stop - start <= 6
            chunk[:, start:stop] = 0
    masked = apply_masks(torch.ones(5, 40, 12), torch.from_numpy(masks))
    np.testing.assert_array_equal(masked, expected)


def test_masks_differ_by_seed_and_step_and_spare_some_chunks():
    settings = SpecAugmentSettings(time_masks=1, probability=0.6)
    drawn = [draw_masks(settings, *key, (2000, 40, 12)) for key in [(0, 0), (0, 1), (1, 0)]]
    assert len({masks.tobytes() for masks in drawn}) == 3
    starts, stops = drawn[0][:, 0, 0].T
    assert np.mean(stops > starts) == pytest.approx(0.6, abs=0.04)
    assert (starts.min(), stops.max()) == (0, 40)


def test_training_sees_the_masks(corpus, tmp_path):
    plain = Job(tmp_path / "plain", corpus, epochs=0.2).run_here()
    masked = Job(tmp_path / "masked", corpus, epochs=0.2, spec_augment={"time_masks": 1})
    assert masked.run_here().weights != plain.weights


def test_sgd_follows_nesterovs_formula():
    weight = torch.nn.Parameter(torch.tensor([1.0, -2.0]))
    settings = TrainSettings(optimizer="sgd", momentum=0.8, weight_decay=0.1)
    optimiser = Optimiser({"weight": weight}, (), settings, torch.GradScaler("cpu", enabled=False))
    expected, velocity = np.array([1.0, -2.0]), 0
    for rate in (0.1, 0.3, 0.2):
        optimiser.step(weight.square().sum() / 2, rate)
        gradient = expected + 0.1 * expected
        velocity = 0.8 * velocity + gradient
        expected -= rate * (gradient + 0.8 * velocity)
    np.testing.assert_allclose(weight.detach(), expected, rtol=1e-5)


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.names.append(operation.overloadpacket.__name__)
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize(("optimizer", "loss"), [("adamw", "am"), ("muon", "aam"), ("sgd", "aam")])
def test_a_step_takes_tensors_for_its_values_and_reads_none(corpus, optimizer, loss):
    settings = TrainSettings(**EVERYTHING | {"loss": loss, "batch_size": 8}, optimizer=optimizer)
    masks = draw_masks(settings.spec_augment, 0, 0, (8, 20, 8))
    batch = HostBatch.of(Batches(corpus["egs"], corpus["shards"], 8).at_step(0), CPU, masks)
    states = []
    for kind in (float, torch.tensor):
        torch.manual_seed(0)
        network = Network(build_graph(XCONFIG, "test", feat_dim=8, num_targets=8))
        learner, seen = Learner(network, settings, CPU, Ranks()), []
        for numbers in [(0.01, 0.0, 0.0, 1.0), (0.02, 0.1, 1.0, 0.9), (0.005, 0.3, 0.5, 1.1)]:
            values = StepValues(*map(kind, numbers))
            with Operations() as operations:
                learner.step(batch, values)
            seen.append(operations.names)
        states.append(learner.state()[0])
    torch.testing.assert_close(*states, rtol=1e-3, atol=1e-4)
    assert seen[1] == seen[2]
    assert not {"_local_scalar_dense", "nonzero", "masked_select", "equal"} & set(seen[2])


def test_constraints_follow_every_fourth_step(corpus, tmp_path, monkeypatch):
    events, step = [], Learner.step
    monkeypatch.setattr(Learner, "step", lambda *given: events.append("s") or step(*given))
    monkeypatch.setattr(Network, "constrain", lambda _: events.append("C"))
    Job(tmp_path, corpus, epochs=1).run_here()
    assert "".join(events) == "ssssCssssCsss"


def test_the_model_is_the_mean_of_the_last_weights_with_its_own_statistics(
    corpus, tmp_path, monkeypatch
):
    weights, step = [], Learner.step

    def recorded(learner, *given):
        result = step(learner, *given)
        weights.append(parameters_to_vector(learner.network.parameters()).detach())
        return result

    monkeypatch.setattr(Learner, "step", recorded)
    job = Job(tmp_path, corpus, epochs=4, average=0.75, lr_decay="constant").run_here()
    network = load_network(job.folder / "model")
    mean = torch.stack(weights[11:]).mean(0)
    assert len(weights) == 44
    torch.testing.assert_close(parameters_to_vector(network.parameters()), mean)

    # In use, each batch norm's output is centred.
    outputs = {each: [] for each in network.modules() if hasattr(each, "running_mean")}
    for norm, means in outputs.items():
        norm.register_forward_hook(
            lambda _, __, out, means=means: means.append(out.flatten(0, -2).mean(0))
        )
    batches = Batches(corpus["egs"], corpus["shards"], 15)
    with torch.no_grad():
        for number in range(44):
            network(HostBatch.of(batches.at_step(number), CPU).to_device(CPU)[0])
    assert len(outputs) == 2
    assert all(torch.stack(means).mean(0).abs().max() < 0.1 for means in outputs.values())
