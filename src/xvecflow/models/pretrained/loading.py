"""A published model as an embedder, with its weights."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from xvecflow.config.model_card import write_features
from xvecflow.formats.atomic import write_text
from xvecflow.models.modules.embedder import ModuleEmbedder
from xvecflow.models.modules.probe import probe_module
from xvecflow.models.modules.spec import Definition, ModuleSpec
from xvecflow.models.pretrained.checkpoints import load_published
from xvecflow.models.pretrained.published import Published
from xvecflow.models.pretrained.sources import WARNINGS, find_source


def describe_into(folder: str, path: str, features: Mapping[str, Any]) -> None:
    """Load the model, which checks every tensor, and write what `describe_pretrained` reads."""
    published = _read(Path(path), features)
    definition = Definition(
        network=published.network,
        args=dict(published.args),
        feature_dim=published.features.dim,
        waveform=published.features.kind == "waveform",
    )
    # Building a network draws its first weights, which must not move the caller's generator.
    with torch.random.fork_rng(devices=[]):
        probe_module(load_published(published), definition, path).save(Path(folder))
    write_features(Path(folder), published.features)
    write_text(Path(folder, WARNINGS), json.dumps(published.warnings))


def load_pretrained(path: Path, features: Mapping[str, Any], spec: ModuleSpec) -> ModuleEmbedder:
    network = ModuleEmbedder(spec, load_published(_read(path, features)))
    # The model has no speakers, and its stored weights should not vary from import to import.
    for parameter in network.classifier.parameters():
        parameter.data.zero_()
    return network.eval()


def _read(path: Path, features: Mapping[str, Any]) -> Published:
    found = find_source(path)
    assert found is not None
    published: Published = found[0].read(path, features)
    return published
