"""Networks with random weights, for the tests of the graph, the network and extraction."""

from pathlib import Path

import torch

from xvecflow.models.xconfig.graph import build_graph
from xvecflow.models.xconfig.interpreter.layers import BatchNorm
from xvecflow.models.xconfig.interpreter.network import Network

DIM = 7
SHIPPED = Path(__file__).resolve().parents[2] / "config" / "networks"

# Every operation, with uneven offsets, skip connections and two poolings.
TANGLED = """
input name=input dim=${feat_dim}
batchnorm-component name=norm target-rms=0.5
relu-renorm-layer name=a dim=11 input=Append(-3,-1,0,2) add-log-stddev=true target-rms=2
relu-batchnorm-dropout-layer name=b dim=12 input=Append(-2,0,2) dropout-proportion=0.2
tanh-layer name=c dim=12 bottleneck-dim=4 input=Append(Offset(Append(b, a@1), -1), input@4)
no-op-component name=sum input=Sum(Scale(0.66, b), c@-1)
batchnorm-so-relu-layer name=d dim=16 input=Append(1,0)
stats-layer name=stats config=mean+stddev(0:1:1:${max_chunk_size})
sigmoid-layer name=ahead dim=5 input=Append(input@2, input@3)
stats-layer name=means config=mean(0:1:1:${max_chunk_size})
affine-layer name=embedding dim=9 input=Append(stats, means)
relu-batchnorm-layer name=last dim=8
output-layer name=output dim=${num_targets}
"""


def padded(lengths, filler=torch.nan):
    features = torch.randn(len(lengths), max(lengths), DIM)
    for row, length in zip(features, lengths, strict=True):
        row[length:] = filler
    return features


def shipped(name):
    return (SHIPPED / f"{name}.xconfig").read_text()


def random_network(text, **settings):
    """In evaluation mode, with the statistics of a random batch, so that no layer fades out."""
    torch.manual_seed(0)
    graph = build_graph(text, "test.xconfig", feat_dim=DIM, num_targets=5, **settings)
    network = Network(graph)
    for key, values in network.state_dict().items():
        if key.endswith((".scale", ".offset")):
            values.uniform_(0.2, 1.0)
    for module in network.modules():
        if isinstance(module, BatchNorm):
            module.momentum = 1.0
    with torch.no_grad():
        network(torch.randn(10, 40, DIM) * torch.linspace(1, 5, 10)[:, None, None] + 0.5)
    return network.eval()
