"""Config rules for models that are imported (`import`) or start from another's weights (`init`)."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xvecflow.config.model_card import (
    CARD,
    ENCODER,
    FEATURES,
    MODULE,
    WEIGHTS,
    XCONFIG,
    read_features,
)
from xvecflow.config.yaml_files import merge
from xvecflow.errors import InputError, did_you_mean

if TYPE_CHECKING:
    from xvecflow.config.schema import Config

_TRAINING_KEYS = ("network", "network_args", "features", "augment", "egs", "init")
NNET3 = "final.raw"
_INHERITED = ("network", "network_args", "features", "extract")


def is_import(model: Any) -> bool:
    return isinstance(model, dict) and model.get("import") is not None


def drop_training_settings(
    models: dict[str, Any], written: dict[str, Any], top: dict[str, Any], origin: str
) -> dict[str, Any]:
    """Remove the training settings from imported models.

    `written` holds the models, and `top` the rest of the config, as the user gave them.
    """
    imports = {name: model for name, model in written.items() if is_import(model)}
    from_scratch = [m for m in written.values() if not (is_import(m) or _starts_from_another(m))]
    models = dict(models)
    for name, own in imports.items():
        _refuse_training(f"{origin}: models.{name}", own)
        # If no model is trained from scratch, a top-level `extract` must be meant for the imports.
        has_layers = own.get("extract") is not None or ("extract" in top and not from_scratch)
        dropped = (*_TRAINING_KEYS, *(() if has_layers else ("extract",)))
        models[name] = {key: each for key, each in models[name].items() if key not in dropped}
        if _is_onnx(own):
            # Use only the user's values: the preset's features are for networks trained here.
            shared = {} if from_scratch else top.get("features", {})
            models[name]["features"] = merge(shared, own.get("features") or {})
    return models


def only_evaluates(config: "Config", dataset: str) -> bool:
    """Whether the config's only dataset is used to train neither a network nor a back end."""
    for model in config.models.values():
        if not model.imported or (model.data and "data" in model.model_fields_set):
            return False
    named = config.training_datasets.union(
        *(each.other_datasets.values() for each in config.backends.values())
    )
    return dataset not in named


def with_optional_data(config: "Config", written: dict[str, Any]) -> "Config":
    """An imported model's `data` is `train` by default only where there is such a dataset."""
    models = {
        name: model.model_copy(update={"data": ()})
        if model.imported and "data" not in written[name] and "train" not in config.datasets
        else model
        for name, model in config.models.items()
    }
    return config.model_copy(update={"models": models})


def require_backend_data(config: "Config", origin: str) -> None:
    """Refuse a user's back end that has no training data. A preset's is left out instead."""
    bare = [name for name, model in config.models.items() if not model.data]
    lacking = [
        name
        for name, backend in config.backends.items()
        if not backend.data and backend.changed() != {"kind": "cosine"}
    ]
    if bare and lacking:
        raise InputError(
            f"{origin}: backends.{lacking[0]}: has no data to be trained on for the imported model "
            f"'{bare[0]}'. Give either of them 'data', or remove the back end."
        )


def _is_onnx(model: dict[str, Any]) -> bool:
    """An ONNX file may not describe its front end, so it accepts `features`."""
    return str(model["import"]).lower().endswith(".onnx")


def _starts_from_another(model: Any) -> bool:
    return isinstance(model, dict) and bool(model.get("init"))


def _refuse_training(key: str, own: dict[str, Any]) -> None:
    train = own.get("train")
    settings = [each for each in _TRAINING_KEYS if own.get(each) is not None]
    settings = [each for each in settings if not (each == "features" and _is_onnx(own))]
    if isinstance(train, dict):
        settings += [f"train.{each}" for each in train if each != "device"]
    if settings:
        raise InputError(
            f"{key}.{settings[0]}: cannot apply to an imported model, which is not trained and "
            "keeps its own network and features. Remove it. To fine-tune, add another model whose "
            "'init' names this one."
        )


def inherit(
    models: dict[str, Any], written: dict[str, Any], top: dict[str, Any], origin: str
) -> dict[str, Any]:
    """Put the initial model's network, features and layers in place of the defaults.

    `written` holds the models, and `top` the rest of the config, as the user gave them. A model's
    own settings are kept, and later compared with the initial model's. Settings that come from an
    import are left unset, and the workflow reads them from the imported files.
    """
    inits = {
        name: model["init"]
        for name, model in models.items()
        if isinstance(model, dict) and isinstance(model.get("init"), str) and model["init"]
    }
    # If no model is trained from scratch, the top-level settings must be meant for these.
    meant = top if len(inits) + sum(map(is_import, models.values())) >= len(models) else {}
    models = dict(models)
    for name in _initial_first(inits, origin):
        if inits[name] in models:
            initial = models[inits[name]]
        elif needs_importing(inits[name]):
            initial = {}
        else:
            initial = _stored(
                inits[name], f"{origin}: models.{name}.init", sorted({*models} - {name})
            )
            initial["extract"] = top.get("extract", "auto")
        if isinstance(initial, dict):
            own = {key: each for key, each in written[name].items() if each is not None}
            given = merge({} if inits[name] in models else meant, own)
            inherited = merge(initial, given)
            models[name] = {
                key: each for key, each in models[name].items() if key not in _INHERITED
            } | {key: inherited[key] for key in _INHERITED if key in inherited}
    return models


def initial_folder(init: str) -> Path:
    return Path(os.path.expanduser(init)).absolute()  # noqa: PTH111 (never raises)


def is_on_hub(source: str | Path) -> bool:
    # Path collapses 'hf://' to 'hf:/'.
    return str(source).startswith("hf:/")


def needs_importing(init: str) -> bool:
    """Whether `init` must be imported first. Only xvecflow's xconfig models are used directly."""
    folder = initial_folder(init)
    has_modules = any(os.path.lexists(folder / name) for name in (MODULE, ENCODER))
    if is_on_hub(init) or is_kaldi_folder(folder) or has_modules:
        return True
    is_ours = any(os.path.lexists(folder / name) for name in (WEIGHTS, XCONFIG, CARD))
    return os.path.lexists(folder) and not is_ours


def holds_encoder(source: str) -> bool:
    return os.path.lexists(initial_folder(source) / ENCODER)


def is_kaldi_folder(folder: Path) -> bool:
    return os.path.lexists(folder / NNET3)


def _initial_first(inits: dict[str, str], origin: str) -> list[str]:
    try:
        order = TopologicalSorter({name: [init] for name, init in inits.items()}).static_order()
        return [name for name in order if name in inits]
    except CycleError as error:
        raise InputError(
            f"{origin}: models: 'init' forms a cycle ({' -> '.join(error.args[1])}). "
            "Let one of them start from scratch, or from a folder, written as ./NAME."
        ) from error


def _stored(init: str, key: str, others: list[str]) -> dict[str, Any]:
    folder = initial_folder(init)
    if not os.path.isdir(folder):  # noqa: PTH112 (never raises)
        raise InputError(
            f"{key}: '{init}' is neither a model of this config nor a folder."
            + (did_you_mean(init, others) or " Name one, such as a copy of results/models/NAME.")
        )
    if lacking := [n for n in (WEIGHTS, XCONFIG, FEATURES, CARD) if not (folder / n).is_file()]:
        raise InputError(
            f"{key}: {folder} has no {lacking[0]}. "
            "Name a whole folder from results/models or results/systems."
        )
    with _reading(key):
        return {"network": str(folder / XCONFIG), "features": read_features(folder).changed()}


@contextmanager
def _reading(key: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        # No rule recreates these files, so replace the advice to delete them.
        problem, deleting, _ = str(error).partition(" Delete it")
        fix = " Copy the model's folder again." if deleting else ""
        raise InputError(f"{key}: {problem}{fix}") from error
