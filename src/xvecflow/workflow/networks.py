"""Finding and checking a model's network and embedding layers, before anything runs."""

from pathlib import Path

from xvecflow.config.schema import ModelSettings
from xvecflow.errors import InputError, did_you_mean
from xvecflow.formats.text import read_text
from xvecflow.models.xconfig.embedding import choose_layers, parse_extract_config
from xvecflow.models.xconfig.graph import Graph, build_graph
from xvecflow.workflow.imports import Import
from xvecflow.workflow.sources import absolute

# The text travels as one argument of a command, which Linux limits to 128 KiB.
_MOST_XCONFIG_BYTES = 100_000


def load_network(
    name: str, model: ModelSettings, shipped: Path, imported: Import | None = None
) -> tuple[str, Graph]:
    """`imported` is the model itself, or the one from which it is fine-tuned."""
    if imported and "network" not in model.model_fields_set:
        text, graph = imported.described.xconfig, imported.graph
    else:
        text = _read_xconfig(name, model, shipped)
        graph = build_graph(text, model.network, feat_dim=model.features.dim, num_targets=None)
    if not model.imported and model.egs.min_frames < graph.receptive_field:
        raise InputError(
            f"models.{name}: egs.min_frames is {model.egs.min_frames}, but {graph.origin} needs "
            f"{graph.receptive_field} frames for one x-vector. Raise it."
        )
    return text, graph


def _read_xconfig(name: str, model: ModelSettings, shipped: Path) -> str:
    names = sorted(path.stem for path in shipped.glob("*.xconfig"))
    path = absolute(model.network)
    if model.network in names:
        path = shipped / f"{model.network}.xconfig"
    elif not path.is_file():
        raise InputError(
            f"models.{name}.network: '{model.network}' is neither a file nor one of "
            f"{', '.join(names)}.{did_you_mean(model.network, names)}"
        )
    text = read_text(path)
    if len(text.encode()) > _MOST_XCONFIG_BYTES:
        raise InputError(f"{path}: is over {_MOST_XCONFIG_BYTES:,} bytes. Is it an xconfig?")
    return text


def embedding_layers(name: str, model: ModelSettings, graph: Graph) -> list[str]:
    layers = []
    for entry in model.extract:
        layer, origin = entry, f"models.{name}.extract"
        is_layer = entry == "auto" or graph.find(entry) is not None
        if not is_layer and ("/" in entry or entry.endswith(".config") or Path(entry).is_file()):
            layer, origin = parse_extract_config(read_text(absolute(entry)), entry), entry
        layers += choose_layers(graph, [layer], origin)
    return list(dict.fromkeys(layers))
