"""The weights that a fine-tuned model starts from, checked before anything runs."""

from dataclasses import dataclass
from pathlib import Path

from xvecflow.config.features import FeatureSettings
from xvecflow.config.initial_models import initial_folder
from xvecflow.config.model_card import WEIGHTS, read_features, weights_key
from xvecflow.config.schema import Config
from xvecflow.errors import InputError
from xvecflow.models.folder import read_spec
from xvecflow.models.spec import NetworkSpec
from xvecflow.workflow import paths
from xvecflow.workflow.plan.sources import under_key


@dataclass(frozen=True)
class InitialWeights:
    key: str
    folder: Path
    features: FeatureSettings
    spec: NetworkSpec
    finished: str | None = None
    """The marker of the training that makes them, if this run has one."""

    def require_agreement(self, name: str, config: Config, spec: NetworkSpec) -> None:
        model = config.models[name]
        ours, theirs = model.features.model_dump(), self.features.model_dump()
        if setting := next((key for key in ours if ours[key] != theirs[key]), None):
            raise InputError(
                f"models.{name}: features.{setting} is {ours[setting]}, but its init, "
                f"'{model.init}', was trained with {theirs[setting]}. Remove the setting."
            )
        if spec.canonical() != self.spec.canonical():
            raise InputError(
                f"models.{name}: the network '{model.network}' is not that of its init, "
                f"'{model.init}'. Remove 'network' and 'network_args', which then come from there."
            )


def stored_weights(name: str, config: Config) -> InitialWeights:
    key, folder = f"models.{name}.init", initial_folder(config.models[name].init or "")
    refuse_own_result(name, "init", folder, config)
    require_whole(key, folder)
    return InitialWeights(weights_key(folder), folder, read_features(folder), read_spec(folder))


def refuse_own_result(name: str, setting: str, folder: Path, config: Config) -> None:
    for model in config.models:
        results = (paths.MODEL.format(model=model, file=""), paths.SYSTEM.format(model=model))
        if folder.resolve() in (Path(each).resolve() for each in results):
            by_name = model != name and setting == "init"
            fix = f"Write 'init: {model}'" if by_name else "Copy it elsewhere"
            raise InputError(
                f"models.{name}.{setting}: {folder} is a result that this run replaces. {fix}."
            )


def require_whole(key: str, folder: Path) -> None:
    # Imported here, since most runs with nothing to do need no numpy.
    from safetensors import SafetensorError, safe_open

    from xvecflow.models.pretrained.description import reading_a_copy

    with under_key(key), reading_a_copy():
        spec = read_spec(folder)
    try:
        with safe_open(folder / WEIGHTS, "numpy") as weights:
            shape = weights.get_slice("classifier.weight").get_shape()
    except (SafetensorError, OSError):
        shape = None
    if shape != [max(spec.classes, 1), spec.classifier_input]:
        raise InputError(
            f"{key}: {folder / WEIGHTS} is unreadable, damaged or of another model. "
            "Copy the model's folder again."
        )
