import copy

import pytest
import torch
from models.example_networks import DIM, padded, random_network

from xvecflow.models.xconfig.layer_types import LAYER_TYPES

# Each type runs once with every string of options here, or with none.
OPTIONS = {
    "relu-batchnorm-dropout-layer": ["dropout-proportion=0"],
    "relu-dropout-layer": ["dropout-proportion=0"],
    "batchnorm-component": ["", "learn-scale=true"],
    "tdnnf-layer": ["bottleneck-dim=4 time-stride=2", "bottleneck-dim=4 input=Append(-1,1)"],
    "conv1d-layer": ["dim=6 kernel-size=5 dilation=2"],
    "se-res2-layer": ["groups=4 dilation=3 bottleneck-dim=5"],
    "conv2d-layer": ["channels=3 kernel-size=5 stride=3"],
    "resnet-layer": ["channels=3 blocks=2 stride=2"],
    "mean-norm-layer": ["", "variance=true"],
    "plain-lstm-layer": ["cell-dim=5"],
    "plain-blstm-layer": ["cell-dim=5"],
    "stats-layer": ["config=mean+stddev(0:1:1:99)"],
    "attentive-stats-layer": ["global-context=true", "heads=2 bottleneck-dim=3"],
}
LINES = [
    f"{kind} name=tested {options}" for kind in LAYER_TYPES for options in OPTIONS.get(kind, [""])
]


@pytest.fixture(params=LINES)
def network(request):
    """The layer after one that shortens its input and fills the padding with its bias."""
    pooling = "stats-layer name=stats config=mean+stddev(0:1:1:99)"
    return random_network(
        "input name=input\n"
        "tanh-layer name=first dim=12 input=Append(-2,0,1)\n"
        f"{request.param}\n"
        f"{'' if 'stats' in request.param else pooling}\n"
        "affine-layer name=embedding dim=6\n"
        "output-layer name=output"
    )


def test_a_padded_batch_gives_each_utterance_its_solo_xvector(network):
    lengths = [24, network.graph.receptive_field, 17, 18, 19]
    features = padded(lengths)
    alone = torch.cat([network(row[None, :n])[0] for row, n in zip(features, lengths, strict=True)])
    assert alone.isfinite().all()
    real = ~features.isnan().any(2)
    for given in (torch.tensor(lengths), real, real.long(), real.to(torch.uint8)):
        torch.testing.assert_close(network(features, given)[0], alone, rtol=0, atol=1e-5)


def test_padding_changes_no_gradient_or_statistic(network):
    plain = network.double().train()
    masked = copy.deepcopy(plain)
    features = padded([17, 17, 17, 26])[:3].double()
    plain(features[:, :17])[0].sin().sum().backward()
    masked(features, torch.tensor([17, 17, 17]))[0].sin().sum().backward()
    torch.testing.assert_close(masked.state_dict(), plain.state_dict())
    for ours, expected in zip(masked.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, expected.grad)


@pytest.mark.parametrize("mixed", [False, True], ids=["float32", "bf16"])
def test_every_parameter_gets_a_finite_gradient(network, mixed):
    shortest, features = network.graph.receptive_field, torch.randn(3, 20, DIM)
    real = torch.arange(20) < torch.tensor([[20], [shortest], [13]])
    network.train()
    for inputs in [
        (features,),
        (features[:, :shortest],),
        (features, real),
        (features, real.int()),
    ]:
        network.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
            scores = network.classifier(network(*inputs)[0])
            loss = torch.nn.functional.cross_entropy(scores, torch.arange(3))
        loss.backward()
        assert all(each.grad.isfinite().all() for each in network.parameters())
        assert next(network.parameters()).grad.any() or inputs[0].shape[1] == shortest


def test_the_graph_counts_torchs_parameters(network):
    assert network.graph.parameters == sum(each.numel() for each in network.parameters())


def test_no_value_is_read_on_the_host(network):
    """Meta tensors hold no values, so any read that would stall a GPU raises."""
    network.train().to("meta")
    for lengths in (None, torch.tensor([12, 9])):
        assert network(torch.empty(2, 12, DIM, device="meta"), lengths)[0].shape == (2, 6)
    network.constrain()
