"""Describing the model in a Kaldi folder, without torch."""

import os
from pathlib import Path

from xvecflow.config.model_card import ModelCard
from xvecflow.config.pretrained import NNET3
from xvecflow.config.training import TrainSettings
from xvecflow.errors import InputError
from xvecflow.formats.keys import decode_key
from xvecflow.formats.text import read_text
from xvecflow.models.pretrained.import_description import (
    EXTRACT_CONFIG,
    SMALL_FILE,
    ImportDescription,
    extracted_layer,
    known_name,
    present,
)
from xvecflow.models.pretrained.kaldi.backend import find_backend, read_kaldi_backend
from xvecflow.models.pretrained.kaldi.features import read_front_end
from xvecflow.models.pretrained.kaldi.nnet3_components import lacks_statistics
from xvecflow.models.pretrained.kaldi.nnet3_graph import translate_nnet3
from xvecflow.models.xconfig.spec import XconfigSpec

MIN_CHUNK = "min_chunk_size"
MAX_CHUNK = "max_chunk_size"
SPEAKERS = "spk2int"


def describe_kaldi(folder: Path) -> ImportDescription:
    extracted = extracted_layer(folder)
    network = translate_nnet3(folder / NNET3, extracted)
    graph, origin = network.graph, str(folder / EXTRACT_CONFIG)
    front_end = read_front_end(folder, graph.input.dim)
    warnings = [*graph.warnings, *front_end.warnings]
    hidden = network.output not in ("", graph.output.name)
    wanted = network.names.get(extracted, extracted) if extracted else hidden * network.output
    spec = XconfigSpec.of(graph)
    layer = known_name(spec, wanted or "auto", origin)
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
    dim = spec.size_of(layer)
    own = present(folder, NNET3, EXTRACT_CONFIG, MIN_CHUNK, MAX_CHUNK)
    return ImportDescription(
        kind="kaldi",
        source=folder,
        features=front_end.settings,
        spec=spec,
        layer=layer,
        card=card,
        backend=read_kaldi_backend(backend_files, dim) if backend_files else None,
        model_files=(*own, *front_end.files, *speaker_files),
        weight_files=(folder / NNET3,),
        backend_files=tuple(backend_files.values()),
        warnings=(*warnings, *remarks),
        components=network.components,
    )


def _chunk_size(path: Path, default: int) -> int:
    if not os.path.lexists(path):
        return default
    text = read_text(path, max_bytes=SMALL_FILE).strip()
    if not (text.isdecimal() and len(text) < 10 and int(text)):
        raise InputError(f"{path}: should hold one number of frames, such as {default}.")
    return int(text)


def _speakers(folder: Path, classes: int) -> tuple[tuple[str, ...], tuple[Path, ...]]:
    """Return the output layer's speakers and the file that names them, or else invented names.

    Fine-tuning keeps the classifier's rows for the speakers that it knows by name.
    """
    for path in present(folder, SPEAKERS, f"egs/temp/{SPEAKERS}"):
        rows = [line.split() for line in read_text(path).split("\n") if line.strip()]
        if [row[1:] for row in rows] == [[str(number)] for number in range(classes)]:
            return tuple(decode_key(row[0]) for row in rows), (path,)
    return tuple(f"kaldi-class-{number}" for number in range(classes)), ()
