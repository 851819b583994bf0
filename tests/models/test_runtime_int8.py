"""The int8 graphs of the built-in modules, against torch's pass in float32."""

import numpy as np
import pytest
import torch
from models.test_runtime_graphs import MODULES, SMALL_CAM, random_module

from xvecflow.models.runtime import quantised
from xvecflow.models.runtime.graph import FEATURES, Graph
from xvecflow.models.runtime.kernels import Kernels, best_block
from xvecflow.models.runtime.maps import Maps
from xvecflow.models.runtime.modules import Part, two_dimensional
from xvecflow.models.runtime.network import open_network
from xvecflow.models.weights import to_arrays

BLOCKS = sorted({best_block(), 1})


def error(ours, theirs):
    """Relative to how much the rows differ from each other."""
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs - theirs.mean(axis=0))


@pytest.mark.parametrize("block", BLOCKS)
@pytest.mark.parametrize(("name", "dim", "args"), [each for each in MODULES if "ecapa" in each[0]])
def test_an_ecapa_differs_only_by_rounding(name, dim, args, block):
    network = random_module(name, dim, args)
    features = torch.randn(8, 60, dim) * torch.linspace(1, 3, 8)[:, None, None]
    with torch.no_grad():
        (expected,) = network(features, None, ["embedding"])
    arrays = to_arrays(network.state_dict())
    run = open_network(network.spec, arrays, ["embedding"], 1, block, int8=True)
    found = np.concatenate([run(each)[0] for each in features.numpy()])
    assert 1e-3 < error(found, expected.numpy()) < 0.1


@pytest.mark.parametrize("block", BLOCKS)
@pytest.mark.parametrize(
    ("name", "dim", "args"),
    [
        ("campplus", 80, SMALL_CAM),
        ("campplus", 21, SMALL_CAM | {"head_channels": 3}),
        ("wespeaker-resnet", 23, {"depth": 18, "channels": 5}),
    ],
)
def test_two_dimensional_layers_with_a_dead_channel(name, dim, args, block):
    """Frames are compared, since a random network's pooled values hardly depend on its input."""
    network, taken = random_module(name, dim, args), []
    is_cam = name == "campplus"
    layers = network.module.head if is_cam else network.module
    after = network.module.xvector if is_cam else network.module.pool
    after.register_forward_pre_hook(lambda _, given: taken.append(given[0]))
    features = torch.randn(1, 47, dim) * 2
    with torch.no_grad():
        layers.layer1[0].bn1.weight[0] = layers.layer1[0].bn1.bias[0] = 0
        layers.layer2[0].conv1.weight[1] = 0
        network(features, None, ["embedding"])
    graph = Kernels(block, int8=True)
    part = Part(to_arrays(network.state_dict()), "module.head" if is_cam else "module")
    strides = [(2, 1)] * 2 if is_cam else [(1, 1), *[(2, 2)] * 3]
    frames = two_dimensional(part, Maps.of_rows(graph, FEATURES, dim), strides)
    (found,) = graph.compile([frames.rows()], 1)(features[0].numpy())
    # Random layers amplify the rounding. A value in the wrong place would give about 1.4.
    assert 1e-3 < error(found, taken[0][0].flatten(0, -2).T.numpy()) < 0.4


def test_the_rounding_of_weights_leaves_the_mean_of_a_product():
    random = np.random.default_rng(0)
    matrix, rows = random.standard_normal((64, 32), np.float32), random.standard_normal((9000, 64))
    means, deviations = np.linspace([-1, 1], [1, 2], 64, dtype=np.float32).T
    rows = np.maximum(rows * deviations + means, 0).astype(np.float32)
    errors = []
    for typical in (0 * means, quantised.mean_after_relu(means, deviations)):
        graph = Graph()
        product = quantised.multiply(graph, FEATURES, matrix, np.zeros(32, np.float32), typical)
        (found,) = graph.compile([product], 1)(rows)
        errors.append(np.linalg.norm((found - rows @ matrix).mean(axis=0)))
    assert errors[1] < errors[0] / 4
