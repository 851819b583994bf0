"""Loading a published model's checkpoint into a built-in network. Nothing in the file is run."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from xvecflow.config.model_card import write_features
from xvecflow.errors import InputError
from xvecflow.formats.atomic import write_text
from xvecflow.models.modules.built_in import build_built_in
from xvecflow.models.modules.embedder import ModuleEmbedder
from xvecflow.models.modules.probe import probe_module
from xvecflow.models.modules.spec import Definition, ModuleSpec
from xvecflow.models.pretrained.registry import WARNINGS, find_source
from xvecflow.models.pretrained.source import Published


def describe_into(folder: str, path: str, features: Mapping[str, Any]) -> None:
    """Load the model, which checks every tensor, and write what `describe_pretrained` reads."""
    published = _read(Path(path), features)
    definition = Definition(
        network=published.network,
        args=dict(published.args),
        feature_dim=published.features.dim,
        waveform=published.features.kind == "waveform",
    )
    # Building a network draws random weights, which must not change the caller's random state.
    with torch.random.fork_rng(devices=[]):
        probe_module(load_published(published), definition, path).save(Path(folder))
    write_features(Path(folder), published.features)
    write_text(Path(folder, WARNINGS), json.dumps(published.warnings))


def load_pretrained(path: Path, features: Mapping[str, Any], spec: ModuleSpec) -> ModuleEmbedder:
    """Return the published model at `path` as an embedder, in evaluation mode."""
    network = ModuleEmbedder(spec, load_published(_read(path, features)))
    # The model has no speakers, and its stored weights should not vary from import to import.
    for parameter in network.classifier.parameters():
        parameter.data.zero_()
    return network.eval()


def _read(path: Path, features: Mapping[str, Any]) -> Published:
    found = find_source(path)
    assert found is not None
    return found[0].read(path, features)


def load_published(published: Published) -> nn.Module:
    """Return the network with the checkpoint's weights, in evaluation mode."""
    tensors, path = published.tensors, published.checkpoint
    try:
        module: nn.Module = build_built_in(
            published.network, published.features.dim, published.args
        )
    except ValueError as error:
        raise InputError(f"{path}: its settings describe no network: {error}") from error
    own = module.state_dict()
    names = {published.name_in_checkpoint(name): name for name in own}
    fix = "Check that the checkpoint and its settings belong together."
    if missing := [name for name in names if name not in tensors]:
        raise InputError(f"{path}: lacks the tensor {_first_of(missing)}. {fix}")
    if spare := [name for name in tensors if name not in names]:
        raise InputError(f"{path}: has a spare tensor, {_first_of(spare)}. {fix}")
    for theirs, ours in names.items():
        if tensors[theirs].shape != own[ours].shape:
            raise InputError(
                f"{path}: the tensor '{theirs}' is {list(tensors[theirs].shape)}, and the network "
                f"needs {list(own[ours].shape)}. {fix}"
            )
        if not tensors[theirs].isfinite().all():
            raise InputError(
                f"{path}: the tensor '{theirs}' is not finite. Use another checkpoint."
            )
    module.load_state_dict({ours: tensors[theirs] for theirs, ours in names.items()})
    return module.eval()


def _first_of(names: Collection[str]) -> str:
    return f"'{next(iter(names))}'" + f" (and {len(names) - 1} more)" * (len(names) > 1)
