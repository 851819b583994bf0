"""A model as planned: its network, its training or import, its x-vectors and its back ends."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from xvecflow.analysis.system_name import SystemName
from xvecflow.config.backends import BackendSettings
from xvecflow.config.schema import ModelSettings
from xvecflow.config.training import TrainSettings
from xvecflow.corpus.selection import CopyChoice, Selection
from xvecflow.errors import InputError
from xvecflow.formats.text import read_text
from xvecflow.formats.versioned import Format, read_json, write_json
from xvecflow.models.encoders.spec import EncoderSpec, head_input
from xvecflow.models.extract_config import parse_extract_config
from xvecflow.models.registry import describe_network, spec_from_flags
from xvecflow.models.spec import NetworkSpec
from xvecflow.workflow import paths
from xvecflow.workflow.jobs.step import flags
from xvecflow.workflow.plan.encoders import PublishedEncoder
from xvecflow.workflow.plan.imports import Import
from xvecflow.workflow.plan.sources import Dataset, absolute, under_key
from xvecflow.workflow.plan.stores import AugmentedStore, Copies, Store, Teaching, Training

_SAVED_FORMAT = Format("held-networks", 1, checksummed=True)


@dataclass(frozen=True)
class PlannedBackend:
    """A back end, with the datasets that it is trained on."""

    settings: BackendSettings
    data: list[Dataset]
    others: dict[str, Dataset]
    """The datasets named by `center`, `adapt` and `cohort`."""

    @property
    def datasets(self) -> list[Dataset]:
        return [*self.data, *self.others.values()]

    @property
    def selection(self) -> Selection:
        return Selection.union(each.selection for each in self.data)

    def copies(
        self, augmented: Iterable[AugmentedStore], clean: Mapping[str, Store]
    ) -> list[Copies]:
        """Return the copies to use from a model's `augmented`. `clean` has its stores by source."""
        if self.settings.copies == "none":
            return []
        data, at_all_speeds = self.selection, self.settings.copies == "all"
        deciding = [
            shard for key in data.sources() if data.has_filters for shard in clean[key].shards
        ]
        choice = CopyChoice(
            other_speeds=at_all_speeds,
            per_utterance=self.settings.copies_per_utterance,
            within=data if data.has_filters else None,
        )
        return [
            Copies(store, choice, deciding)
            for store in augmented
            if store.clean.source.key in data.sources() and (store.augment.copies or at_all_speeds)
        ]

    def flags(self, copies: list[str]) -> list[str]:
        selections = {key: each.selection for key, each in self.others.items()}
        if self.settings.cohort is True:
            selections["cohort"] = self.selection
        # Datasets are passed by content, not by name, so that renaming one reruns nothing.
        nameless = self.settings.model_copy(update={"data": (), "center": None, "cohort": False})
        return flags(backend=nameless, data=self.selection, **selections, copies=copies or None)


def plan_backend(
    settings: BackendSettings, model_data: Iterable[str], datasets: Mapping[str, Dataset]
) -> PlannedBackend:
    others = {key: datasets[name] for key, name in settings.other_datasets.items()}
    return PlannedBackend(settings, [datasets[n] for n in settings.data or model_data], others)


def missing_copies(
    model: str, backends: Mapping[str, PlannedBackend], copies: Mapping[str, list[Copies]]
) -> Iterator[str]:
    """Warn of back ends that ask for copies which the model's augmentation does not make."""
    for name, backend in backends.items():
        copied = {each.augmented.clean.source.key for each in copies[name]}
        bare = [data.name for data in backend.data if set(data.selection.sources()) - copied]
        if bare and backend.settings.copies != "none":
            yield (
                f"backends.{name}.copies: the model '{model}' makes no such copies of "
                f"'{bare[0]}', so only its clean x-vectors are used."
            )


@dataclass(frozen=True)
class Model:
    """One of the config's models, with all that is made from it."""

    name: str
    settings: ModelSettings
    origin: Training | Import
    layers: list[str]
    stores: dict[str, Store]
    """By source: the features from which its x-vectors are extracted."""
    diarization_stores: dict[str, Store]
    """By source: the features of what it diarizes. They differ only for published front ends."""
    datasets: list[Dataset]
    """The datasets whose x-vectors are extracted."""
    backends: dict[str, PlannedBackend]
    untrained: dict[str, list[str]]
    """An imported model's back ends that are not trained, with the layers that each serves."""
    degraded: list[Dataset]
    """The degraded test sides. Their x-vectors are scored, but not written as tables."""
    teachings: list[Teaching]
    """Its x-vectors that other models are taught, or that are clustered."""

    @property
    def training(self) -> Training | None:
        return self.origin if isinstance(self.origin, Training) else None

    @property
    def extraction_settings(self) -> TrainSettings:
        """The settings that choose an extraction job's device."""
        on_cpu = {"device": "cpu"} if self.settings.extract_precision == "int8" else {}
        return self.settings.train.model_copy(update={"ranks": 1, **on_cpu})

    @property
    def backend_names(self) -> list[str]:
        return [*self.untrained, *self.backends]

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
    def systems(self) -> list[SystemName]:
        """Its systems: the back ends of each layer in turn."""
        return [
            SystemName(self.name, layer, each)
            for layer in self.layers
            for each in self.backend_names
            if layer in self.untrained.get(each, self.layers)
        ]

    @property
    def choice_flags(self) -> list[str]:
        pairs = (
            [f"{each.layer}/{each.backend}" for each in self.systems] if self.untrained else None
        )
        return flags(layers=self.layers, backends=self.backend_names, pairs=pairs)

    @cached_property
    def backend_copies(self) -> dict[str, list[Copies]]:
        augmented = self.training.egs.augmented if self.training else []
        return {name: each.copies(augmented, self.stores) for name, each in self.backends.items()}

    @cached_property
    def copies(self) -> dict[str, Copies]:
        """The copies that a back end or a student uses, by the name in their x-vectors' path."""
        uses = (*self.backend_copies.values(), *(each.copies for each in self.teachings))
        return {each.name: each for own in uses for each in own}

    @property
    def extracted_stores(self) -> list[Store]:
        """The clean and degraded features whose x-vectors are extracted."""
        taught = [store for each in self.teachings for store in each.stores]
        stores = self.stores_of(self.datasets + self.degraded) + taught
        return list({each.name: each for each in stores}.values())

    def stores_of(self, datasets: Iterable[Dataset]) -> list[Store]:
        return [self.stores[key] for key in sorted(source_keys(datasets) & self.stores.keys())]

    def xvector_shards(self, datasets: Iterable[Dataset]) -> list[str]:
        stores = self.stores_of(datasets)
        return [shard for store in stores for shard in store.xvector_shards(self.name)]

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


def plan_network(
    name: str,
    model: ModelSettings,
    shipped: Path,
    imported: Import | None = None,
    cluster_job: bool = False,
    published: PublishedEncoder | None = None,
) -> NetworkSpec:
    """Find and check a model's network.

    `imported` is the model itself, or the one from which it is fine-tuned. A cluster's job takes
    the network that was saved when the run began, since its files may have been edited since.
    """
    dim, args = model.features.dim, model.network_args
    encoder = published.encoder if published else None
    if imported and isinstance(imported.spec, EncoderSpec):
        encoder = imported.spec.encoder
    if encoder:
        dim, args = head_input(encoder, model.network, args)
    if imported and "network" not in model.model_fields_set:
        if model.network_args:
            raise InputError(
                f"models.{name}.network_args: the network comes from its init, '{model.init}'. "
                "Remove them."
            )
        spec = imported.spec
    elif cluster_job and (flags := _saved_networks().get(name)):
        module = flags.get("module") and Path(flags["module"])
        spec = spec_from_flags(flags["xconfig"], module, model.network, dim, 0)
    else:
        with under_key(f"models.{name}.network"):
            waveform = model.features.kind == "waveform" and not encoder
            spec = describe_network(model.network, args, dim, waveform, shipped, paths.NETWORKS)
    if encoder and not isinstance(spec, EncoderSpec):
        spec = EncoderSpec.of(encoder, spec, published.folder if published else None)
    if not model.imported:
        _check_training(name, model, spec)
    return spec


def save_networks_for_cluster_jobs(specs: Mapping[str, NetworkSpec]) -> None:
    saved = {
        name: {key: str(value) for key, value in spec.training_flags().items()}
        for name, spec in specs.items()
    }
    write_json(paths.CLUSTER_NETWORKS, _SAVED_FORMAT, {"models": saved})


def _saved_networks() -> dict[str, Any]:
    saved = paths.CLUSTER_NETWORKS
    return dict(read_json(saved, _SAVED_FORMAT)["models"]) if saved.exists() else {}


def _check_training(name: str, model: ModelSettings, spec: NetworkSpec) -> None:
    if model.init and not spec.parameters:
        raise InputError(
            f"models.{name}.init: {spec.origin} has no weights that can be trained, as it comes "
            "from an ONNX file. Start from its toolkit's checkpoint."
        )
    if model.egs.min_frames < spec.min_frames:
        raise InputError(
            f"models.{name}: egs.min_frames is {model.egs.min_frames}, but {spec.origin} needs "
            f"{spec.min_frames} frames for one x-vector. Raise it."
        )
    if spec.foreign_code and model.egs.max_frames > (spec.max_frames or model.egs.max_frames):
        raise InputError(
            f"models.{name}: egs.max_frames is {model.egs.max_frames}, but {spec.origin} is known "
            f"to take only {spec.max_frames}. Lower it, or give the class a higher max_frames."
        )
    train = model.train
    if (train.freeze or train.freeze_batch_norm) and not model.init:
        setting = "freeze" if train.freeze else "freeze_batch_norm"
        raise InputError(
            f"models.{name}.train.{setting}: would keep random values, as the model has no "
            "'init'. Set it only for models that start from another."
        )
    if train.encoder.tune != "none" and not isinstance(spec, EncoderSpec):
        raise InputError(
            f"models.{name}.train.encoder.tune: the model has no encoder to tune. "
            "Set it only for models whose features.kind is encoder."
        )
    spec.choose_parts(train.freeze, f"models.{name}.train.freeze")
    if model.features.kind == "waveform" and train.spec_augment.frequency_masks:
        raise InputError(
            f"models.{name}.train.spec_augment: a waveform has no frequencies to mask. "
            "Set frequency_masks to 0."
        )


def embedding_layers(name: str, model: ModelSettings, spec: NetworkSpec) -> list[str]:
    """Return the layers that `extract` names, directly or through an extract.config."""
    layers = []
    for entry in model.extract:
        layer, origin = entry, f"models.{name}.extract"
        is_layer = entry == "auto" or spec.find(entry) is not None
        if not is_layer and ("/" in entry or entry.endswith(".config") or Path(entry).is_file()):
            layer, origin = parse_extract_config(read_text(absolute(entry)), entry), entry
        layers += spec.choose_layers([layer], origin)
    return list(dict.fromkeys(layers))
