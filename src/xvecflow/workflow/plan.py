"""Everything that a config asks for, worked out before any job runs."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from xvecflow.config.datasets import TrialSettings
from xvecflow.config.schema import Config, ModelSettings
from xvecflow.corpus.selection import Selection
from xvecflow.workflow import paths
from xvecflow.workflow.catalogue import Catalogue
from xvecflow.workflow.checks import (
    check_labels,
    doubtful_settings,
    known_speakers,
    overlap_warnings,
)
from xvecflow.workflow.networks import embedding_layers, load_network
from xvecflow.workflow.preparation import Preparation
from xvecflow.workflow.revisions import stage_revisions
from xvecflow.workflow.sources import Dataset
from xvecflow.workflow.step import flags
from xvecflow.workflow.stores import Store, Training
from xvecflow.workflow.surveyor import Invocation
from xvecflow.workflow.trial_lists import load_trials

CHOOSING_LIST = "dev"


@dataclass(frozen=True)
class Model:
    name: str
    settings: ModelSettings
    training: Training
    layers: list[str]
    stores: dict[str, Store]
    """By source: the features from which its x-vectors are extracted."""
    datasets: list[Dataset]
    """Those whose x-vectors are extracted."""

    @property
    def embedding_values(self) -> int:
        """The sizes of all its embedding layers, added up."""
        return sum(node.dim for node in map(self.training.graph.find, self.layers) if node)

    @property
    def extract_configs(self) -> list[str]:
        return [paths.EXTRACT_CONFIG.format(model=self.name, layer=each) for each in self.layers]

    def xvector_shards(self, datasets: Iterable[Dataset]) -> list[str]:
        keys = sorted(_source_keys(datasets) & self.stores.keys())
        return [shard for key in keys for shard in self.stores[key].xvector_shards(self.name)]


class Plan:
    def __init__(self, config: Config, networks: Path, invocation: Invocation) -> None:
        self.config, self.invocation = config, invocation
        self.revisions = stage_revisions(config.rerun_on_code_change)
        # Networks come first: their faults need no look at the disk.
        loaded = {name: load_network(name, each, networks) for name, each in config.models.items()}
        layers = {
            name: embedding_layers(name, each, loaded[name][1])
            for name, each in config.models.items()
        }
        self.catalogue = Catalogue(config, self.revisions, invocation)
        self.datasets = {name: self.catalogue.datasets[name] for name in config.datasets}
        check_labels(config, self.datasets)
        self.trials = {
            name: load_trials(name, settings, self.datasets)
            for name, settings in (config.trials or self._lists_to_make()).items()
        }
        self.preparation = Preparation(config, self.revisions, self.catalogue, self.trials, loaded)
        self.stores, self.augmented = self.preparation.stores, self.preparation.augmented
        self.egs, self.trainings = self.preparation.egs, self.preparation.trainings
        self.models: dict[str, Model] = {}
        for name in config.models:
            self._add_model(name, self.preparation.training(name), layers[name])
        self.caveats = list(overlap_warnings(config, self.datasets, self.trials.values()))
        self.warnings = [each for _, graph in loaded.values() for each in graph.warnings]
        self.warnings += doubtful_settings(config, self.trials.values())

    @property
    def shown_dataset(self) -> Dataset:
        """The dataset whose embeddings and audio the report draws: the test set, for choice."""
        evaluated = [each.enroll for each in self.trials.values()]
        candidates = evaluated or next(iter(self.models.values())).datasets
        return min(candidates, key=lambda each: (bool(each.unlabelled), each.name != "test"))

    def backend_data(self, model: str, backend: str) -> list[Dataset]:
        names = self.config.backends[backend].data or self.config.models[model].data
        return [self.datasets[name] for name in names]

    def backend_center(self, backend: str) -> list[Dataset]:
        center = self.config.backends[backend].center
        return [self.datasets[center]] if center else []

    def backend_shards(self, model: str, backend: str) -> list[str]:
        datasets = self.backend_data(model, backend) + self.backend_center(backend)
        return self.models[model].xvector_shards(datasets)

    def backend_flags(self, model: str, backend: str) -> list[str]:
        return flags(
            backend=self.config.backends[backend].model_copy(update={"data": (), "center": None}),
            data=Selection.union(each.selection for each in self.backend_data(model, backend)),
            center=next((each.selection for each in self.backend_center(backend)), None),
        )

    def feature_shards(self, dataset: str) -> list[str]:
        """Return the clean shards of a dataset's sources, from every front end."""
        keys = {source.key for source in self.datasets[dataset].sources}
        stores = [store for store in self.stores.values() if store.source.key in keys]
        return [shard for store in stores for shard in store.shards]

    def shards_for_made_list(self, trials: str) -> list[str]:
        """One front end decides what is usable, so that another model leaves the list alone."""
        stores = next(iter(self.models.values())).stores
        return [s for source in self.trials[trials].test.sources for s in stores[source.key].shards]

    def per_system(self, pattern: str, model: str, **names: str) -> list[str]:
        """Fill in a pattern for the back ends of each of a model's layers in turn."""
        return [
            pattern.format(model=model, layer=layer, backend=backend, **names)
            for layer in self.models[model].layers
            for backend in self.config.backends
        ]

    def per_result(self, pattern: str) -> list[str]:
        return [
            path
            for model in self.models
            for trials in self.trials
            for path in self.per_system(pattern, model, trials=trials)
        ]

    def choosing_evaluations(self, model: str) -> list[str]:
        if CHOOSING_LIST not in self.trials:
            return []
        return self.per_system(paths.EVALUATION, model, trials=CHOOSING_LIST)

    def _trained_on(self) -> list[Dataset]:
        return [self.datasets[name] for name in self.config.training_datasets]

    def _spare(self) -> list[Dataset]:
        """Return the datasets that no model, back end or other dataset is built from."""
        used = {dataset.name for dataset in self._trained_on()}
        used.update(backend.center or "" for backend in self.config.backends.values())
        used.update(name for each in self.config.datasets.values() for name in each.parents)
        return [dataset for name, dataset in self.datasets.items() if name not in used]

    def _lists_to_make(self) -> dict[str, TrialSettings]:
        if "trials" in self.config.model_fields_set:
            return {}
        sources, speakers = _source_keys(self._trained_on()), known_speakers(self._trained_on())
        return {
            name: TrialSettings()
            for name, data in self.datasets.items()
            if data.has_speakers_to_tell_apart
            and (
                sources.isdisjoint(_source_keys([data]))
                or (data.speakers and speakers.isdisjoint(data.speakers))
            )
        }

    def _add_model(self, name: str, training: Training, layers: list[str]) -> None:
        evaluated = [side for each in self.trials.values() for side in each.sides]
        datasets = evaluated + self._spare()
        for backend in self.config.backends:
            datasets += self.backend_data(name, backend) + self.backend_center(backend)
        quantised = _source_keys(self._trained_on()) - _source_keys(evaluated)
        settings = self.config.models[name]
        stores = {
            source.key: self.preparation.store(source, settings.features, source.key in quantised)
            for dataset in datasets
            for source in dataset.sources
        }
        distinct = list({dataset.name: dataset for dataset in datasets}.values())
        self.models[name] = Model(name, settings, training, layers, stores, distinct)


def _source_keys(datasets: Iterable[Dataset]) -> set[str]:
    return {source.key for dataset in datasets for source in dataset.sources}
