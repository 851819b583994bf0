"""The convolutions that training uses on a CPU, against torch's own in double precision."""

import copy

import pytest
import torch
from models.example_networks import small_module
from torch import nn

from xvecflow.models.modules import cpu_convolutions
from xvecflow.models.modules.campplus import CamPlusPlus


@pytest.fixture(autouse=True)
def as_on_avx2(monkeypatch):
    monkeypatch.setattr(cpu_convolutions, "_CAPABILITY", "AVX2")
    monkeypatch.setattr(cpu_convolutions, "_TILES_AT_ONCE", 8)
    torch.manual_seed(0)


def square(inputs, outputs, **options):
    return nn.Conv2d(inputs, outputs, 3, **{"padding": 1, "bias": False} | options)


@pytest.mark.parametrize(
    ("layer", "size", "method"),
    [
        *((square(64, 80), size, "_Winograd") for size in [(8, 12), (10, 25), (8, 5), (1, 1)]),
        (square(8, 16), (5, 7), "_Direct"),
        (square(64, 64, stride=2), (10, 7), "_Direct"),
        (square(16, 16, stride=(2, 1)), (9, 6), "_Direct"),
        (nn.Conv1d(6, 5, 1), (9,), "_Pointwise"),
        (nn.Conv1d(6, 5, 1, bias=False), (1,), "_Pointwise"),
        (nn.Conv1d(6, 5, 1, stride=2), (9,), "Convolution"),
        (nn.Conv1d(6, 4, 1, groups=2), (9,), "Convolution"),
        (square(64, 64, bias=True), (4, 4), "Convolution"),
        (square(64, 64, dilation=2), (8, 8), "Convolution"),
    ],
    ids=str,
)
@pytest.mark.parametrize("frozen", [None, "input", "layer"])
def test_outputs_and_gradients_are_those_of_torch(layer, size, method, frozen):
    layer.requires_grad_(frozen != "layer")
    exact, inputs = copy.deepcopy(layer).double(), torch.randn(3, layer.in_channels, *size)
    if len(size) == 2 and frozen:
        inputs = inputs.contiguous(memory_format=torch.channels_last)

    def results(output, module, given):
        wanted = [each for each in (given, *module.parameters()) if each.requires_grad]
        return [output, *torch.autograd.grad(output.sin().sum(), wanted)]

    doubled = inputs.double().requires_grad_(frozen != "input")
    with cpu_convolutions.faster_convolutions(inputs.requires_grad_(frozen != "input")):
        output = layer(inputs)
    assert output.grad_fn.name().startswith(f"{method}Backward")
    expected = results(exact(doubled), exact, doubled)
    for ours, theirs in zip(results(output, layer, inputs), expected, strict=True):
        assert (ours - theirs).norm() < 1e-5 * theirs.norm()


def test_a_network_uses_them_only_in_training():
    network = small_module("campplus", 8, 4)

    def operations():
        seen, waiting = set(), [network(torch.randn(2, 40, 8))[0].grad_fn]
        while waiting:
            if (node := waiting.pop()) and node not in seen:
                seen.add(node)
                waiting += [each for each, _ in node.next_functions]
        return {node.name() for node in seen}

    own = {"_PointwiseBackward", "_DirectBackward"}
    network.train()
    assert own <= operations()
    network.eval()
    assert not own & operations()


@pytest.mark.parametrize("frozen_norms", [False, True])
@pytest.mark.parametrize("channels", [4, 16])
def test_channels_last_leaves_a_network_its_gradients(monkeypatch, frozen_norms, channels):
    plain = CamPlusPlus(8, 6, (2, 2), 4, 8, 8, channels).double().train(not frozen_norms)
    ours, features = copy.deepcopy(plain), torch.randn(3, 230, 8).double()
    # Its statistics too are in double precision, since rounding would flip some ReLUs.
    monkeypatch.setattr(torch, "float32", torch.float64)
    monkeypatch.setattr(torch.Tensor, "float", torch.Tensor.double)
    layouts = []
    ours.xvector.transit2.register_forward_hook(lambda *seen: layouts.append(seen[2].stride(1)))
    monkeypatch.setattr(cpu_convolutions, "_CAPABILITY", "AVX512")
    with cpu_convolutions.faster_convolutions(features, ours.narrow):
        ours(features).sin().sum().backward()
    plain(features).sin().sum().backward()
    assert layouts == [1]
    torch.testing.assert_close(ours.state_dict(), plain.state_dict())
    found, expected = (
        torch.cat([each.grad.flatten() for each in network.parameters()])
        for network in (ours, plain)
    )
    assert (found - expected).norm() < 1e-9 * expected.norm()
