"""Models that were trained elsewhere, checked before anything runs."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from xvecflow.config.features import FeatureSettings
from xvecflow.config.initial_models import initial_folder, is_kaldi_folder
from xvecflow.config.schema import Config, ModelSettings
from xvecflow.config.validation import validate
from xvecflow.config.yaml_files import merge
from xvecflow.errors import InputError
from xvecflow.formats.digests import digest
from xvecflow.models.xconfig.graph import Graph, build_graph
from xvecflow.workflow import paths
from xvecflow.workflow.initial_weights import InitialWeights, refuse_own_result, require_whole
from xvecflow.workflow.sources import under_key
from xvecflow.workflow.step import flags

if TYPE_CHECKING:
    from xvecflow.exchange.description import ImportDescription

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
    def graph(self) -> Graph:
        """With any number of classes, as that of a model which starts from it."""
        text, dim = self.described.xconfig, self.described.features.dim
        return build_graph(text, str(self.source), feat_dim=dim, num_targets=None)

    @property
    def finished(self) -> str:
        return paths.IMPORTED.format(imported=self.name)

    @property
    def as_initial_weights(self) -> InitialWeights:
        folder, features = Path(self.finished).with_name("model"), self.described.features
        return InitialWeights(self.name, folder, features, self.graph, self.finished)

    @property
    def flags(self) -> list[str]:
        return flags(source=self.source, content=self.described.model_key)

    def backend_content(self, backend: str) -> list[str]:
        return flags(content=self.described.backend_key if backend == OWN_BACKEND else None)

    def ready_backends(self, layers: list[str], trains_others: bool) -> dict[str, list[str]]:
        """Return the back ends that need no data, with the layers that each serves."""
        node = self.graph.find(self.described.layer)
        own = [each for each in layers if self.described.backend and self.graph.find(each) is node]
        plain = [] if trains_others else [each for each in layers if each not in own]
        return {name: each for name, each in ((OWN_BACKEND, own), (PLAIN_BACKEND, plain)) if each}


class Imports:
    def __init__(self, config: Config, revision: str) -> None:
        self._config, self._revision = config, revision
        self._of_folder: dict[Path, Import] = {}
        self.of_model = {name: each for name in config.models if (each := self._root(name))}
        """Also of the models that are fine-tuned from one, however indirectly."""
        self.by_name = {each.name: each for each in self.of_model.values()}
        self.warnings = [w for each in self._of_folder.values() for w in each.described.warnings]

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
        values = merge(described.features.changed(), model.features.model_dump(exclude_unset=True))
        update: dict[str, object] = {
            "features": validate(FeatureSettings, values, f"models.{name}.features")
        }
        if "extract" not in model.model_fields_set:
            update["extract"] = (described.layer,)
        return model.model_copy(update=update)

    def _root(self, name: str) -> Import | None:
        model = self._config.models[name]
        if model.imported:
            return self._read(name, "import", initial_folder(model.imported))
        if model.init in self._config.models:
            return self._root(model.init)
        if model.init and is_kaldi_folder(initial_folder(model.init)):
            return self._read(name, "init", initial_folder(model.init))
        return None

    def _read(self, name: str, setting: str, folder: Path) -> Import:
        # Imported here, since most runs with nothing to do need no numpy.
        from xvecflow.exchange.description import describe_import

        if folder not in self._of_folder:
            key = f"models.{name}.{setting}"
            refuse_own_result(name, setting, folder, self._config)
            with under_key(key):
                described = describe_import(folder)
            if described.kind == "xvecflow":
                require_whole(key, folder)
            self._of_folder[folder] = Import(folder, described, self._revision)
        return self._of_folder[folder]


def check_ready_backends(
    name: str, imported: Import, ready: dict[str, list[str]], config: Config
) -> list[str]:
    """Return warnings about the back ends that an imported model has, and lacks."""
    if taken := sorted(ready.keys() & config.backends.keys()):
        raise InputError(
            f"backends.{taken[0]}: the imported model '{name}' has a back end of this name. "
            "Rename yours."
        )
    warnings, described = [], imported.described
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
