"""Kaldi's 512-wide TDNN for both sides, and the arithmetic that it takes."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from xvecflow.config.initial_models import NNET3
from xvecflow.config.training import TrainSettings
from xvecflow.xconfig.graph import Graph, build_graph
from xvecflow.xconfig.nodes import Node, needed_for
from xvecflow.xconfig.operations import Affine, Classifier

from .commands import ROOT, job, run
from .egs import Draw, draw
from .inputs import FEATURES, Inputs

# The multiply-adds of the plain convolutions, and those that Winograd's method leaves.
Counts = NDArray[np.float64]

EMBEDDING = "tdnn6.affine"
_XCONFIG = ROOT / "config" / "networks" / "tdnn.xconfig"


@dataclass(frozen=True)
class Model:
    ours: Path
    kaldi: Path
    graph: Graph


def tdnn_graph(speakers: int) -> Graph:
    return build_graph(_XCONFIG.read_text(), "tdnn", feat_dim=FEATURES.dim, num_targets=speakers)


def training_job(drawn: Draw, batch_size: int, steps: int, out: Path) -> str:
    # A part of a step is rounded up.
    epochs = max(steps - 0.5, 0) / drawn.egs.summary().steps_per_epoch(batch_size)
    return job(
        *("train_network", out),
        egs=drawn.egs.path,
        shards=[drawn.data.shard.path],
        finished=out / "finished",
        key="benchmark",
        name="tdnn",
        xconfig=_XCONFIG.read_text(),
        features=FEATURES,
        train=TrainSettings(device="cpu", loss="softmax", batch_size=batch_size, epochs=epochs),
    )


@cache
def untrained(inputs: Inputs) -> Model:
    """The values of the weights make no difference to speed."""
    # This imports torch, which the other stages can do without.
    from xvecflow.exchange.kaldi_export import export_kaldi

    out, drawn = Path("untrained"), draw(inputs.training, 1)
    run(training_job(drawn, 2, 0, out), out)
    export_kaldi(out / "model", out / "kaldi")
    graph = tdnn_graph(len(drawn.egs.summary().speakers))
    return Model(out / "model", out / "kaldi" / NNET3, graph)


def extraction_multiply_adds(graph: Graph, frames: int) -> Counts:
    return np.sum([_forward(node, frames) for node in needed_for([EMBEDDING], graph.nodes)], axis=0)


def training_multiply_adds(graph: Graph, frames: int) -> Counts:
    """A product is done again for the weights' gradient, and for the input's if that is needed."""
    total = np.zeros(2)
    for node in graph.nodes.values():
        reads_features = all(term.node == graph.input.name for term in node.terms)
        total += _forward(node, frames) * (2 if reads_features else 3)
    return total


def _forward(node: Node, frames: int) -> Counts:
    from xvecflow.network.winograd import PRODUCTS, even_splice

    if node.multiply_adds:
        direct = node.multiply_adds * max(frames - node.left - node.right, 0)
    else:
        direct = isinstance(node.operation, Affine | Classifier) * node.input_dim * node.dim
    splice = even_splice(node)
    kept = PRODUCTS * splice.step / (splice.span * splice.taps) if splice else 1
    return np.array([direct, direct * kept])
