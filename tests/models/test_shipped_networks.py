import re

import pytest
import torch
from models.example_networks import SHIPPED, padded, random_network, shipped
from torch.utils.flop_counter import FlopCounterMode

from xvecflow.models.xconfig.cpu.winograd import Splice
from xvecflow.models.xconfig.graph import build_graph
from xvecflow.models.xconfig.interpreter.network import Network
from xvecflow.models.xconfig.spec import XconfigSpec

EVERY_NETWORK = pytest.mark.parametrize("name", sorted(path.stem for path in SHIPPED.iterdir()))


def graph_of(name, feat_dim=80, num_targets=None):
    return build_graph(shipped(name), name, feat_dim=feat_dim, num_targets=num_targets)


def narrowed(name):
    """The same wiring at a size that is quick to run."""
    text = re.sub(r"(bottleneck-dim|cell-dim|channels)=\d+", r"\1=8", shipped(name))
    return re.sub(r" dim=\d+", " dim=16", text)


@pytest.mark.parametrize(
    ("name", "millions"), [("ecapa512", "6.19"), ("ecapa1024", "14.65"), ("resnet34", "6.63")]
)
def test_parameter_counts_are_wespeakers(name, millions):
    assert str(graph_of(name).parameters / 1e6).startswith(millions)


@pytest.mark.parametrize(
    ("name", "layer", "dim"),
    [
        ("ftdnn", "tdnn11.affine", 512),
        ("tdnn-lstm", "tdnn6.affine", 512),
        ("tdnn-attention", "tdnn7.affine", 512),
        ("ecapa512", "embedding", 192),
        ("ecapa1024", "embedding", 192),
        ("resnet34", "embedding", 256),
    ],
)
@pytest.mark.parametrize("feat_dim", [1, 23, 80])
def test_auto_finds_the_embedding_at_any_feature_size(name, layer, dim, feat_dim):
    graph = graph_of(name, feat_dim)
    assert XconfigSpec.of(graph).choose_layers(["auto"], "extract") == [layer]
    assert (graph.find(layer).dim, graph.warnings) == (dim, ())


@EVERY_NETWORK
def test_parameters_and_work_are_what_torch_counts(name, monkeypatch):
    graph = graph_of(name, feat_dim=30, num_targets=5)
    with torch.device("meta"):
        network = Network(graph).eval()
    assert graph.parameters == sum(each.numel() for each in network.parameters())
    if name == "tdnn-lstm":
        # A meta LSTM is unrolled in Python, frame by frame.
        network = Network(graph).eval()
        monkeypatch.setattr(Splice, "is_worthwhile", lambda *_: False)
    # The counter cannot see into oneDNN's LSTM.
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    with FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, 304, 30, device=network.classifier.weight.device))
    assert graph.multiply_adds == pytest.approx(counter.get_total_flops() / 2 / 304, rel=0.1)


@EVERY_NETWORK
def test_a_padded_batch_equals_solo_and_a_step_lowers_the_loss(name):
    network = random_network(narrowed(name))
    lengths = [57, 50, 49, 41, network.graph.receptive_field]
    features = padded(lengths)
    with torch.no_grad():
        alone = [network(row[None, :n])[0] for row, n in zip(features, lengths, strict=True)]
        (together,) = network(features, torch.tensor(lengths))
    torch.testing.assert_close(together, torch.cat(alone), rtol=1e-5, atol=1e-5)

    def loss():
        scores = network.classifier(network.train()(features[:4, :41])[0])
        return torch.nn.functional.cross_entropy(scores, torch.arange(4))

    before = loss()
    before.backward()
    with torch.no_grad():
        for each in network.parameters():
            each -= 0.01 * each.grad
    network.constrain()
    assert loss() < before
