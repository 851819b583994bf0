"""The graphs for onnxruntime, against torch's own pass through the same weights."""

import numpy as np
import pytest
import torch
from export.model_folders import narrowed
from models.example_networks import DIM, TANGLED, random_network
from models.test_every_layer_type import LINES
from torch import nn

from xvecflow.models.modules.built_in import build_built_in
from xvecflow.models.modules.embedder import ModuleEmbedder
from xvecflow.models.modules.spec import Definition, ModuleSpec, Probe, ProbedLayer
from xvecflow.models.runtime import winograd
from xvecflow.models.runtime.kernels import best_block
from xvecflow.models.runtime.network import open_network
from xvecflow.models.weights import to_arrays

ONLY_TORCH = ("lstm", "renorm", "self-attention", "transformer")
SMALL_CAM = {"layers": [2, 3], "head_channels": 16, "growth_rate": 12, "initial_channels": 24}
SMALL_ECAPA = {"channels": [32, 64, 64, 64, 40], "attention_channels": 9, "se_channels": 5}
MODULES = [
    ("campplus", 80, SMALL_CAM),
    ("campplus", 21, SMALL_CAM | {"pooling": "ASTP", "head_channels": 3}),
    ("campplus", 16, SMALL_CAM | {"pooling": "TSDP", "pooling_epsilon": 0.01}),
    # Its stages have 40, 20 and 10 bands, or 32, 16 and 8, for Winograd's tiles of 10, 5, 8 and 4.
    ("wespeaker-resnet", 80, {"depth": 18, "channels": 24}),
    ("wespeaker-resnet", 64, {"depth": 18, "channels": 25, "pooling": "ASTP"}),
    ("wespeaker-resnet", 23, {"depth": 50, "channels": 2, "two_embedding_layers": True}),
    ("wespeaker-ecapa", 30, {"channels": 128, "pooled_channels": 50, "embedding_norm": True}),
    ("wespeaker-ecapa", 30, {"channels": 24, "pooled_channels": 50, "global_context": False}),
    ("wespeaker-ecapa", 30, {"channels": 24, "pooled_channels": 50, "pooling": "TAP"}),
    ("speechbrain-ecapa", 30, SMALL_ECAPA | {"res2net_scale": 4}),
    ("speechbrain-ecapa", 30, SMALL_ECAPA | {"global_context": False}),
]


def assert_agree(network, layers, lengths):
    """With this CPU's blocks of channels, and with none, as on a CPU that has no such kernels."""
    arrays, dim = to_arrays(network.state_dict()), network.spec.feature_dim
    runs = [open_network(network.spec, arrays, layers, 1, block) for block in (best_block(), 1)]
    for length in lengths:
        features = torch.randn(1, length, dim) * 2
        with torch.no_grad():
            expected = network(features, None, layers)
        for run in runs:
            for ours, theirs in zip(run(features[0].numpy()), expected, strict=True):
                assert ours.shape == theirs.shape
                assert np.linalg.norm(ours - theirs.numpy()) < 2e-4 * theirs.norm(), length


def random_module(name, dim, args):
    torch.manual_seed(0)
    module = build_built_in(name, dim, args)
    for norm in (each for each in module.modules() if hasattr(each, "running_mean")):
        norm.momentum = None
        if norm.affine:
            nn.init.uniform_(norm.weight, -0.5, 1.5)
            nn.init.normal_(norm.bias, 0, 0.2)
    with torch.no_grad():
        size = module(torch.randn(6, 30, dim) * torch.linspace(1, 3, 6)[:, None, None]).shape[1]
    count = sum(each.numel() for each in module.parameters())
    whole = ProbedLayer(name="embedding", level="segment", size=size, parameters=count)
    probe = Probe(layers=(whole,), multiply_adds=0, values_per_frame=0, min_frames=1)
    spec = ModuleSpec.of(Definition(network=name, args=args, feature_dim=dim), probe, name, None)
    return ModuleEmbedder(spec, module).eval()


@pytest.mark.parametrize(("name", "dim", "args"), MODULES)
def test_a_built_in_module(name, dim, args):
    # CAM++ has a part of a segment, exactly one, and two and a part.
    lengths = (1, 3, 57, 200, 431) if name == "campplus" else (1, 3, 58)
    assert_agree(random_module(name, dim, args), ["embedding"], lengths)


@pytest.mark.parametrize("line", LINES)
def test_every_xconfig_layer_agrees_or_is_left_to_torch(line):
    pooling = "stats-layer name=stats config=mean+stddev(0:1:1:99)"
    network = random_network(
        "input name=input\n"
        "tanh-layer name=first dim=12 input=Append(-2,0,1)\n"
        f"{line}\n{'' if 'stats' in line else pooling}\n"
        "affine-layer name=embedding dim=6\n"
        "output-layer name=output"
    )
    if any(kind in line for kind in ONLY_TORCH):
        with pytest.raises(NotImplementedError, match="a layer of the kind"):
            assert_agree(network, ["embedding"], [])
    else:
        # The longest reaches past the pooling's last frame.
        assert_agree(network, ["embedding"], (network.spec.min_frames, 24, 130))


@pytest.mark.parametrize("name", ["tdnn", "ftdnn", "ecapa512", "resnet6", "resnet34"])
def test_a_shipped_xconfig_at_every_layer(name):
    network = random_network(narrowed(name))
    assert_agree(network, list(network.spec.embedding_layers), (40, 77))


def test_offsets_sums_and_two_poolings():
    text = TANGLED.replace("relu-renorm", "relu-batchnorm").replace("dim=11", "dim=12")
    network = random_network(text.replace(" add-log-stddev=true", ""))
    assert_agree(network, ["embedding", "means", "last"], (network.spec.min_frames, 50))


def test_two_dimensional_layers_after_and_beside_others():
    network = random_network(
        "input name=input\n"
        "affine-layer name=wide dim=10\n"
        "conv2d-layer name=a channels=50\n"
        "resnet-layer name=b channels=50\n"
        "conv2d-layer name=c channels=4 input=Append(b@-1, a)\n"
        "conv2d-layer name=d channels=9 input=Append(c, c@1)\n"
        "relu-layer name=e dim=90\n"
        "conv2d-layer name=g channels=9 input=wide\n"
        "batchnorm-component name=f input=Sum(e, Scale(2, g))\n"
        "attentive-stats-layer name=stats input=g\n"
        "stats-layer name=plain input=f config=mean(0:1:1:99)\n"
        "affine-layer name=embedding dim=6 input=Append(stats, plain)\n"
        "output-layer name=output"
    )
    assert winograd.tile_for(10, np.zeros((50, 50, 3, 3)), (1, 1))
    assert_agree(network, ["embedding"], (3, 31))


def test_weights_of_another_network_are_left_for_torch_to_refuse():
    network = random_module("campplus", DIM, SMALL_CAM)
    for args in ({"layers": [2, 2]}, {"growth_rate": 8}):
        other = to_arrays(random_module("campplus", DIM, SMALL_CAM | args).state_dict())
        with pytest.raises(NotImplementedError, match="do not fit"):
            open_network(network.spec, other, ["embedding"], 1)
