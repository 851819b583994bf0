"""Networks with random weights, for the tests of the graph, the network and extraction."""

from pathlib import Path

import torch

from xvecflow.models.modules.embedder import ModuleEmbedder
from xvecflow.models.modules.spec import Definition, ModuleSpec, Probe, ProbedLayer
from xvecflow.models.xconfig.graph import build_graph
from xvecflow.models.xconfig.interpreter.layers import BatchNorm
from xvecflow.models.xconfig.interpreter.network import Network
from xvecflow.training.averaging import update_batch_norms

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

_ECAPA = {"channels": 16, "pooled_channels": 16}
# The first five can mask padding.
SMALL_MODULES = {
    "campplus": ("campplus", {"layers": [2, 1], "growth_rate": 8, "head_channels": 16}),
    "resnet": ("wespeaker-resnet", {"depth": 18, "channels": 4}),
    "bottlenecks": ("wespeaker-resnet", {"depth": 50, "channels": 2, "pooling": "ASTP"}),
    "ecapa": ("wespeaker-ecapa", _ECAPA),
    "ecapa-mean": ("wespeaker-ecapa", _ECAPA | {"pooling": "TAP"}),
    "redimnet": ("redimnet", {}),
    "speechbrain-ecapa": ("speechbrain-ecapa", {}),
    "speechbrain-xvector": ("speechbrain-xvector", {}),
}


def padded(lengths, filler=torch.nan):
    features = torch.randn(len(lengths), max(lengths), DIM)
    for row, length in zip(features, lengths, strict=True):
        row[length:] = filler
    return features


def shipped(name):
    return (SHIPPED / f"{name}.xconfig").read_text()


def small_module(name, dim=DIM, speakers=5):
    """A built-in torch network of `SMALL_MODULES`, with the statistics of a random batch."""
    torch.manual_seed(0)
    network, args = SMALL_MODULES[name]
    definition = Definition(network=network, args=args | {"embedding_size": 8}, feature_dim=dim)
    whole = ProbedLayer(name="embedding", level="segment", size=8)
    probe = Probe(layers=(whole,), multiply_adds=1, values_per_frame=1, min_frames=9)
    embedder = ModuleEmbedder(ModuleSpec.of(definition, probe, name, None).with_classes(speakers))
    batch = torch.randn(10, 40, dim) * torch.linspace(1, 5, 10)[:, None, None] + 0.5
    update_batch_norms(embedder, [batch])
    return embedder


def without_dead_units(network):
    """Units that a random network left dead would magnify rounding a thousand times."""
    for key, values in network.state_dict().items():
        if key.endswith("running_var"):
            values.clamp_(min=0.1)
    return network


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
