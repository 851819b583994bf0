"""Telling what kind of model a path holds: ours, Kaldi's, or another toolkit's."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from xvecflow.backend.backend import Backend
from xvecflow.config import model_card
from xvecflow.config.initial_models import NNET3, is_kaldi_folder
from xvecflow.config.training import TrainSettings
from xvecflow.errors import InputError
from xvecflow.models.folder import model_files, read_spec
from xvecflow.models.pretrained.description import (
    BACKEND,
    EXTRACT_CONFIG,
    ImportDescription,
    extracted_layer,
    known_name,
    present,
    reading_a_copy,
)
from xvecflow.models.pretrained.kaldi.folder import describe_kaldi
from xvecflow.models.pretrained.sources import describe_pretrained

_SETTINGS_SUFFIXES = (".json", ".yaml", ".yml")


def describe_import(
    path: Path, features: Mapping[str, Any] | None = None, cache: Path | None = None
) -> ImportDescription:
    """`features` and `cache` are as for `describe_pretrained`."""
    if not os.path.exists(path):  # noqa: PTH110 (never raises)
        raise InputError(
            f"{path}: there is no such folder or file. Name the one that holds the model, or a "
            "model on the Hugging Face hub as hf://owner/name."
        )
    if path.name == NNET3 and path.is_file():
        raise InputError(f"{path}: is only the network. Name its folder, {path.parent}.")
    if is_kaldi_folder(path):
        return describe_kaldi(path)
    if os.path.lexists(path / model_card.CARD):
        return _describe_ours(path)
    if found := describe_pretrained(path, features or {}, cache):
        return ImportDescription(
            kind="published",
            source=path,
            features=found.features,
            spec=found.spec,
            layer=found.spec.default_layer,
            # The toolkits pad nothing.
            card=model_card.ModelCard(speakers=(), train=TrainSettings(epochs=0), min_chunk_size=1),
            model_files=found.files,
            weight_files=tuple(f for f in found.files if f.suffix not in _SETTINGS_SUFFIXES),
            warnings=found.warnings,
            given_features=features or {},
        )
    raise InputError(
        f"{path}: is no model that can be imported. Name a folder of results/systems, or one with "
        f"Kaldi's {NNET3}, WeSpeaker's config.yaml, SpeechBrain's hyperparams.yaml or the "
        "config.json of transformers; or a 3D-Speaker checkpoint, or an .onnx file."
    )


def _describe_ours(folder: Path) -> ImportDescription:
    files = model_files(folder)
    if lacking := [n for n in files if n != model_card.HISTORY and not (folder / n).is_file()]:
        raise InputError(
            f"{folder}: has no {lacking[0]}. "
            "Name a whole folder from results/models or results/systems."
        )
    backend_files = present(folder, BACKEND)
    with reading_a_copy():
        spec, card = read_spec(folder), model_card.read_card(folder)
        backend = Backend.load(folder / BACKEND) if backend_files else None
    return ImportDescription(
        kind="xvecflow",
        source=folder,
        features=model_card.read_features(folder),
        spec=spec,
        layer=known_name(spec, extracted_layer(folder) or "auto", str(folder / EXTRACT_CONFIG)),
        card=card,
        model_files=present(folder, *files, EXTRACT_CONFIG),
        weight_files=present(folder, model_card.WEIGHTS, model_card.HISTORY),
        backend=backend,
        backend_files=backend_files,
    )
