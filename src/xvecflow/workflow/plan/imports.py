"""Models that were trained elsewhere, and the weights that fine-tuning starts from."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import yaml

from xvecflow.config.backends import BackendSettings
from xvecflow.config.features import FeatureSettings
from xvecflow.config.model_card import WEIGHTS, read_features, weights_key
from xvecflow.config.pretrained import initial_folder, is_on_hub, needs_importing
from xvecflow.config.schema import Config, ModelSettings
from xvecflow.config.validation import validate
from xvecflow.config.yaml_files import merge, read_yaml
from xvecflow.errors import InputError
from xvecflow.formats.atomic import write_text
from xvecflow.formats.digests import digest
from xvecflow.formats.versioned import Format, damaged
from xvecflow.models.encoders.spec import EncoderSpec
from xvecflow.models.folder import read_spec, read_weights, require_trust
from xvecflow.models.spec import NetworkSpec
from xvecflow.workflow import paths
from xvecflow.workflow.jobs.step import flags
from xvecflow.workflow.plan.sources import under_key

if TYPE_CHECKING:
    from xvecflow.models.pretrained.hub import Check
    from xvecflow.models.pretrained.import_description import ImportDescription

HUB_PIN_FORMAT = Format("pinned-models", 1)

_HEADER = """\
# The commit that each model on the hub had when this working directory first used it.
# Delete a line to take that model's latest, and rerun what depends on it.
"""

OWN_BACKEND, PLAIN_BACKEND = "imported", "plain"


class HubPins:
    """The commit of each model on the hub, which stays fixed for a working directory."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._stored = HUB_PIN_FORMAT.check(file, read_yaml(file)) if file.exists() else {}
        if not all(isinstance(commit, str) for commit in self._stored.values()):
            raise damaged(file, "a line has no commit")
        self.commits = dict(self._stored)

    def locate(self, address: str, check: "Check | None" = None) -> Path:
        """Return the model's files, which are downloaded unless they are cached."""
        from xvecflow.models.pretrained.registry import locate

        path, self.commits[address] = locate(address, self.commits.get(address), check)
        return path

    def save(self) -> None:
        if self.commits != self._stored:
            stamped = HUB_PIN_FORMAT.stamp(self.commits)
            write_text(self._file, _HEADER + yaml.safe_dump(stamped, sort_keys=False))


@dataclass(frozen=True)
class InitialWeights:
    """The weights from which a model is fine-tuned."""

    key: str
    folder: Path
    features: FeatureSettings
    spec: NetworkSpec
    finished: str | None = None
    """The marker file of the training or import that makes them, if this run has one."""

    def require_agreement(self, name: str, config: Config, spec: NetworkSpec) -> None:
        """Refuse a model whose front end or network differs from that of these weights."""
        model = config.models[name]
        own, initial = (
            s.encoder if isinstance(s, EncoderSpec) else None for s in (spec, self.spec)
        )
        if own != initial or model.features.kind == "encoder":
            raise InputError(
                f"models.{name}.features: the front end comes from its init, '{model.init}', with "
                "any encoder and its layers. Remove these settings."
            )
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
    """Return the initial weights of a model whose `init` is one of our model folders."""
    key, folder = f"models.{name}.init", initial_folder(config.models[name].init or "")
    refuse_own_result(name, "init", folder, config)
    check_weights_file(key, folder)
    return InitialWeights(weights_key(folder), folder, read_features(folder), read_spec(folder))


def refuse_own_result(name: str, setting: str, folder: Path, config: Config) -> None:
    """Refuse to start from a folder that this run would overwrite."""
    for model in config.models:
        results = (paths.MODEL.format(model=model, file=""), paths.SYSTEM.format(model=model))
        if folder.resolve() in (Path(each).resolve() for each in results):
            by_name = model != name and setting == "init"
            fix = f"Write 'init: {model}'" if by_name else "Copy it elsewhere"
            raise InputError(
                f"models.{name}.{setting}: {folder} is a result that this run replaces. {fix}."
            )


def check_weights_file(key: str, folder: Path) -> None:
    # Imported here because it is slow, and most configs do not need it.
    from xvecflow.models.pretrained.import_description import reading_a_copy

    with under_key(key), reading_a_copy():
        spec, classifier = read_spec(folder), read_weights(folder).get("classifier.weight")
    if classifier is None or classifier.shape != (max(spec.classes, 1), spec.classifier_input):
        raise InputError(
            f"{key}: {folder / WEIGHTS} is damaged or of another model. "
            "Copy the model's folder again."
        )


@dataclass(frozen=True)
class Import:
    """An imported model. In a plan, it takes the place of a training."""

    source: Path
    described: "ImportDescription"
    revision: str

    @cached_property
    def name(self) -> str:
        return digest(self.described.model_key, self.revision)

    @cached_property
    def spec(self) -> NetworkSpec:
        """Its network, with the number of classes left open so that it can be fine-tuned."""
        return self.described.spec.as_initial(str(self.source), self.folder)

    @property
    def folder(self) -> Path:
        return paths.model_folder(self.finished)

    @property
    def finished(self) -> str:
        return paths.IMPORTED.format(imported=self.name)

    @property
    def as_initial_weights(self) -> InitialWeights:
        features = self.described.features
        return InitialWeights(self.name, self.folder, features, self.spec, self.finished)

    @property
    def flags(self) -> list[str]:
        described = self.described
        features = described.features if described.given_features else None
        return flags(source=self.source, content=described.model_key, features=features)

    @property
    def backend_source(self) -> Path:
        """A published model has no back end, and our copy of it can be read without torch."""
        return self.folder if self.described.kind == "published" else self.source

    def backend_content(self, backend: str) -> list[str]:
        return flags(content=self.described.backend_key if backend == OWN_BACKEND else None)

    def untrained_backends(
        self, layers: list[str], trains_others: bool, no_data: Mapping[str, BackendSettings]
    ) -> dict[str, list[str]]:
        """Return the back ends that need no data, with the layers that each serves.

        `no_data` holds those of the config that have no data for this model.
        """
        if self.described.kind == "published":
            cosines = [name for name, each in no_data.items() if each.kind == "cosine"]
            if cosines:
                return dict.fromkeys(cosines, layers)
        node = self.spec.find(self.described.layer)
        own = [each for each in layers if self.described.backend and self.spec.find(each) == node]
        plain = [] if trains_others else [each for each in layers if each not in own]
        return {name: each for name, each in ((OWN_BACKEND, own), (PLAIN_BACKEND, plain)) if each}


class Imports:
    """All the imported models of a config, each read once."""

    def __init__(self, config: Config, revision: str) -> None:
        self._config, self._revision = config, revision
        self._read_before: dict[str, Import] = {}
        self.pins = HubPins(paths.HUB_PIN)
        self.of_model = {name: each for name in config.models if (each := self._root(name))}
        """By model: its import, or the one from which it is fine-tuned, however indirectly."""
        self.by_name = {each.name: each for each in self.of_model.values()}
        self.warnings = [w for each in self._read_before.values() for w in each.described.warnings]

    def completed_config(self) -> Config:
        """Return the config with the front ends and layers that the imported models specify."""
        models = {
            name: self._completed(name, model) if name in self.of_model else model
            for name, model in self._config.models.items()
        }
        return self._config.model_copy(update={"models": models}) if self.of_model else self._config

    def _completed(self, name: str, model: ModelSettings) -> ModelSettings:
        described = self.of_model[name].described
        # A fine-tuned model's own settings are kept, so that they can be checked against its init.
        own = {} if model.imported else model.features.model_dump(exclude_unset=True)
        values = merge(described.features.changed(), own)
        update: dict[str, object] = {
            "features": validate(FeatureSettings, values, f"models.{name}.features")
        }
        if "extract" not in model.model_fields_set:
            update["extract"] = (described.layer,)
        return model.model_copy(update=update)

    def _root(self, name: str) -> Import | None:
        model = self._config.models[name]
        if model.imported:
            return self._read(name, "import", model.imported)
        if model.init in self._config.models:
            return self._root(model.init)
        if model.init and needs_importing(model.init):
            return self._read(name, "init", model.init)
        return None

    def _read(self, name: str, setting: str, source: str) -> Import:
        # Imported here because it is slow, and most configs do not need it.
        from xvecflow.models.pretrained.registry import describe_import

        model, key = self._config.models[name], f"models.{name}.{setting}"
        given = model.features.model_dump(mode="json", exclude_unset=True) if model.imported else {}
        with under_key(key):
            path = self.pins.locate(source) if is_on_hub(source) else initial_folder(source)
        if (asked := digest(str(path), given)) not in self._read_before:
            refuse_own_result(name, setting, path, self._config)
            with under_key(key):
                described = describe_import(path, given, paths.NETWORKS)
            if described.kind == "xvecflow":
                check_weights_file(key, path)
            self._read_before[asked] = Import(path, described, self._revision)
        found = self._read_before[asked]
        with under_key(key):
            consent = f"set models.{name}.trust_code to true (the commands' --trust-code)"
            require_trust(path, found.described.spec, model.trust_code, consent)
        return found


def check_untrained_backends(
    name: str, imported: Import, untrained: dict[str, list[str]], config: Config
) -> list[str]:
    """Return warnings about the back ends that an imported model has, and lacks."""
    if taken := sorted(untrained.keys() & config.backends.keys() & {OWN_BACKEND, PLAIN_BACKEND}):
        raise InputError(
            f"backends.{taken[0]}: the imported model '{name}' has a back end of this name. "
            "Rename yours."
        )
    warnings, described = [], imported.described
    if described.kind == "published":
        return []
    bare = [key for key, each in config.backends.items() if not each.data]
    if bare and not config.models[name].data:
        warnings.append(
            f"models.{name}: has no 'data' to train back ends on, so these are left out: "
            f"{', '.join(bare)}."
        )
    if described.backend and OWN_BACKEND not in untrained:
        warnings.append(
            f"models.{name}.extract: lacks {described.layer}, so the model's own back end, which "
            "is for that layer, is left out."
        )
    if PLAIN_BACKEND in untrained:
        warnings.append(
            f"models.{name}: has no back end for {', '.join(untrained[PLAIN_BACKEND])}, so scores "
            "are plain cosines, which are poor. Give it 'data'."
        )
    return warnings
