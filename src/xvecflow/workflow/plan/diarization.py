"""What is diarized: sides of trial lists, and datasets whose RTTM is wanted."""

from collections.abc import Iterator, Mapping
from itertools import product

from xvecflow.config.diarization import DiarizationSettings
from xvecflow.config.schema import Config
from xvecflow.diarization.side_files import SideFiles
from xvecflow.errors import InputError
from xvecflow.workflow import paths
from xvecflow.workflow.jobs.step import flags
from xvecflow.workflow.paths import SystemPaths
from xvecflow.workflow.plan.annotated import Annotated
from xvecflow.workflow.plan.models import Model, source_keys
from xvecflow.workflow.plan.segmentation import Segmentation
from xvecflow.workflow.plan.sources import Dataset, Source
from xvecflow.workflow.plan.stores import Store
from xvecflow.workflow.plan.trial_lists import Trials
from xvecflow.workflow.plan.tuning import Tuning


class Diarization:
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
            "its ratios will be off. Set tune_on to a list that is, or to false."
            for name, other in tuning.tune_on.items()
            if ways[name] != ways[other]
        ]

    def stores(self, model: str) -> Iterator[Store]:
        return iter(self._models[model].diarization_stores.values())

    def clustering_systems(self, model: str, store: Store) -> list[SystemPaths]:
        """Those whose candidates a store's job finds: none, if no trial list needs them.

        The job takes every back end for every layer. Where an imported one does not serve a layer,
        another of that layer fills its place, and gives candidates that are never read.
        """
        own = self._models[model]
        systems = own.systems if store.source.key in self._clustered else []
        fillers = {each.layer: each for each in systems}
        grid = (SystemPaths(model, *pair) for pair in product(fillers, own.backend_names))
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
        """What a store's job needs to embed local speakers in place of windows, if it does."""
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
        return [self.segmentation.copy] if self.segmentation else []

    def shards(self, pattern: str, model: str, dataset: Dataset) -> list[str]:
        stores = (self._models[model].diarization_stores[source.key] for source in dataset.sources)
        return [shard for store in stores for shard in store.files(pattern, model)]

    def sides(self, model: str, name: str) -> dict[str, SideFiles]:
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

    def stop_threshold(self, system: SystemPaths, name: str) -> list[str]:
        other = self.stop_tuned_on.get(name)
        return [system.path(paths.STOP_THRESHOLD, other)] if other else []

    def rttm_thresholds(self, model: str) -> list[str]:
        systems = self._models[model].systems if self.settings.tune_on else []
        return [system.path(paths.RTTM_THRESHOLD) for system in systems]

    @property
    def rttm_settings(self) -> DiarizationSettings:
        """Without what only trial lists use. A segmentation model is named as a system holds it."""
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

    def outputs(self) -> Iterator[str]:
        yield from (paths.RECORDINGS.format(dataset=name) for name in self.datasets)
        yield from self.results + self.per_dataset(paths.DIARIZATION_OUTCOME)
        if self.segmentation:
            yield from self.segmentation.outputs(self.sources)
        for name, model in self._models.items():
            yield from self.rttm_thresholds(name)
            for system, trials in product(model.systems, self.stop_tuned_on):
                yield from self.stop_threshold(system, trials)
            for store, pattern in product(
                self.stores(name), (paths.SPEECH, paths.WINDOWS, paths.CANDIDATES)
            ):
                yield from store.files(pattern, name)

    def _stop_list(self, name: str, tuning: Tuning) -> str:
        other = tuning.tune_on.get(name)
        if other is None or other not in self.lists:
            fault = f"{other!r} is not" if other else "there is none"
            raise InputError(
                f"trials.{name}.stop: a threshold is tuned on a labelled list that is diarized "
                f"too, and {fault}. Name one as 'tune_on'."
            )
        return other
