import numpy as np
import pytest
import torch
from models.example_networks import SHIPPED, SMALL_MODULES, shipped, small_module
from torch.nn.utils import parameters_to_vector
from training.jobs import EVERYTHING, XCONFIG, Job, small_corpus

from xvecflow.config.training import TrainSettings
from xvecflow.egs.batches import Batch
from xvecflow.formats.tsv import read_tsv
from xvecflow.models.xconfig.graph import build_graph
from xvecflow.models.xconfig.interpreter.network import Network
from xvecflow.training.learner import Learner
from xvecflow.training.loader import HostBatch, draw_masks
from xvecflow.training.ranks import Ranks
from xvecflow.training.schedule import StepValues

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

GPU = torch.device("cuda", 0)
OPTIMIZERS = pytest.mark.parametrize("optimizer", ["adamw", "muon", "sgd"])
CONSTRAINED = XCONFIG.replace(
    "stats-layer", "linear-component name=narrow dim=12 orthonormal-constraint=-1\nstats-layer"
)
# Chunks and frames: two lengths in turn, and then a larger batch.
SHAPES = [(16, 48), (16, 64)] * 3 + [(24, 48), (24, 64)] * 3


class Killed(BaseException):
    pass


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return small_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(autouse=True)
def _own_claims(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def stepped(xconfig, gpu_step, shapes=SHAPES, rate=0.002, ranks=None, **changes):
    """Return the learner, its losses and how far its weights moved. `xconfig` may name a module."""
    settings = TrainSettings(**EVERYTHING | changes, batch_size=16, gpu_step=gpu_step)
    torch.manual_seed(0)
    if xconfig in SMALL_MODULES:
        network = small_module(xconfig, dim=8, speakers=8)
    else:
        network = Network(build_graph(xconfig, "test", feat_dim=8, num_targets=8))
    learner, random = Learner(network, settings, GPU, ranks or Ranks()), np.random.default_rng(0)
    start, losses = parameters_to_vector(network.parameters()).detach(), []
    for step, (chunks, frames) in enumerate(shapes):
        levels = random.integers(256, size=(chunks, frames, 8), dtype=np.uint8)
        scales = random.random((chunks, 2, 8), np.float32) * np.float32([[-2], [0.01]])
        masks = draw_masks(settings.spec_augment, 0, step, levels.shape)
        batch = HostBatch.of(Batch(levels, scales, random.integers(8, size=chunks)), GPU, masks)
        values = StepValues(rate / (1 + step), 0.02 * step, 1 / (1 + step), 1.0)
        if gpu_step == "eager":
            # Python's floats are wider than those that a graph reads.
            values = StepValues(*torch.tensor(values, device=GPU))
        losses.append(learner.step(batch, values)[0])
        network.constrain()
    return learner, torch.stack(losses), parameters_to_vector(network.parameters()).detach() - start


@OPTIMIZERS
@pytest.mark.parametrize("loss", ["softmax", "aam"])
def test_graphed_steps_leave_exactly_the_state_of_eager_ones(optimizer, loss):
    eager, eager_losses, _ = stepped(CONSTRAINED, "eager", optimizer=optimizer, loss=loss)
    expected = eager.state()[0]
    graphed, losses, _ = stepped(CONSTRAINED, "auto", optimizer=optimizer, loss=loss)
    assert set(graphed.graphed.graphs) == {(24, 48, 8), (24, 64, 8)}
    torch.testing.assert_close(losses, eager_losses, rtol=0, atol=0)
    torch.testing.assert_close(graphed.state()[0], expected, rtol=0, atol=0)


@pytest.mark.parametrize("name", [*sorted(path.stem for path in SHIPPED.iterdir()), *SMALL_MODULES])
def test_every_network_is_captured_and_moves_as_it_does_eagerly(name, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    network = name if name in SMALL_MODULES else shipped(name)
    _, eager_losses, expected = stepped(network, "eager", SHAPES[:6], optimizer="muon")
    learner, losses, moved = stepped(network, "auto", SHAPES[:6], optimizer="muon")
    assert len(learner.graphed.graphs) == 2
    torch.testing.assert_close(losses, eager_losses, rtol=0.01, atol=0)
    assert (moved - expected).norm() < 0.02 * expected.norm()


def test_compiled_steps_move_as_eager_ones_do(caplog):
    text = CONSTRAINED.replace("proportion=0.1", "proportion=0")
    _, eager_losses, expected = stepped(text, "eager", SHAPES[:6], optimizer="sgd")
    learner, losses, moved = stepped(text, "compiled", SHAPES[:6], optimizer="sgd")
    assert len(learner.graphed.graphs) == 2
    assert "continues without" not in caplog.text
    torch.testing.assert_close(losses, eager_losses, rtol=0.03, atol=0)
    assert (moved - expected).norm() < 0.1 * expected.norm()


def test_several_ranks_take_compiled_steps(caplog, tmp_path):
    """NCCL refuses two ranks on one card, so this rank's group holds it alone."""
    text = CONSTRAINED.replace("proportion=0.1", "proportion=0")
    _, eager_losses, expected = stepped(text, "eager", SHAPES[:6], optimizer="sgd")
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/group", world_size=1, rank=0)
    try:
        learner, losses, moved = stepped(
            text, "compiled", SHAPES[:6], ranks=Ranks(0, 2), optimizer="sgd"
        )
    finally:
        torch.distributed.destroy_process_group()
    assert (learner.gpu_step, learner.graphed) == ("compiled", None)
    assert "continues without" not in caplog.text
    torch.testing.assert_close(losses, eager_losses, rtol=0.03, atol=0)
    assert (moved - expected).norm() < 0.1 * expected.norm()


def test_a_step_that_cannot_be_captured_goes_on_eagerly(monkeypatch, caplog):
    _, eager_losses, expected = stepped(XCONFIG, "eager")
    monkeypatch.setattr(Network, "_check", lambda _, features: features.sum().item())
    learner, losses, moved = stepped(XCONFIG, "graph")
    assert caplog.text.count("continues without CUDA graphs") == 1
    assert not learner.graphed.graphs
    torch.testing.assert_close((losses, moved), (eager_losses, expected), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("optimizer", "gpu_step", "dtype"),
    [(each, "auto", torch.bfloat16) for each in ("adamw", "muon", "sgd")]
    + [("muon", "eager", torch.bfloat16), ("adamw", "auto", torch.float16)],
)
def test_every_technique_at_once_learns_and_resumes(
    corpus, tmp_path, monkeypatch, caplog, optimizer, gpu_step, dtype
):
    monkeypatch.setattr("xvecflow.training.learner.training_dtype", lambda *_: dtype)
    settings = EVERYTHING | {"device": "cuda", "optimizer": optimizer, "gpu_step": gpu_step}
    whole, cut = (
        Job(tmp_path / name, corpus, CONSTRAINED, **settings, epochs=6) for name in ("whole", "cut")
    )
    *_, last = read_tsv(whole.run_here().folder / "model" / "history.tsv")
    assert float(last["heldout_accuracy"]) > 0.9
    step, taken = Learner.step, []

    def killed_once(*given):
        taken.append(None)
        if len(taken) == 30:
            raise Killed
        return step(*given)

    monkeypatch.setattr(Learner, "step", killed_once)
    with pytest.raises(Killed):
        cut.run_here()
    assert cut.saved_step == 22
    assert cut.run_here().weights == whole.weights
    assert "continues without" not in caplog.text
