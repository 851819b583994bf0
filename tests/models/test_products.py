"""oneDNN's products, whatever CPU this is, against torch's own in double precision."""

import numpy as np
import pytest
import torch
from models.example_networks import padded, random_network, shipped
from torch.nn import functional

from xvecflow.models.xconfig.cpu import products

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


@pytest.fixture
def calls(monkeypatch):
    made, convolution = [], torch.mkldnn_convolution
    monkeypatch.setattr(products, "_PREFER_ONEDNN", True)
    monkeypatch.setattr(products, "_MIN_WORK", 1)
    monkeypatch.setattr(torch, "mkldnn_convolution", lambda *a: made.append(1) or convolution(*a))
    return made


@pytest.mark.parametrize("seed", range(20))
def test_values_and_gradients_are_those_of_a_linear_layer(seed, calls):
    random, _ = np.random.default_rng(seed), torch.manual_seed(seed)
    batch, time, given, dim = random.choice([1, 2, 17, 40], 4).tolist()
    shapes = [(batch, time + 1, given), (dim, given), (dim,)][: 2 + seed % 2]
    ours = [torch.randn(shape, requires_grad=True) for shape in shapes]
    exact = [each.detach().double().requires_grad_() for each in ours]
    # Cut in time, as by an offset.
    found = products.affine(ours[0][:, 1:], *ours[1:])
    expected = functional.linear(exact[0][:, 1:], *exact[1:])
    slope = torch.randn(expected.shape)
    found.backward(slope)
    expected.backward(slope.double())

    assert calls
    assert found.is_contiguous()
    pairs = [(one.grad, other.grad) for one, other in zip(ours, exact, strict=True)]
    for one, other in [(found, expected), *pairs]:
        torch.testing.assert_close(one.double(), other, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("name", ["small", "ftdnn"])
def test_a_padded_batch_gives_the_same_xvectors(name, calls):
    network, lengths = random_network(shipped(name)), [150, 131, 97]
    features = padded(lengths)
    with torch.no_grad():
        (found,) = network(features, torch.tensor(lengths))
        used = len(calls)
        (expected,) = network.double()(features.double(), torch.tensor(lengths))
    assert used == len(calls) > 12
    assert (found - expected).norm() <= 1e-4 * expected.norm()
