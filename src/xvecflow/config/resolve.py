"""From what the user wrote to a complete, consistent config."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from xvecflow.config.backends import BackendSettings
from xvecflow.config.corpora import expand_corpora
from xvecflow.config.datasets import Part, TrialSettings
from xvecflow.config.imported_models import (
    only_evaluates,
    require_data_of_backends,
    with_optional_data,
    without_recipe,
)
from xvecflow.config.initial_models import inherit
from xvecflow.config.presets import Preset, choose_preset
from xvecflow.config.references import check_references
from xvecflow.config.schema import Config, ModelSettings, Recipe
from xvecflow.config.validation import validate
from xvecflow.config.yaml_files import merge, plain, read_yaml
from xvecflow.errors import InputError

DEFAULT_MODEL = "default"

_NAMED_SECTIONS = ("datasets", "trials", "models", "backends", "fusions")
_RECIPE_SECTIONS = ("features", "augment", "egs", "train")
# These say what a kind of feature looks like, so another kind must not inherit them.
_SHAPE_OF_KIND = ("num_mel_bins", "num_ceps")


def resolve_config(
    written: Mapping[str, Any],
    origin: str,
    config_folder: Path,
    pin: Path,
    on_cluster: bool = False,
) -> tuple[Config, Preset]:
    """Lay the user's values over the preset, and each model's over those."""
    values = expand_corpora(_without_blanks(plain(written, origin)), origin)
    if "datasets" not in values:
        values = read_yaml(config_folder / "demo.yaml") | values
    preset = _preset_of(values, origin, config_folder / "presets", pin, on_cluster)
    models = own = values.pop("models", None) or {DEFAULT_MODEL: {}}
    names_backends = "backends" in values
    if isinstance(models, dict):
        filled = {name: _model_over(preset, values, model) for name, model in models.items()}
        models = inherit(without_recipe(filled, own, values, origin), own, values, origin)
    values = _over_preset(preset, values)
    values["backends"] = _name_kinds(values.get("backends", {}))
    # Validated without the models, so that a fault is named once and where it stands.
    validate(Config, values, origin)
    config = _split_single_dataset(validate(Config, values | {"models": models}, origin))
    config = with_optional_data(config, own)
    check_references(config, origin)
    if names_backends:
        require_data_of_backends(config, origin)
    return config, preset


def _without_blanks(values: dict[str, Any]) -> dict[str, Any]:
    """Treat a section with nothing under it, which YAML reads as null, as absent."""
    others = ("calibration", "diarization", "network_args")
    sections = (*_RECIPE_SECTIONS, *_NAMED_SECTIONS[1:], *others)
    return {key: value for key, value in values.items() if value is not None or key not in sections}


def _preset_of(
    values: dict[str, Any], origin: str, folder: Path, pin: Path, on_cluster: bool
) -> Preset:
    train = values.get("train")
    device = train.get("device", "auto") if isinstance(train, dict) else "auto"
    asked = {"preset": values.get("preset", "auto"), "train": {"device": device}}
    requested = validate(Config, asked, origin)
    if values["datasets"] in (None, {}):
        raise InputError(f"{origin}: datasets: is empty. Name one, as in 'train: /corpora/train'.")
    # A cluster's head node has no GPU, and says nothing about its other nodes.
    device = "cuda" if on_cluster and device == "auto" else requested.train.device
    return choose_preset(requested.preset, device, folder, pin)


def _over_preset(preset: Preset, values: dict[str, Any]) -> dict[str, Any]:
    base = {
        key: each
        for key, each in preset.values.items()
        if key not in values or key not in _NAMED_SECTIONS
    }
    ours, theirs = base.get("features", {}), values.get("features")
    if isinstance(theirs, dict) and theirs.get("kind") not in (None, ours.get("kind", "mfcc")):
        base["features"] = {key: each for key, each in ours.items() if key not in _SHAPE_OF_KIND}
    merged: dict[str, Any] = merge(base, values)
    return merged


def _model_over(preset: Preset, values: dict[str, Any], model: Any) -> Any:
    if not isinstance(model, dict | None):
        return model
    own = _without_blanks(model or {})
    if "network" in own:
        values = {key: each for key, each in values.items() if key != "network_args"}
    merged = _over_preset(preset, merge(values, own))
    return {key: each for key, each in merged.items() if key in Recipe.model_fields or key in own}


def _name_kinds(backends: Any) -> Any:
    """Let a back end called `plda` or `cosine` leave its kind unsaid."""
    if not isinstance(backends, dict):
        return backends
    return {
        name: {"kind": name} | (backend or {})
        if name in ("plda", "cosine") and isinstance(backend, dict | None)
        else backend
        for name, backend in backends.items()
    }


def _split_single_dataset(config: Config) -> Config:
    if len(config.datasets) != 1 or "trials" in config.model_fields_set:
        return config
    ((whole, dataset),) = config.datasets.items()
    if dataset.parents or dataset.part or only_evaluates(config, whole):
        return config

    def renamed(user: ModelSettings | BackendSettings) -> dict[str, object]:
        data = tuple("train" if name == whole else name for name in user.data)
        is_cohort = isinstance(user, BackendSettings) and user.cohort == whole
        return {"data": data, "cohort": "train"} if is_cohort else {"data": data}

    return config.model_copy(
        update={
            "datasets": {
                part: dataset.model_copy(update={"part": part}) for part in get_args(Part)
            },
            "trials": {"dev": TrialSettings(), "test": TrialSettings()},
            **{
                section: {
                    name: user.model_copy(update=renamed(user))
                    for name, user in getattr(config, section).items()
                }
                for section in ("models", "backends")
            },
        }
    )
