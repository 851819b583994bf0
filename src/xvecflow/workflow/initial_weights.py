"""The weights that a fine-tuned model starts from, checked before anything runs."""

from dataclasses import dataclass
from pathlib import Path

from xvecflow.config.features import FeatureSettings
from xvecflow.config.initial_models import initial_folder
from xvecflow.config.model_card import WEIGHTS, XCONFIG, read_features, read_graph, weights_key
from xvecflow.config.schema import Config
from xvecflow.errors import InputError
from xvecflow.formats.text import read_text
from xvecflow.models.xconfig.graph import Graph, build_graph
from xvecflow.workflow import paths


@dataclass(frozen=True)
class InitialWeights:
    key: str
    folder: Path
    features: FeatureSettings
    graph: Graph
    finished: str | None = None
    """The marker of the training that makes them, if this run has one."""

    def require_agreement(self, name: str, config: Config, graph: Graph) -> None:
        model = config.models[name]
        ours, theirs = model.features.model_dump(), self.features.model_dump()
        if setting := next((key for key in ours if ours[key] != theirs[key]), None):
            raise InputError(
                f"models.{name}: features.{setting} is {ours[setting]}, but its init, "
                f"'{model.init}', was trained with {theirs[setting]}. Remove the setting."
            )
        if graph.canonical() != self.graph.canonical():
            raise InputError(
                f"models.{name}: the network '{model.network}' is not that of its init, "
                f"'{model.init}'. Remove 'network', which then comes from there."
            )


def stored_weights(name: str, config: Config) -> InitialWeights:
    key, folder = f"models.{name}.init", initial_folder(config.models[name].init or "")
    refuse_own_result(name, "init", folder, config)
    require_whole(key, folder)
    features, xconfig = read_features(folder), folder / XCONFIG
    graph = build_graph(read_text(xconfig), str(xconfig), feat_dim=features.dim, num_targets=None)
    return InitialWeights(weights_key(folder), folder, features, graph)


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

    output = read_graph(folder).output
    try:
        with safe_open(folder / WEIGHTS, "numpy") as weights:
            shape = weights.get_slice("classifier.weight").get_shape()
    except (SafetensorError, OSError):
        shape = None
    if shape != [output.dim, output.input_dim]:
        raise InputError(
            f"{key}: {folder / WEIGHTS} is unreadable, damaged or of another model. "
            "Copy the model's folder again."
        )
