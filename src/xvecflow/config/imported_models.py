"""`import`: what the config alone says about a model that was trained elsewhere."""

from typing import Any

from xvecflow.config.schema import Config
from xvecflow.config.yaml_files import merge
from xvecflow.errors import InputError

_OF_TRAINING = ("network", "network_args", "features", "augment", "egs", "init")


def is_import(model: Any) -> bool:
    return isinstance(model, dict) and model.get("import") is not None


def without_recipe(
    models: dict[str, Any], written: dict[str, Any], top: dict[str, Any], origin: str
) -> dict[str, Any]:
    """Leave imported models only the settings that can apply to them.

    `written` holds the models, and `top` the rest of the config, as the user gave them.
    """
    imports = {name: model for name, model in written.items() if is_import(model)}
    afresh = [m for m in written.values() if not (is_import(m) or _starts_from_another(m))]
    models = dict(models)
    for name, own in imports.items():
        _refuse_training(f"{origin}: models.{name}", own)
        # With no model that starts afresh, the top level's layers can only be meant for these.
        has_layers = own.get("extract") is not None or ("extract" in top and not afresh)
        dropped = (*_OF_TRAINING, *(() if has_layers else ("extract",)))
        models[name] = {key: each for key, each in models[name].items() if key not in dropped}
        if _is_onnx(own):
            # As the user gave them: the preset's are for networks that are trained here.
            shared = {} if afresh else top.get("features", {})
            models[name]["features"] = merge(shared, own.get("features") or {})
    return models


def only_evaluates(config: Config, dataset: str) -> bool:
    """Whether neither a network nor a back end would learn from a config's one dataset."""
    for model in config.models.values():
        if not model.imported or (model.data and "data" in model.model_fields_set):
            return False
    named = config.training_datasets.union(
        *(each.other_datasets.values() for each in config.backends.values())
    )
    return dataset not in named


def with_optional_data(config: Config, written: dict[str, Any]) -> Config:
    """An imported model's `data` is `train` by default only where there is such a dataset."""
    models = {
        name: model.model_copy(update={"data": ()})
        if model.imported and "data" not in written[name] and "train" not in config.datasets
        else model
        for name, model in config.models.items()
    }
    return config.model_copy(update={"models": models})


def require_data_of_backends(config: Config, origin: str) -> None:
    """For back ends that the user asked for. A preset's are left out where they have no data."""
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
    """Such a file may say nothing of its front end."""
    return str(model["import"]).lower().endswith(".onnx")


def _starts_from_another(model: Any) -> bool:
    return isinstance(model, dict) and bool(model.get("init"))


def _refuse_training(key: str, own: dict[str, Any]) -> None:
    train = own.get("train")
    settings = [each for each in _OF_TRAINING if own.get(each) is not None]
    settings = [each for each in settings if not (each == "features" and _is_onnx(own))]
    if isinstance(train, dict):
        settings += [f"train.{each}" for each in train if each != "device"]
    if settings:
        raise InputError(
            f"{key}.{settings[0]}: cannot apply to an imported model, which is not trained and "
            "keeps its own network and features. Remove it. To fine-tune, add another model whose "
            "'init' names this one."
        )
