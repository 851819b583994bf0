"""Frame layers that run once for many stretches, against the network run in the plain way."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from models.example_networks import DIM, TANGLED, random_network, shipped

from xvecflow.diarization.turns import Spacing, Windows
from xvecflow.extraction.extractor import Extractor, PieceExtractor
from xvecflow.models.xconfig.graph import build_graph
from xvecflow.models.xconfig.spec import XconfigSpec, locality

STRIDED = """
input name=input dim=${feat_dim}
conv2d-layer name=conv channels=3
resnet-layer name=stage1 channels=4 blocks=1 stride=2
resnet-layer name=stage2 channels=4 blocks=1 stride=2
conv1d-layer name=wide dim=8 kernel-size=3 dilation=2
attentive-stats-layer name=stats
affine-layer name=embedding dim=6
output-layer name=output dim=${num_targets}
"""
CENTRED = STRIDED.replace("conv2d-layer", "mean-norm-layer name=centred\nconv2d-layer")
WITH_CONTEXT = STRIDED.replace("name=stats", "name=stats global-context=true")


def extractor_of(text):
    network = random_network(text)
    extractor = Extractor(network, [network.spec.default_layer], torch.device("cpu"))
    extractor.batch_frames = 200
    return extractor


def features(frames):
    return np.random.default_rng(0).normal(0.5, 2, (frames, DIM)).astype(np.float32)


def plain(extractor, *stretches):
    return np.array([each[extractor.layers[0]] for each in extractor.extract(stretches)])


def embedded(extractor, frames, cuts, groups, mean_frames=150):
    embed = PieceExtractor(extractor, mean_frames).prepare(frames, np.array(cuts))
    return embed(list(map(np.array, groups)))[extractor.layers[0]]


@pytest.mark.parametrize("text", [TANGLED, STRIDED, CENTRED], ids=["tangled", "strided", "centred"])
@pytest.mark.parametrize("length", [3, 140, 1999])
def test_all_the_pieces_give_the_plain_xvector(text, length):
    extractor, frames = extractor_of(text), features(length)
    cuts = Windows(length, Spacing(150, 75)).cuts
    found = embedded(extractor, frames, cuts, [range(len(cuts) - 1)], mean_frames=2000)
    np.testing.assert_allclose(found, plain(extractor, frames), atol=2e-5)


def test_a_stretch_has_its_neighbours_as_context_and_the_frames_are_computed_once():
    # A layer with batch norm would be folded, and its module never called.
    text = shipped("tiny").replace("relu-batchnorm-layer", "relu-renorm-layer", 1)
    extractor, frames, seen = extractor_of(text), features(4000), []
    first_layer = extractor.network.get_submodule("nodes/tdnn1/affine")
    hook = first_layer.register_forward_hook(lambda _, x, y: seen.append(y.shape[:2].numel()))
    found = embedded(extractor, frames, [0, 5, 200, 300, 390, 4000], [[2], [2, 3], [0], range(5)])
    hook.remove()
    # The first piece lies within the context of 7 frames, so it is run alone.
    expected = plain(extractor, frames[193:307], frames[193:397], frames[:5], frames)
    np.testing.assert_allclose(found, expected, atol=2e-5)
    assert 4000 < sum(seen) < 4600


def test_frames_that_depend_on_the_whole_input_are_not_shared():
    extractor, frames = extractor_of(WITH_CONTEXT), features(400)
    found = embedded(extractor, frames, [0, 100, 250, 400], [[1], [0, 2]])
    expected = plain(extractor, frames[100:250], np.concatenate([frames[:100], frames[250:]]))
    np.testing.assert_allclose(found, expected, atol=2e-5)


@pytest.mark.parametrize(
    ("name", "shared"),
    [
        *((name, True) for name in ("small", "tdnn", "etdnn", "ftdnn", "resnet34")),
        *((name, False) for name in ("ecapa512", "tdnn-lstm", "tdnn-attention")),
    ],
)
def test_which_shipped_networks_share(name, shared):
    graph = build_graph(shipped(name), name, feat_dim=40, num_targets=5)
    assert (
        locality(graph, XconfigSpec.of(graph).choose_layers(["auto"], "")) is not None
    ) == shared


@pytest.mark.parametrize("cores", [1, 3])
def test_short_groups_run_on_onnxruntime_and_keep_their_order(monkeypatch, cores):
    monkeypatch.setattr("xvecflow.extraction.extractor.cores", lambda: cores)
    extractor, frames, calls = extractor_of(WITH_CONTEXT), features(1200), []
    cuts = [0, 4, 300, 310, 460, 1200]
    expected = plain(extractor, *(frames[a:b] for a, b in pairwise(cuts)), frames)
    extractor.network.register_forward_hook(lambda *_: calls.append(1))
    short = [[n] for n in range(5)]
    np.testing.assert_allclose(embedded(extractor, frames, cuts, short), expected[:5], atol=2e-5)
    assert not calls
    # Long groups on every core at once would take too much memory.
    np.testing.assert_allclose(embedded(extractor, frames, cuts, [range(5)]), expected[5:])
    assert len(calls) == 1
    monkeypatch.setenv("XVECFLOW_RUNTIME", "torch")
    np.testing.assert_allclose(embedded(extractor, frames, cuts, short), expected[:5], atol=2e-5)
    assert len(calls) > 1
