"""Turning what the user wrote into a complete config, and checking its cross-references."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, get_args

from xvecflow.config.backends import KINDS, BackendSettings
from xvecflow.config.corpora import expand_corpora
from xvecflow.config.datasets import Part, TrialSettings
from xvecflow.config.features import ENCODER_KEYS
from xvecflow.config.presets import Preset, choose_preset
from xvecflow.config.pretrained import (
    drop_training_settings,
    holds_encoder,
    inherit,
    only_evaluates,
    require_backend_data,
    with_optional_data,
)
from xvecflow.config.schema import Config, ModelSettings, Recipe
from xvecflow.config.validation import validate
from xvecflow.config.yaml_files import merge, read_yaml, to_plain_dicts
from xvecflow.errors import InputError, did_you_mean

DEFAULT_MODEL = "default"

_NAMED_SECTIONS = ("datasets", "trials", "models", "backends", "fusions")
_RECIPE_SECTIONS = ("features", "augment", "egs", "train")
# These suit one kind of feature, so a config that changes `kind` does not inherit them.
_SHAPE_OF_KIND = ("num_mel_bins", "num_ceps")
# An encoder's frames are 20 ms long, and the presets' networks and chunks are for filterbanks.
_FOR_ENCODERS = {
    "network": "mhfa",
    "egs": {"min_frames": 100, "max_frames": 150, "min_utterance_frames": 0},
}
_DETAILS = {
    "cohort": {"cohort_top", "cohort_of", "cohort_size"},
    "adapt": {"adapt_within_scale", "adapt_between_scale", "coral_regularisation"},
}


def resolve_config(
    written: Mapping[str, Any],
    origin: str,
    config_folder: Path,
    pin: Path,
    on_cluster: bool = False,
) -> tuple[Config, Preset]:
    """Apply the user's values over the preset's, and each model's own values over those."""
    values = expand_corpora(_without_blanks(to_plain_dicts(written, origin)), origin)
    if "datasets" not in values:
        values = read_yaml(config_folder / "demo.yaml") | values
    preset = _preset_of(values, origin, config_folder / "presets", pin, on_cluster)
    models = own = values.pop("models", None) or {DEFAULT_MODEL: {}}
    names_backends = "backends" in values
    if isinstance(models, dict):
        filled = {
            name: _model_over(_preset_for(name, own, values, preset), values, model)
            for name, model in models.items()
        }
        models = inherit(drop_training_settings(filled, own, values, origin), own, values, origin)
    values = _over_preset(preset, values)
    values["backends"] = _name_kinds(values.get("backends", {}))
    # Validated without the models, so that a top-level error is reported once, at its own key.
    validate(Config, values, origin)
    config = _split_single_dataset(validate(Config, values | {"models": models}, origin))
    config = with_optional_data(config, own)
    check_references(config, origin)
    if names_backends:
        require_backend_data(config, origin)
    return config, preset


def _without_blanks(values: dict[str, Any]) -> dict[str, Any]:
    """Treat a section with nothing under it, which YAML reads as null, as absent."""
    others = ("calibration", "conditions", "diarization", "network_args", "metadata")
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
    # A cluster's head node may have no GPU although its compute nodes do.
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


def _preset_for(name: str, models: dict[str, Any], top: dict[str, Any], preset: Preset) -> Preset:
    """Adapt the preset to a model that has an encoder, or starts from one that has."""
    model = models[name]
    # Bounded, since a cycle is reported only later.
    for _ in models:
        if isinstance(model, dict) and str(model.get("init")) in models:
            model = models[str(model["init"])]
    own = model if isinstance(model, dict) else {}
    if source := own.get("import") or own.get("init"):
        has_encoder = holds_encoder(str(source))
    else:
        features = merge(top.get("features"), own.get("features") or {})
        has_encoder = isinstance(features, dict) and features.get("kind") == "encoder"
    return replace(preset, values=merge(preset.values, _FOR_ENCODERS)) if has_encoder else preset


def _model_over(preset: Preset, values: dict[str, Any], model: Any) -> Any:
    if not isinstance(model, dict | None):
        return model
    own = _without_blanks(model or {})
    if "network" in own:
        values = {key: each for key, each in values.items() if key != "network_args"}
    ours, shared = own.get("features"), values.get("features")
    if (
        isinstance(ours, dict)
        and isinstance(shared, dict)
        and ours.get("kind", "encoder") != "encoder"
    ):
        values = values | {"features": {k: v for k, v in shared.items() if k not in ENCODER_KEYS}}
    merged = _over_preset(preset, merge(values, own))
    return {key: each for key, each in merged.items() if key in Recipe.model_fields or key in own}


def _name_kinds(backends: Any) -> Any:
    """Let a back end that is named after a kind, such as `plda`, omit `kind`."""
    if not isinstance(backends, dict):
        return backends
    return {
        name: {"kind": name} | (backend or {})
        if name in KINDS and isinstance(backend, dict | None)
        else backend
        for name, backend in backends.items()
    }


def _split_single_dataset(config: Config) -> Config:
    if len(config.datasets) != 1 or "trials" in config.model_fields_set:
        return config
    ((whole, dataset),) = config.datasets.items()
    if dataset.parents or dataset.part or dataset.speakers or only_evaluates(config, whole):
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


def check_references(config: Config, origin: str) -> None:
    for key, name in _references(config):
        if name not in config.datasets:
            hint = did_you_mean(name, config.datasets)
            raise InputError(
                f"{origin}: {key}: there is no dataset '{name}'."
                + (hint or f" Define it, or name one of: {', '.join(config.datasets)}.")
            )
    try:
        TopologicalSorter({name: data.parents for name, data in config.datasets.items()}).prepare()
    except CycleError as error:
        circle = " -> ".join(error.args[1])
        raise InputError(
            f"{origin}: datasets: 'from' forms a cycle ({circle}). Give one of them a path."
        ) from error
    for name, trials in config.trials.items():
        enroll, test = trials.sides(name)
        if trials.file is None and enroll != test and config.datasets[test].diarize is None:
            raise InputError(
                f"{origin}: trials.{name}: a list can be made only within one dataset, or against "
                "a diarized one with a reference; add 'list: FILE'."
            )
    _check_teachers(config, origin)
    _check_clustered(config, origin)
    for name, backend in config.backends.items():
        _check_details(name, backend, origin)
    if not config.backends:
        raise InputError(f"{origin}: backends: is empty. Remove it to get plda and cosine.")


def _check_details(name: str, backend: BackendSettings, origin: str) -> None:
    """This is not a pydantic validator, since jobs get the settings without the dataset names."""
    for needed, details in _DETAILS.items():
        if not getattr(backend, needed) and (idle := details & backend.changed().keys()):
            raise InputError(
                f"{origin}: backends.{name}: '{min(idle)}' does nothing without '{needed}'. Add "
                "that; your back ends replace the preset's as a whole."
            )


def _check_teachers(config: Config, origin: str) -> None:
    """Check the models that teach another, or label a dataset."""
    teachers = {f"models.{name}.train.teacher": m.teacher for name, m in config.models.items()}
    for name, dataset in config.datasets.items():
        if dataset.speakers:
            teachers[f"datasets.{name}.speakers.cluster"] = dataset.speakers.cluster
    for key, teacher in teachers.items():
        if teacher and teacher not in config.models:
            raise InputError(
                f"{origin}: {key}: there is no model '{teacher}'."
                + (
                    did_you_mean(teacher, config.models)
                    or " Add one under 'models', as in 'peer: {import: PATH}', and name that."
                )
            )
    needed = {}
    for name, model in config.models.items():
        others = [f"models.{each}" for each in (model.teacher, model.init) if each]
        data = [] if model.imported else [f"datasets.{each}" for each in model.data]
        needed[f"models.{name}"] = others + data
    for name, dataset in config.datasets.items():
        labeller = [f"models.{dataset.speakers.cluster}"] if dataset.speakers else []
        needed[f"datasets.{name}"] = labeller + [f"datasets.{each}" for each in dataset.parents]
    try:
        TopologicalSorter(needed).prepare()
    except CycleError as error:
        raise InputError(
            f"{origin}: each of these is needed for the next, which forms a cycle: "
            f"{' -> '.join(error.args[1])}. Name another model in 'teacher' or 'cluster'."
        ) from error


def _check_clustered(config: Config, origin: str) -> None:
    """Lists and references are checked before any training, and so before the clustering."""
    clustered = config.clustered_datasets
    uses = [(f"trials.{k}", side) for k, each in config.trials.items() for side in each.sides(k)]
    uses += [(f"datasets.{k}.diarize", k) for k, each in config.datasets.items() if each.diarize]
    for key, name in uses:
        if name in clustered:
            raise InputError(
                f"{origin}: {key}: '{name}' has speakers from clustering, so it can only be "
                "trained on. Give this a second dataset with the same path, without 'speakers'."
            )


def _references(config: Config) -> Iterator[tuple[str, str]]:
    for name, dataset in config.datasets.items():
        yield from ((f"datasets.{name}.from", parent) for parent in dataset.parents)
    for name, trials in config.trials.items():
        enroll, test = trials.sides(name)
        yield f"trials.{name}.{'enroll' if trials.enroll else 'test'}", enroll
        yield f"trials.{name}.test", test
    for name, model in config.models.items():
        yield from ((f"models.{name}.data", data) for data in model.data)
    for name, backend in config.backends.items():
        yield from ((f"backends.{name}.data", data) for data in backend.data)
        yield from ((f"backends.{name}.{key}", x) for key, x in backend.other_datasets.items())
