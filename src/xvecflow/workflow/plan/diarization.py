"""What is diarized: the sides of trial lists, and the datasets whose RTTM is wanted."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from xvecflow.analysis.system_name import SystemName
from xvecflow.config.datasets import FROM_REFERENCE, RttmSettings
from xvecflow.config.diarization import DiarizationSettings
from xvecflow.config.features import VadKind
from xvecflow.config.pretrained import is_on_hub
from xvecflow.config.schema import Config
from xvecflow.config.training import TrainSettings
from xvecflow.diarization.annotations import Annotations, counts_file
from xvecflow.diarization.segmentation.source import (
    STORED_ONNX,
    check_segmentation,
    locate_segmentation,
    stored_name,
)
from xvecflow.diarization.side_files import SideFiles
from xvecflow.errors import InputError, did_you_mean
from xvecflow.formats.digests import digest
from xvecflow.formats.rttm import REFERENCE_FILE, files_in
from xvecflow.workflow import paths
from xvecflow.workflow.jobs.step import flags
from xvecflow.workflow.plan.imports import HubPins
from xvecflow.workflow.plan.models import Model, source_keys
from xvecflow.workflow.plan.sources import Dataset, Source, absolute, under_key
from xvecflow.workflow.plan.stores import Store
from xvecflow.workflow.plan.trials import Trials, Tuning


@dataclass(frozen=True)
class Annotated:
    """A dataset whose RTTM is wanted, with its reference, UEM and speaker counts."""

    dataset: Dataset
    settings: RttmSettings
    """Its `diarize` settings, with absolute paths for the annotation files."""
    content: str
    """A hash of the annotations. It leaves out a synthetic reference, which a job makes later."""
    is_synthetic: bool

    @property
    def files(self) -> list[str]:
        named = (self.settings.reference, self.settings.uem, counts_file(self.settings))
        return [file for file in named if file]

    @property
    def kept(self) -> list[str]:
        """The dataset's utterances.tsv, if it keeps only part of its sources."""
        table = paths.DATA.format(dataset=self.dataset.name, file="utterances.tsv")
        return [table] if self.dataset.selection.has_filters else []

    @property
    def key(self) -> list[object]:
        """A cache key for the annotations, which does not depend on their paths."""
        speakers = None if counts_file(self.settings) else self.settings.speakers
        return [self.content, speakers, *["by channel"] * self.dataset.is_read_by_channel]

    @property
    def listing_flags(self) -> list[str]:
        content, kept = None if self.is_synthetic else self.content, next(iter(self.kept), None)
        by_channel = self.dataset.is_read_by_channel or None
        return flags(settings=self.settings, content=content, kept=kept, by_channel=by_channel)

    def scoring_flags(self, *more: str) -> list[str]:
        keys = ("collar", "score_overlap", "definition", *more)
        return flags(settings=RttmSettings(**{key: getattr(self.settings, key) for key in keys}))


def annotated_datasets(config: Config, datasets: Mapping[str, Dataset]) -> dict[str, Annotated]:
    found = {}
    for name, dataset in datasets.items():
        if (settings := config.datasets[name].diarize) is not None:
            with under_key(f"datasets.{name}.diarize"):
                found[name] = _annotated(dataset, settings)
    scored = [name for name, each in found.items() if each.settings.reference]
    if (asked := config.diarization.tune_on) and asked not in scored:
        raise InputError(
            f"diarization.tune_on: '{asked}' is no dataset with 'diarize' and a reference."
            + (did_you_mean(asked, scored) or " Give it 'diarize: {reference: FILE}'.")
        )
    return found


def _annotated(dataset: Dataset, settings: RttmSettings) -> Annotated:
    source, *others = dataset.sources
    reference = absolute(settings.reference or f"{source.settings.path}/{REFERENCE_FILE}")
    is_made = bool(source.voices and source.voices.conversations) and not settings.reference
    is_there = not others and (is_made or (not source.made_in and reference.is_file()))
    if not (settings.reference or is_there):
        if settings.uem or settings.speakers == FROM_REFERENCE:
            raise InputError("'uem' and 'speakers: reference' need a 'reference'. Add one.")
        files: dict[str, str | None] = {}
    else:
        uem = absolute(settings.uem) if settings.uem else _default_uem(reference)
        files = {"reference": str(reference), "uem": str(uem) if uem else None}
    if counts := counts_file(settings):
        files["speakers"] = str(absolute(counts))
    located = settings.model_copy(update=files)
    readable = located.model_copy(update={"reference": None}) if is_made else located
    content = Annotations.read(readable, dataset.is_read_by_channel).content
    return Annotated(dataset, located, content, is_made)


def _default_uem(reference: Path) -> Path | None:
    if reference.is_dir() and files_in(reference, ".uem"):
        return reference
    beside = reference.parent / f"{reference.stem}.uem"
    return beside if beside.is_file() else None


class Segmentation:
    """The segmentation model. It is named by its content, so moving it reruns nothing."""

    def __init__(
        self, address: str, pins: HubPins, revision: str, train: TrainSettings, vad: VadKind
    ) -> None:
        self._vad = vad
        with under_key("diarization.segmentation"):
            pinned = pins.commits.get(address) if is_on_hub(address) else None
            self.file, commit = locate_segmentation(address, pinned)
            self._content = check_segmentation(self.file, paths.NETWORKS)
        if commit:
            pins.commits[address] = commit
        self.name, self.copy_name = digest(self._content, revision, vad), stored_name(self.file)
        device = "cpu" if self.copy_name == STORED_ONNX else train.device
        self.device_settings = train.model_copy(update={"ranks": 1, "device": device})

    @property
    def copy(self) -> str:
        return paths.SEGMENTATION_MODEL.format(segmentation=self.name, file=self.copy_name)

    @property
    def import_flags(self) -> list[str]:
        return flags(source=self.file, content=self._content)

    def shard_flags(self, source: Source) -> list[str]:
        """The detector only checks that there is any speech, which marks have already said."""
        return flags(device=self.device_settings.device, vad=None if source.marks else self._vad)

    def activity(self, source: Source, shard: str | int) -> str:
        names = {"segmentation": self.name, "source": source.key}
        return paths.ACTIVITY.format(**names, shard=shard, shards=source.shards)

    def outputs(self, sources: Iterable[Source]) -> Iterator[str]:
        yield self.copy
        yield from (self.activity(each, n + 1) for each in sources for n in range(each.shards))


def plan_segmentation(config: Config, pins: HubPins, revision: str) -> Segmentation | None:
    """Return the segmentation model, if there is one. It runs on the first model's device."""
    address, first = config.diarization.segmentation, next(iter(config.models.values()))
    vad = config.diarization.vad or "silero"
    return Segmentation(address, pins, revision, first.train, vad) if address else None


class Diarization:
    """Gives the inputs and flags of the diarization rules."""

    def __init__(
        self,
        config: Config,
        datasets: Mapping[str, Annotated],
        trials: Mapping[str, Trials],
        tuning: Tuning,
        models: Mapping[str, Model],
        segmentation: Segmentation | None = None,
    ) -> None:
        self.segmentation = segmentation
        self.settings, self.datasets, self._models = config.diarization, datasets, models
        self.lists = {name: each for name, each in trials.items() if each.diarized}
        self.stop_tuned_on = {
            name: self._stop_list(name, tuning)
            for name in self.lists
            if config.trials[name].stop == "threshold"
        }
        self._clustered = source_keys(
            getattr(each, side) for each in self.lists.values() for side in each.diarized
        )
        ways = {
            name: (each.diarized, each.assisted, name in self.stop_tuned_on)
            for name, each in trials.items()
        }
        self.warnings = [
            f"trials.{name}: is calibrated on '{other}', which is not diarized in the same way, so "
            "its calibration will be poor. Set tune_on to a list that is, or to false."
            for name, other in tuning.tune_on.items()
            if ways[name] != ways[other]
        ]

    def stores(self, model: str) -> Iterator[Store]:
        return iter(self._models[model].diarization_stores.values())

    def clustering_systems(self, model: str, store: Store) -> list[SystemName]:
        """Return the systems that cluster a store's recordings, if any trial list needs that.

        The job takes every back end for every layer. Where an imported back end does not serve a
        layer, another of that layer fills its place, and its candidate speakers are never read.
        """
        own = self._models[model]
        systems = own.systems if store.source.key in self._clustered else []
        fillers = {each.layer: each for each in systems}
        grid = (SystemName(model, *pair) for pair in product(fillers, own.backend_names))
        return [each if each in systems else fillers[each.layer] for each in grid]

    def shard_flags(self, model: str, store: Store) -> list[str]:
        own, clusters = self._models[model], bool(self.clustering_systems(model, store))
        unused = (
            "vad",
            "clustering",
            "segmentation",
            "max_pause",
            "min_speaker",
            "tune_on",
            *(() if clusters else ["max_speakers"]),
        )
        changed = self.settings.changed(*unused)
        backends = own.backend_names if clusters else []
        return flags(layers=own.layers, backends=backends, settings=DiarizationSettings(**changed))

    def activity_files(self, store: Store, shard: str) -> dict[str, str]:
        """Return the files with which a job embeds local speakers instead of windows, if any."""
        if self.segmentation is None:
            return {}
        return {
            "activity": self.segmentation.activity(store.source, shard),
            "speech": paths.SPEECH.format(
                store=store.name, shard=shard, shards=store.source.shards
            ),
        }

    @property
    def sources(self) -> list[Source]:
        stores = (store for model in self._models for store in self.stores(model))
        return list({store.source.key: store.source for store in stores}.values())

    @property
    def segmentation_copy(self) -> list[str]:
        """The copy of the segmentation model under results/, if there is a model."""
        return [self.segmentation.copy] if self.segmentation else []

    def shards(self, pattern: str, model: str, dataset: Dataset) -> list[str]:
        stores = (self._models[model].diarization_stores[source.key] for source in dataset.sources)
        return [shard for store in stores for shard in store.files(pattern, model)]

    def sides(self, model: str, name: str) -> dict[str, SideFiles]:
        """Return the files that hold the embeddings of each side of a diarized list."""
        trials, found = self.lists[name], {}
        for side, dataset in zip(("enroll", "test"), trials.sides, strict=True):
            patterns = {"candidates": paths.CANDIDATES}
            if side == "enroll" and trials.assisted:
                patterns |= {"windows": paths.WINDOWS, "speech": paths.SPEECH}
            files: dict[str, object]
            if side in trials.diarized:
                files = {key: self.shards(each, model, dataset) for key, each in patterns.items()}
            else:
                shards = self._models[model].xvector_shards([dataset])
                files = {"dataset": dataset.selection, "shards": shards}
            found[side] = SideFiles.model_validate(files)
        return found

    def side_inputs(self, model: str, name: str) -> list[str]:
        return [str(file) for side in self.sides(model, name).values() for file in side.files]

    def stop_threshold(self, system: SystemName, name: str) -> list[str]:
        other = self.stop_tuned_on.get(name)
        return [system.path(paths.STOP_THRESHOLD, other)] if other else []

    def rttm_thresholds(self, model: str) -> list[str]:
        systems = self._models[model].systems if self.settings.tune_on else []
        return [system.path(paths.RTTM_THRESHOLD) for system in systems]

    @property
    def rttm_settings(self) -> DiarizationSettings:
        """The settings for RTTM, with the segmentation model named as in a system folder."""
        copy = {"segmentation": self.segmentation.copy_name} if self.segmentation else {}
        return DiarizationSettings(**self.settings.changed("max_speakers") | copy)

    def system_flags(self, model: str) -> list[str]:
        settings = self.rttm_settings if self.rttm_settings.changed() else None
        return flags(
            diarization=settings,
            thresholds=self.rttm_thresholds(model) or None,
            segmentation=self.segmentation and self.segmentation.copy,
        )

    def per_dataset(self, pattern: str) -> list[str]:
        return [pattern.format(model=m, dataset=d) for m in self._models for d in self.datasets]

    @property
    def results(self) -> list[str]:
        return [*self.per_dataset(paths.RTTM), paths.DER_TABLE] if self.datasets else []

    def _stop_list(self, name: str, tuning: Tuning) -> str:
        other = tuning.tune_on.get(name)
        if other is None or other not in self.lists:
            fault = f"{other!r} is not" if other else "there is none"
            raise InputError(
                f"trials.{name}.stop: a threshold is tuned on a labelled list that is diarized "
                f"too, and {fault}. Name one as 'tune_on'."
            )
        return other
