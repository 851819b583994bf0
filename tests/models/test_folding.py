"""The short cuts of extraction on a CPU, against the plain layers in double precision."""

from copy import deepcopy

import pytest
import torch
from models.example_networks import TANGLED, padded, random_network, shipped

from xvecflow.extraction.extractor import Extractor
from xvecflow.models.xconfig.cpu.folding import Folding
from xvecflow.models.xconfig.interpreter.pooling import VARIANCE_FLOOR, StatsPooling

# Only `plain` may be folded: the others' inner values are read again, or their scale is learnt.
SHARED = """
input name=input
relu-batchnorm-layer name=plain dim=128 target-rms=0.3 input=Append(-1,0,1)
relu-layer name=reread dim=128 input=Append(-1,0,1)
batchnorm-component name=norm
relu-layer name=shifted dim=128 input=Sum(norm, reread)
batchnorm-component name=late input=Offset(shifted, 1)
relu-layer name=learnt dim=16
batchnorm-component name=signed learn-scale=true
stats-layer name=stats config=mean+stddev(0:1:1:999)
relu-batchnorm-layer name=pooled dim=4 input=signed
stats-layer name=inner config=mean(0:1:1:999) input=pooled.relu
stats-layer name=outer config=mean(0:1:1:999) input=pooled
relu-batchnorm-layer name=embedding dim=8 input=Append(stats, inner, outer)
output-layer name=output
"""


@pytest.mark.parametrize(
    ("text", "layers"),
    [(shipped("small"), 5), (TANGLED, 1), (SHARED, 1)],
    ids=["small", "tangled", "shared"],
)
@pytest.mark.parametrize("lengths", [[150, 131, 97], [30]])
def test_folded_layers_give_the_same_values(text, layers, lengths):
    network, features = random_network(text), padded(lengths)
    folding = Folding(network.graph, None)
    assert sum(node in folding for node in network.graph.nodes.values()) == 3 * layers
    with torch.no_grad():
        for _ in range(2):
            (expected,) = deepcopy(network).double()(features.double(), torch.tensor(lengths))
            with network.folded():
                (found,) = network(features, torch.tensor(lengths))
            assert (found - expected).norm() <= 1e-4 * expected.norm()
            # As between the epochs of a training.
            for weights in network.parameters():
                weights *= 0.9


def test_extraction_leaves_the_batch_norms_out():
    network, features, calls = random_network(shipped("small")), padded([300]), []
    norm = network.get_submodule("nodes/tdnn1/batchnorm")
    norm.register_forward_hook(lambda *_: calls.append(None))
    list(Extractor(network, ["tdnn6.affine"], torch.device("cpu")).extract(features.numpy()))
    assert not calls
    network(features)
    assert len(calls) == 1


def test_long_rows_are_pooled_precisely_and_without_their_padding():
    torch.manual_seed(0)
    frames, lengths = 20 + torch.randn(2, 10_000, 24), [10_000, 4_000]
    # As after a ReLU and a batch norm, where a unit is off for most frames, or for all.
    frames[..., :8] = torch.relu(torch.randn(2, 10_000, 8) - 2) - 0.7
    frames[..., 8] = -0.7
    frames[1, 4_000:] = torch.nan
    found = StatsPooling(stddev=True)(frames, torch.tensor(lengths))
    for pooled, row, length in zip(found, frames.double(), lengths, strict=True):
        deviation = row[:length].std(0, correction=0).clamp_min(VARIANCE_FLOOR**0.5)
        expected = torch.cat([row[:length].mean(0), deviation])
        torch.testing.assert_close(pooled.double(), expected, rtol=1e-5, atol=0)
