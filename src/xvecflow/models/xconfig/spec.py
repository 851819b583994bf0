"""An xconfig graph as a network's description."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from xvecflow.config.model_card import XCONFIG
from xvecflow.formats.atomic import write_text
from xvecflow.models.spec import LayerRow, NetworkSpec
from xvecflow.models.xconfig.dense import dense_nodes
from xvecflow.models.xconfig.graph import Graph, build_graph
from xvecflow.models.xconfig.locality import locality
from xvecflow.models.xconfig.nodes import Node
from xvecflow.models.xconfig.operations import Affine
from xvecflow.models.xconfig.rows import layer_rows


@dataclass(frozen=True, kw_only=True)
class XconfigSpec(NetworkSpec):
    file_name = XCONFIG

    graph: Graph
    text: str

    @classmethod
    def parse(cls, text: str, origin: str, feature_dim: int, classes: int = 0) -> Self:
        graph = build_graph(text, origin, feat_dim=feature_dim, num_targets=classes or None)
        return cls.of(graph, text)

    @classmethod
    def of(cls, graph: Graph, text: str | None = None) -> Self:
        nodes, hidden = graph.extractable, list(graph.nodes.values())[1:-1]
        trained = (name for node in hidden if node.parameters for name in (node.layer, node.name))
        return cls(
            graph=graph,
            text=text or graph.resolved_text(),
            origin=graph.origin,
            warnings=graph.warnings,
            feature_dim=graph.input.dim,
            classes=graph.output.dim,
            classifier_input=graph.output.input_dim,
            embedding_layers={name: node.dim for name, node in nodes.items()},
            default_layer=_first_affine(nodes),
            parts=tuple(dict.fromkeys(trained)),
            parameters=graph.parameters,
            multiply_adds=graph.multiply_adds,
            values_per_frame=graph.values_per_frame,
            min_frames=graph.receptive_field,
            max_frames=graph.max_chunk,
        )

    def node(self, layer: str) -> Node:
        return self.graph.nodes[self.graph.layers.get(layer, layer)]

    def canonical(self) -> str:
        return self.graph.canonical()

    def with_classes(self, classes: int) -> Self:
        return self.parse(self.text, self.origin, self.feature_dim, classes)

    def as_initial(self, origin: str, folder: Path) -> Self:
        return self.parse(self.graph.resolved_text(), origin, self.feature_dim)

    def find(self, name: str) -> str | None:
        node = self.graph.find(name)
        return node.name if node else None

    def size_of(self, layer: str) -> int:
        return self.node(layer).dim

    def rows(self, chosen: str) -> list[LayerRow]:
        return layer_rows(self.graph, self.node(chosen))

    def save(self, folder: Path) -> None:
        write_text(folder / XCONFIG, self.graph.resolved_text())

    def training_flags(self) -> dict[str, object]:
        return {"xconfig": self.text}

    @property
    def int8_share(self) -> float:
        total = sum(node.multiply_adds for node in self.graph.nodes.values())
        return sum(node.multiply_adds for node in dense_nodes(self.graph)) / total if total else 1

    def shares_frames(self, layers: Sequence[str]) -> bool:
        return locality(self.graph, layers) is not None

    def _unfit(self, layer: str) -> str:
        if self.node(layer).level == "frame":
            return self._frame_level(layer)
        if self.node(layer) is self.graph.output:
            return (
                f"'{layer}' is the output layer of {self.origin}, which scores training speakers."
            )
        return ""


def _first_affine(nodes: dict[str, Node]) -> str:
    """The first affine node after pooling, past any bottleneck; failing that, the pooling."""
    affine = {
        node.layer: name for name, node in nodes.items() if isinstance(node.operation, Affine)
    }
    return next(iter(affine.values() or nodes))
