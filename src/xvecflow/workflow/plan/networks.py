"""Finding and checking a model's network and embedding layers, before anything runs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from xvecflow.config.schema import ModelSettings
from xvecflow.errors import InputError
from xvecflow.formats.text import read_text
from xvecflow.formats.versioned import Format, read_json, write_json
from xvecflow.models.extract_config import parse_extract_config
from xvecflow.models.registry import describe_network, spec_from_flags
from xvecflow.models.spec import NetworkSpec
from xvecflow.workflow import paths
from xvecflow.workflow.plan.imports import Import
from xvecflow.workflow.plan.sources import absolute, under_key

_HELD_FORMAT = Format("held-networks", 1)


def plan_network(
    name: str,
    model: ModelSettings,
    shipped: Path,
    imported: Import | None = None,
    held: bool = False,
) -> NetworkSpec:
    """`imported` is the model itself, or the one from which it is fine-tuned.

    A cluster's job takes the network that was `held` for it: its files may have been edited since.
    """
    if imported and "network" not in model.model_fields_set:
        if model.network_args:
            raise InputError(
                f"models.{name}.network_args: the network comes from its init, '{model.init}'. "
                "Remove them."
            )
        spec = imported.spec
    elif held and (flags := _held().get(name)):
        module = flags.get("module") and Path(flags["module"])
        spec = spec_from_flags(flags["xconfig"], module, model.network, model.features.dim, 0)
    else:
        with under_key(f"models.{name}.network"):
            dim, waveform = model.features.dim, model.features.kind == "waveform"
            spec = describe_network(
                model.network, model.network_args, dim, waveform, shipped, paths.NETWORKS
            )
    if not model.imported:
        _check_training(name, model, spec)
    return spec


def hold_networks(specs: Mapping[str, NetworkSpec]) -> None:
    held = {
        name: {key: str(value) for key, value in spec.training_flags().items()}
        for name, spec in specs.items()
    }
    write_json(paths.HELD_NETWORKS, _HELD_FORMAT, {"models": held})


def _held() -> dict[str, Any]:
    held = paths.HELD_NETWORKS
    return dict(read_json(held, _HELD_FORMAT)["models"]) if held.exists() else {}


def _check_training(name: str, model: ModelSettings, spec: NetworkSpec) -> None:
    if model.init and not spec.parameters:
        raise InputError(
            f"models.{name}.init: {spec.origin} has no weights that can be trained, as it comes "
            "from an ONNX file. Start from its toolkit's checkpoint."
        )
    if model.egs.min_frames < spec.min_frames:
        raise InputError(
            f"models.{name}: egs.min_frames is {model.egs.min_frames}, but {spec.origin} needs "
            f"{spec.min_frames} frames for one x-vector. Raise it."
        )
    if spec.foreign_code and model.egs.max_frames > (spec.max_frames or model.egs.max_frames):
        raise InputError(
            f"models.{name}: egs.max_frames is {model.egs.max_frames}, but {spec.origin} is known "
            f"to take only {spec.max_frames}. Lower it, or give the class a higher max_frames."
        )
    train = model.train
    if (train.freeze or train.freeze_batch_norm) and not model.init:
        setting = "freeze" if train.freeze else "freeze_batch_norm"
        raise InputError(
            f"models.{name}.train.{setting}: would keep random values, as the model has no "
            "'init'. Set it only for models that start from another."
        )
    spec.choose_parts(train.freeze, f"models.{name}.train.freeze")
    if model.features.kind == "waveform" and train.spec_augment.frequency_masks:
        raise InputError(
            f"models.{name}.train.spec_augment: a waveform has no frequencies to mask. "
            "Set frequency_masks to 0."
        )


def embedding_layers(name: str, model: ModelSettings, spec: NetworkSpec) -> list[str]:
    layers = []
    for entry in model.extract:
        layer, origin = entry, f"models.{name}.extract"
        is_layer = entry == "auto" or spec.find(entry) is not None
        if not is_layer and ("/" in entry or entry.endswith(".config") or Path(entry).is_file()):
            layer, origin = parse_extract_config(read_text(absolute(entry)), entry), entry
        layers += spec.choose_layers([layer], origin)
    return list(dict.fromkeys(layers))
