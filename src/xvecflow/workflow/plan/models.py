"""A model as planned: its training or import, and the x-vectors and back ends that follow."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from xvecflow.config.schema import ModelSettings
from xvecflow.config.training import TrainSettings
from xvecflow.workflow import paths
from xvecflow.workflow.jobs.step import flags
from xvecflow.workflow.paths import SystemPaths
from xvecflow.workflow.plan.backends import Copies, PlannedBackend
from xvecflow.workflow.plan.imports import Import
from xvecflow.workflow.plan.sources import Dataset
from xvecflow.workflow.plan.stores import Store, Training


@dataclass(frozen=True)
class Model:
    name: str
    settings: ModelSettings
    origin: Training | Import
    layers: list[str]
    stores: dict[str, Store]
    """By source: the features from which its x-vectors are extracted."""
    diarization_stores: dict[str, Store]
    """By source: the features of what it diarizes. They differ only for published front ends."""
    datasets: list[Dataset]
    """Those whose x-vectors are extracted."""
    backends: dict[str, PlannedBackend]
    ready: dict[str, list[str]]
    """An imported model's back ends that are not trained, with the layers that each serves."""

    @property
    def training(self) -> Training | None:
        return self.origin if isinstance(self.origin, Training) else None

    @property
    def extraction_settings(self) -> TrainSettings:
        """What places an extraction job."""
        on_cpu = {"device": "cpu"} if self.settings.extract_precision == "int8" else {}
        return self.settings.train.model_copy(update={"ranks": 1, **on_cpu})

    @property
    def backend_names(self) -> list[str]:
        return [*self.ready, *self.backends]

    @property
    def embedding_values(self) -> int:
        """The sizes of all its embedding layers, added up."""
        return sum(map(self.origin.spec.size_of, self.layers))

    @property
    def network_file(self) -> str:
        return paths.MODEL.format(model=self.name, file=self.origin.spec.file_name)

    @property
    def extract_configs(self) -> list[str]:
        return [paths.EXTRACT_CONFIG.format(model=self.name, layer=each) for each in self.layers]

    @property
    def systems(self) -> list[SystemPaths]:
        """The back ends of each layer in turn."""
        return [
            SystemPaths(self.name, layer, each)
            for layer in self.layers
            for each in self.backend_names
            if layer in self.ready.get(each, self.layers)
        ]

    @property
    def choice_flags(self) -> list[str]:
        pairs = [f"{each.layer}/{each.backend}" for each in self.systems] if self.ready else None
        return flags(layers=self.layers, backends=self.backend_names, pairs=pairs)

    @cached_property
    def backend_copies(self) -> dict[str, list[Copies]]:
        augmented = self.training.egs.augmented if self.training else []
        return {name: each.copies(augmented, self.stores) for name, each in self.backends.items()}

    @cached_property
    def copies(self) -> dict[str, Copies]:
        """By the name that stands for a store in their x-vectors' path."""
        return {each.name: each for own in self.backend_copies.values() for each in own}

    def xvector_shards(self, datasets: Iterable[Dataset]) -> list[str]:
        keys = sorted(source_keys(datasets) & self.stores.keys())
        return [shard for key in keys for shard in self.stores[key].xvector_shards(self.name)]

    def copy_shards(self, copies: Iterable[Copies]) -> list[str]:
        return [shard for each in copies for shard in each.xvector_shards(self.name)]

    def extraction_inputs(self, store: str, shard: str, shards: str) -> dict[str, list[str]]:
        if copies := self.copies.get(store):
            features = copies.augmented.shards[int(shard) - 1]
            return {"features": [features], "clean": copies.clean_shards}
        return {"features": [paths.CLEAN_SHARD.format(store=store, shard=shard, shards=shards)]}

    def extraction_flags(self, store: str) -> list[str]:
        of_copies = self.copies[store].flags if store in self.copies else []
        return flags(layers=self.layers, device=self.settings.train.device) + of_copies

    def backend_shards(self, backend: str) -> list[str]:
        clean = self.xvector_shards(self.backends[backend].datasets)
        return clean + self.copy_shards(self.backend_copies[backend])

    def backend_flags(self, backend: str) -> list[str]:
        return self.backends[backend].flags(self.copy_shards(self.backend_copies[backend]))


def source_keys(datasets: Iterable[Dataset]) -> set[str]:
    return {source.key for dataset in datasets for source in dataset.sources}
