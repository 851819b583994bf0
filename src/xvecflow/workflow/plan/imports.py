"""Models that were trained elsewhere, checked before anything runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from xvecflow.config.backends import BackendSettings
from xvecflow.config.features import FeatureSettings
from xvecflow.config.initial_models import initial_folder, is_on_hub, needs_importing
from xvecflow.config.schema import Config, ModelSettings
from xvecflow.config.validation import validate
from xvecflow.config.yaml_files import merge
from xvecflow.errors import InputError
from xvecflow.formats.digests import digest
from xvecflow.models.folder import require_trust
from xvecflow.models.spec import NetworkSpec
from xvecflow.workflow import paths
from xvecflow.workflow.jobs.step import flags
from xvecflow.workflow.plan.hub_pins import HubPins
from xvecflow.workflow.plan.initial_weights import InitialWeights, refuse_own_result, require_whole
from xvecflow.workflow.plan.sources import under_key

if TYPE_CHECKING:
    from xvecflow.models.pretrained.description import ImportDescription

OWN_BACKEND, PLAIN_BACKEND = "imported", "plain"


@dataclass(frozen=True)
class Import:
    """Stands where a training does."""

    source: Path
    described: "ImportDescription"
    revision: str

    @cached_property
    def name(self) -> str:
        return digest(self.described.model_key, self.revision)

    @cached_property
    def spec(self) -> NetworkSpec:
        """With any number of classes, as that of a model which starts from it."""
        return self.described.spec.as_initial(str(self.source), self.folder)

    @property
    def folder(self) -> Path:
        return Path(self.finished).with_name("model")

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

    def ready_backends(
        self, layers: list[str], trains_others: bool, untrained: Mapping[str, BackendSettings]
    ) -> dict[str, list[str]]:
        """Return the back ends that need no data, with the layers that each serves.

        `untrained` holds those of the config that have no data for this model.
        """
        if self.described.kind == "published":
            cosines = [name for name, each in untrained.items() if each.kind == "cosine"]
            if cosines:
                return dict.fromkeys(cosines, layers)
        node = self.spec.find(self.described.layer)
        own = [each for each in layers if self.described.backend and self.spec.find(each) == node]
        plain = [] if trains_others else [each for each in layers if each not in own]
        return {name: each for name, each in ((OWN_BACKEND, own), (PLAIN_BACKEND, plain)) if each}


class Imports:
    def __init__(self, config: Config, revision: str) -> None:
        self._config, self._revision = config, revision
        self._read_before: dict[str, Import] = {}
        self.pins = HubPins(paths.HUB_PIN)
        self.of_model = {name: each for name in config.models if (each := self._root(name))}
        """Also of the models that are fine-tuned from one, however indirectly."""
        self.by_name = {each.name: each for each in self.of_model.values()}
        self.warnings = [w for each in self._read_before.values() for w in each.described.warnings]

    def completed_config(self) -> Config:
        """Fill in the features and layers that only the folders could tell."""
        models = {
            name: self._completed(name, model) if name in self.of_model else model
            for name, model in self._config.models.items()
        }
        return self._config.model_copy(update={"models": models}) if self.of_model else self._config

    def _completed(self, name: str, model: ModelSettings) -> ModelSettings:
        described = self.of_model[name].described
        # What a fine-tuned model says itself is kept, to be compared with its init.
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
        # Imported here, since most runs with nothing to do need no numpy.
        from xvecflow.models.pretrained.importable import describe_import

        model, key = self._config.models[name], f"models.{name}.{setting}"
        given = model.features.model_dump(mode="json", exclude_unset=True) if model.imported else {}
        with under_key(key):
            path = self.pins.locate(source) if is_on_hub(source) else initial_folder(source)
        if (asked := digest(str(path), given)) not in self._read_before:
            refuse_own_result(name, setting, path, self._config)
            with under_key(key):
                described = describe_import(path, given, paths.NETWORKS)
            if described.kind == "xvecflow":
                require_whole(key, path)
            self._read_before[asked] = Import(path, described, self._revision)
        found = self._read_before[asked]
        with under_key(key):
            consent = f"set models.{name}.trust_code to true (the commands' --trust-code)"
            require_trust(path, found.described.spec, model.trust_code, consent)
        return found


def check_ready_backends(
    name: str, imported: Import, ready: dict[str, list[str]], config: Config
) -> list[str]:
    """Return warnings about the back ends that an imported model has, and lacks."""
    if taken := sorted(ready.keys() & config.backends.keys() & {OWN_BACKEND, PLAIN_BACKEND}):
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
    if described.backend and OWN_BACKEND not in ready:
        warnings.append(
            f"models.{name}.extract: lacks {described.layer}, so the model's own back end, which "
            "is for that layer, is left out."
        )
    if PLAIN_BACKEND in ready:
        warnings.append(
            f"models.{name}: has no back end for {', '.join(ready[PLAIN_BACKEND])}, so scores are "
            "plain cosines, which are poor. Give it 'data'."
        )
    return warnings
