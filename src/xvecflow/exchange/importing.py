"""A trained model, Kaldi's or ours, as one of our model or system folders."""

import logging
from pathlib import Path

import torch

from xvecflow.config.model_card import HISTORY, MODEL_FILES, XCONFIG, write_description
from xvecflow.errors import InputError
from xvecflow.exchange.description import (
    BACKEND,
    EXTRACT_CONFIG,
    ImportDescription,
    describe_import,
    reading_a_copy,
)
from xvecflow.exchange.kaldi.nnet3_components import read_weights
from xvecflow.formats.atomic import copy_file, remove, write_text
from xvecflow.models.xconfig.embedding import format_extract_config
from xvecflow.models.xconfig.interpreter.network import Network
from xvecflow.models.xconfig.interpreter.node_weights import module_of
from xvecflow.network.weights import load_network, save_weights, to_tensors
from xvecflow.system.choice import SYSTEM_FILE, Choice, write_choice
from xvecflow.training.history import write_history

logger = logging.getLogger(__name__)


def import_model(source: Path, folder: Path, backend: Path | None = None) -> ImportDescription:
    """Write a model's files into `folder`, and its back end, if it has one, to `backend`.

    That is by default backend.safetensors in `folder`. The caller shows the warnings.
    """
    described = describe_import(source)
    if folder.resolve() == source.resolve():
        raise InputError(f"{source}: cannot be imported into itself. Import a copy of it.")
    write_model(source, described, folder)
    remove(backend or folder / BACKEND)
    if described.backend:
        described.backend.save(backend or folder / BACKEND)
    return described


def write_model(source: Path, described: ImportDescription, folder: Path) -> None:
    network = network_of(source, described)
    if described.kind == "kaldi":
        save_weights(folder, network)
        write_text(folder / XCONFIG, described.xconfig)
        write_description(folder, described.card, described.features)
    else:
        for path in described.model_files:
            if path.name in MODEL_FILES:
                copy_file(path, folder / path.name)
    if source / HISTORY not in described.model_files:
        write_history(folder / HISTORY, [])


def import_system(source: Path, folder: Path) -> ImportDescription:
    """Write all that recognition needs, and log the warnings.

    It is uncalibrated unless `source` is a calibrated system of ours.
    """
    described = import_model(source, folder)
    graph, layer = described.graph, described.layer
    for warning in described.warnings:
        logger.warning("%s", warning)
    if described.backend is None:
        logger.warning("%s: has no back end, so scores are plain cosines, which are poor.", source)
        described.plain_cosine(layer).save(folder / BACKEND)
    write_text(folder / EXTRACT_CONFIG, format_extract_config(graph, layer))
    if described.kind == "xvecflow" and (source / SYSTEM_FILE).exists():
        for path in source.glob("*.json"):
            copy_file(path, folder / path.name)
    else:
        backend = described.backend_kind or "cosine"
        choice = Choice(model=source.resolve().name, layer=layer, backend=backend, chosen_on=None)
        write_choice(folder, choice)
    return described


def network_of(source: Path, described: ImportDescription) -> Network:
    if described.kind == "xvecflow":
        with reading_a_copy():
            return load_network(source)
    # The seed decides only the one class of a model that has no output layer.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        network = Network(described.graph)
    for name, component in described.components.items():
        module_of(network, name).load_state_dict(to_tensors(dict(read_weights(component))))
    return network.eval()
