"""Kaldi's 512-wide TDNN for both sides, and the arithmetic that it takes."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from xvecflow.config.pretrained import NNET3
from xvecflow.config.training import TrainSettings
from xvecflow.models.xconfig.graph import Graph, build_graph
from xvecflow.models.xconfig.nodes import Node, needed_for
from xvecflow.models.xconfig.operations import Affine, Classifier

from .commands import ROOT, job, run
from .egs import Draw, draw
from .inputs import FEATURES, Inputs
from .timing import MultiplyAdds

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
    from xvecflow.export.kaldi import export_kaldi

    out, drawn = Path("untrained"), draw(inputs.training, 1)
    run(training_job(drawn, 2, 0, out), out)
    export_kaldi(out / "model", out / "kaldi")
    graph = tdnn_graph(len(drawn.egs.summary().speakers))
    return Model(out / "model", out / "kaldi" / NNET3, graph)


def extraction_multiply_adds(graph: Graph, lengths: Iterable[int]) -> MultiplyAdds:
    nodes = needed_for([EMBEDDING], graph.nodes)
    return MultiplyAdds(sum(_direct(node, frames) for frames in lengths for node in nodes))


def training_multiply_adds(graph: Graph, frames: int, chunks: int) -> MultiplyAdds:
    """A product is done again for the weights' gradient, and for the input's if that is needed."""

    def passes(node: Node) -> int:
        return 2 if all(term.node == graph.input.name for term in node.terms) else 3

    nodes = graph.nodes.values()
    return _total((node, chunks * passes(node) * _direct(node, frames)) for node in nodes)


def _direct(node: Node, frames: int) -> int:
    if node.multiply_adds:
        return node.multiply_adds * max(frames - node.left - node.right, 0)
    return isinstance(node.operation, Affine | Classifier) * node.input_dim * node.dim


def _total(counts: Iterable[tuple[Node, int]]) -> MultiplyAdds:
    from xvecflow.models.xconfig.cpu.winograd import PRODUCTS, even_splice

    direct = executed = 0.0
    for node, count in counts:
        splice = even_splice(node)
        direct += count
        executed += (
            count * PRODUCTS * splice.step / (splice.span * splice.taps) if splice else count
        )
    return MultiplyAdds(direct, executed)
