"""The short cut for spliced layers, against torch's own convolution in double precision."""

import numpy as np
import pytest
import torch
from models.example_networks import padded, random_network, shipped
from torch.nn import functional

from xvecflow.models.xconfig.cpu.winograd import Splice, convolve, even_splice, transform_weights
from xvecflow.models.xconfig.graph import build_graph
from xvecflow.models.xconfig.interpreter import network as network_module


def assert_near(found, expected, share):
    assert found.shape == expected.shape
    assert (found - expected).norm() <= share * expected.norm()


@pytest.mark.parametrize("seed", range(30))
def test_values_and_gradients_are_those_of_a_convolution(seed):
    random, _ = np.random.default_rng(seed), torch.manual_seed(seed)
    batch, given, dim, step = random.integers(1, 6, 4).tolist()
    taps = int(random.integers(2, 4))
    time = (taps - 1) * step + int(random.integers(1, 50))
    shapes = (batch, time, given), (dim, taps * given), (dim,)
    ours = [torch.randn(shape, requires_grad=True) for shape in shapes]
    frames, weight, bias = exact = [each.detach().double().requires_grad_() for each in ours]

    splice = Splice(taps, step)
    found = convolve(ours[0], transform_weights(ours[1], splice), ours[2], splice)
    filters = weight.unflatten(1, (taps, given)).mT
    expected = functional.conv1d(frames.mT, filters, bias, dilation=step).mT
    slope = torch.randn_like(found)
    found.backward(slope)
    expected.backward(slope.double())

    assert_near(found, expected, 5e-6)
    for one, other in zip(ours, exact, strict=True):
        assert_near(one.grad, other.grad, 1e-5)


@pytest.mark.parametrize(
    ("descriptor", "expected"),
    [
        ("Append(-2,0,2)", Splice(3, 2)),
        ("Append(1,4)", Splice(2, 3)),
        ("Append(-3,0,2)", None),
        ("Append(2,0,-2)", None),
        ("Append(0,0)", None),
        ("Append(-2,-1,0,1,2)", None),
        ("Append(a@-1, b, b@1)", None),
        ("Append(b@-1, Scale(2, b), b@1)", None),
        ("Append(Sum(b@-1, b), b@1)", None),
        ("Append(input@-1, input, input@1)", None),
    ],
)
def test_only_even_splices_of_one_wide_node_qualify(descriptor, expected):
    text = f"""
    input name=input
    affine-layer name=a dim=128
    affine-layer name=b dim=128
    affine-layer name=c dim=128 input={descriptor}
    stats-layer name=stats config=mean(0:1:1:999)
    output-layer name=output
    """
    assert even_splice(build_graph(text, "t", feat_dim=7, num_targets=2).nodes["c"]) == expected


@pytest.mark.parametrize(("name", "layers"), [("small", 2), ("ftdnn", 4)])
def test_a_padded_batch_gives_what_splicing_gives(name, layers, monkeypatch):
    network, calls = random_network(shipped(name)), []
    monkeypatch.setattr(
        network_module, "convolve", lambda *given: calls.append(1) or convolve(*given)
    )
    lengths = [150, 131, 97]
    features = padded(lengths)
    with torch.no_grad():
        (found,) = network(features, torch.tensor(lengths))
        used = len(calls)
        (expected,) = network.double()(features.double(), torch.tensor(lengths))
    assert used == len(calls) >= layers
    assert_near(found, expected, 1e-4)
