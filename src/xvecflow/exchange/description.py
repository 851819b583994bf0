"""What a folder to import holds, found without torch."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from xvecflow.backend.backend import Backend
from xvecflow.backend.cosine import Cosine
from xvecflow.backend.plda import Plda
from xvecflow.config import model_card
from xvecflow.config.features import FeatureSettings
from xvecflow.config.initial_models import NNET3
from xvecflow.config.initial_models import is_kaldi_folder as is_kaldi_folder
from xvecflow.config.model_card import ModelCard
from xvecflow.config.training import TrainSettings
from xvecflow.errors import InputError
from xvecflow.exchange.kaldi.backend import find_backend, read_kaldi_backend
from xvecflow.exchange.kaldi.features import read_front_end
from xvecflow.exchange.kaldi.nnet3_components import lacks_statistics
from xvecflow.exchange.kaldi.nnet3_import import translate_nnet3
from xvecflow.formats.digests import digest, file_digest
from xvecflow.formats.kaldi_nnet3 import Component
from xvecflow.formats.keys import decode_key
from xvecflow.formats.text import read_text
from xvecflow.models.xconfig.embedding import choose_layers, parse_extract_config
from xvecflow.models.xconfig.graph import Graph

EXTRACT_CONFIG = "extract.config"
MIN_CHUNK = "min_chunk_size"
MAX_CHUNK = "max_chunk_size"
SPEAKERS = "spk2int"
BACKEND = "backend.safetensors"

_SMALL_FILE = 1 << 20


@dataclass(frozen=True)
class ImportDescription:
    kind: Literal["kaldi", "xvecflow"]
    features: FeatureSettings
    graph: Graph
    layer: str
    """Where x-vectors are taken, which is also what the back end is for."""
    card: ModelCard
    """Holds the chunk sizes, and the speakers."""
    backend: Backend | None
    model_files: tuple[Path, ...]
    """Every file on which the model and `layer` depend."""
    backend_files: tuple[Path, ...]
    warnings: tuple[str, ...]
    components: Mapping[str, Component]
    """Of a Kaldi model, by node."""

    @property
    def xconfig(self) -> str:
        return self.graph.resolved_text()

    @property
    def backend_kind(self) -> Literal["plda", "cosine"] | None:
        if self.backend is None:
            return None
        return "plda" if isinstance(self.backend.scorer, Plda) else "cosine"

    @cached_property
    def model_key(self) -> str:
        """Stands for the model: for what its settings say, wherever and however they are kept."""
        large = (NNET3, model_card.WEIGHTS, model_card.HISTORY)
        checksums = [file_digest(path) for path in self.model_files if path.name in large]
        return digest(
            checksums, self.graph.canonical(), self.features.changed(), self.card.changed()
        )

    @cached_property
    def backend_key(self) -> str:
        return digest({path.name: file_digest(path) for path in self.backend_files})

    def plain_cosine(self, layer: str) -> Backend:
        return Backend(self.graph.nodes[self.graph.layers.get(layer, layer)].dim, (), Cosine())


def describe_import(folder: Path) -> ImportDescription:
    """Check a Kaldi model's folder, or one of our model or system folders."""
    if not os.path.isdir(folder):  # noqa: PTH112 (never raises)
        raise InputError(f"{folder}: is not a folder. Name the one that holds the model.")
    if is_kaldi_folder(folder):
        return _describe_kaldi(folder)
    if os.path.lexists(folder / model_card.CARD):
        return _describe_ours(folder)
    raise InputError(
        f"{folder}: has neither Kaldi's {NNET3} nor our {model_card.CARD}. "
        "Name a folder such as exp/xvector_nnet_1a or results/systems/NAME."
    )


@contextmanager
def reading_a_copy() -> Iterator[None]:
    """No rule would make a damaged file of the folder again, so never advise deleting it."""
    try:
        yield
    except InputError as error:
        fault, deleting, _ = str(error).partition(" Delete it")
        raise InputError(fault + " Copy the folder again." * bool(deleting)) from error


def _describe_kaldi(folder: Path) -> ImportDescription:
    extracted = _extracted(folder)
    network = translate_nnet3(folder / NNET3, extracted)
    graph, origin = network.graph, str(folder / EXTRACT_CONFIG)
    front_end = read_front_end(folder, graph.input.dim)
    warnings = [*graph.warnings, *front_end.warnings]
    hidden = network.output not in ("", graph.output.name)
    wanted = network.names.get(extracted, extracted) if extracted else hidden * network.output
    layer = _layer(graph, wanted or "auto", origin)
    if not extracted:
        warnings.append(f"{folder}: has no {EXTRACT_CONFIG}, so x-vectors come from {layer}.")
    if blank := [each.name for each in network.components.values() if lacks_statistics(each)]:
        warnings.append(
            f"{folder / NNET3}: {blank[0]} has no statistics, as in an untrained model. "
            "Kaldi would draw random ones; a mean of 0 and a variance of 1 are used."
        )
    speakers, speaker_files = _speakers(folder, graph.output.dim)
    card = ModelCard(
        speakers=speakers,
        train=TrainSettings(epochs=0),
        min_chunk_size=_chunk_size(folder / MIN_CHUNK, 25),
        max_chunk_size=_chunk_size(folder / MAX_CHUNK, graph.max_chunk),
    )
    if card.max_chunk_size > graph.max_chunk:
        warnings.append(
            f"{folder / MAX_CHUNK}: is over the {graph.max_chunk} frames that the network pools. "
            "Kaldi would ignore the rest of a chunk; here chunks are cut to that size."
        )
    backend_files, remarks = find_backend(folder)
    dim = graph.nodes[graph.layers.get(layer, layer)].dim
    own = _present(folder, NNET3, EXTRACT_CONFIG, MIN_CHUNK, MAX_CHUNK)
    return ImportDescription(
        kind="kaldi",
        features=front_end.settings,
        graph=graph,
        layer=layer,
        card=card,
        backend=read_kaldi_backend(backend_files, dim) if backend_files else None,
        model_files=(*own, *front_end.files, *speaker_files),
        backend_files=tuple(backend_files.values()),
        warnings=(*warnings, *remarks),
        components=network.components,
    )


def _describe_ours(folder: Path) -> ImportDescription:
    needed = [name for name in model_card.MODEL_FILES if name != model_card.HISTORY]
    if lacking := [name for name in needed if not (folder / name).is_file()]:
        raise InputError(
            f"{folder}: has no {lacking[0]}. "
            "Name a whole folder from results/models or results/systems."
        )
    backend_files = _present(folder, BACKEND)
    with reading_a_copy():
        graph, card = model_card.read_graph(folder), model_card.read_card(folder)
        backend = Backend.load(folder / BACKEND) if backend_files else None
    return ImportDescription(
        kind="xvecflow",
        features=model_card.read_features(folder),
        graph=graph,
        layer=_layer(graph, _extracted(folder) or "auto", str(folder / EXTRACT_CONFIG)),
        card=card,
        backend=backend,
        model_files=_present(folder, *model_card.MODEL_FILES, EXTRACT_CONFIG),
        backend_files=backend_files,
        warnings=(),
        components={},
    )


def _present(folder: Path, *names: str) -> tuple[Path, ...]:
    return tuple(folder / name for name in names if os.path.lexists(folder / name))


def _extracted(folder: Path) -> str | None:
    for path in _present(folder, EXTRACT_CONFIG):
        return parse_extract_config(read_text(path, max_bytes=_SMALL_FILE), str(path))
    return None


def _layer(graph: Graph, node: str, origin: str) -> str:
    """By the name that users know: `stats` for the node `stats-pooling-0-10000`."""
    (name,) = choose_layers(graph, [node], origin)
    layer = graph.nodes[graph.layers.get(name, name)].layer
    return name if name.startswith(f"{layer}.") else layer


def _chunk_size(path: Path, default: int) -> int:
    if not os.path.lexists(path):
        return default
    text = read_text(path, max_bytes=_SMALL_FILE).strip()
    if not (text.isdecimal() and len(text) < 10 and int(text)):
        raise InputError(f"{path}: should hold one number of frames, such as {default}.")
    return int(text)


def _speakers(folder: Path, classes: int) -> tuple[tuple[str, ...], tuple[Path, ...]]:
    """Fine-tuning keeps the classes of speakers that it knows, if a list names them all."""
    for path in _present(folder, SPEAKERS, f"egs/temp/{SPEAKERS}"):
        rows = [line.split() for line in read_text(path).split("\n") if line.strip()]
        if [row[1:] for row in rows] == [[str(number)] for number in range(classes)]:
            return tuple(decode_key(row[0]) for row in rows), (path,)
    return tuple(f"kaldi-class-{number}" for number in range(classes)), ()
