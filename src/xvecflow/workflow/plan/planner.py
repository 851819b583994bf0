"""Everything that a config asks for, worked out before any job runs."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from xvecflow.analysis.files import TABLES
from xvecflow.config.datasets import TrialSettings
from xvecflow.config.model_card import CARD, FEATURES, HISTORY, WEIGHTS
from xvecflow.config.schema import Config
from xvecflow.extraction.int8_checks import check_int8
from xvecflow.workflow import paths
from xvecflow.workflow.jobs.step import flags
from xvecflow.workflow.plan.analysis import Analysis
from xvecflow.workflow.plan.checks import (
    backend_data,
    check_labels,
    known_speakers,
    overlap_warnings,
    setting_warnings,
)
from xvecflow.workflow.plan.conditions import Conditions
from xvecflow.workflow.plan.datasets import AudioInventory
from xvecflow.workflow.plan.diarization import Diarization, annotated_datasets, plan_segmentation
from xvecflow.workflow.plan.encoders import needs_exact_samples, plan_encoders
from xvecflow.workflow.plan.imports import Import, Imports, check_untrained_backends
from xvecflow.workflow.plan.models import (
    Model,
    embedding_layers,
    missing_copies,
    plan_backend,
    plan_network,
    source_keys,
)
from xvecflow.workflow.plan.preparation import Preparation
from xvecflow.workflow.plan.revisions import stage_revisions
from xvecflow.workflow.plan.sources import Dataset, Invocation
from xvecflow.workflow.plan.stores import Measurement
from xvecflow.workflow.plan.trials import DEV_LIST, Tuning, load_trials, plan_fusion


class Plan:
    """The datasets, trial lists, features, egs, models and diarization of one config.

    The rules look up their inputs and flags here. Making a plan checks all that can be checked
    before any job runs.
    """

    def __init__(self, config: Config, networks: Path, invocation: Invocation) -> None:
        """`networks` is config/networks in the workflow's folder, which also holds scripts/."""
        scripts = networks.parent.parent / "scripts"
        self.revisions = stage_revisions(config.rerun_on_code_change, scripts)
        self.imports = Imports(config, self.revisions["import_network"])
        config, self.encoders = plan_encoders(self.imports.completed_config(), self.imports)
        self.config, self.invocation = config, invocation
        # Networks come first, so that their errors are reported before any audio is scanned.
        self.networks = loaded = {
            name: plan_network(
                name,
                each,
                networks,
                self.imports.of_model.get(name),
                invocation.cluster_job,
                self.encoders.get(name),
            )
            for name, each in config.models.items()
        }
        for name, imported in self.imports.of_model.items():
            imported.as_initial_weights.require_agreement(name, config, loaded[name])
        layers = {
            name: embedding_layers(name, each, loaded[name]) for name, each in config.models.items()
        }
        self.audio = AudioInventory(config, self.revisions, invocation)
        self.preparation = Preparation(
            config, self.revisions, self.audio, loaded, self.imports.of_model, layers
        )
        self.audio.add_datasets(self.preparation.label)
        self.clusterings = self.preparation.clusterings
        self.datasets = {name: self.audio.datasets[name] for name in config.datasets}
        check_labels(config, self.datasets)
        self._annotated = annotated_datasets(config, self.datasets)
        referenced = [name for name, each in self._annotated.items() if each.settings.reference]
        self.clean_lists = {
            name: load_trials(name, settings, self.datasets, referenced)
            for name, settings in (config.trials or self._lists_to_make()).items()
        }
        self.conditions = Conditions(config, self.clean_lists, self.audio, self.revisions)
        self.trials = self.clean_lists | self.conditions.lists
        self.tuning = Tuning(config, self.trials)
        self.analysis = Analysis(config.metadata, self.clean_lists)
        self.stores, self.augmented = self.preparation.stores, self.preparation.augmented
        self.egs, self.trainings = self.preparation.egs, self.preparation.trainings
        self.encoded = self.preparation.encoded
        self.models: dict[str, Model] = {}
        self.warnings = [each for spec in loaded.values() for each in spec.warnings]
        self.warnings += self.imports.warnings + self.conditions.warnings + self.tuning.warnings
        for name in config.models:
            self._add_model(name, layers[name])
        if DEV_LIST in self.trials:
            self.preparation.watch_dev(self.trials[DEV_LIST])
        self.detections = self.conditions.detections | {
            s.detection.name: s.detection for s in self.stores.values() if s.detection
        }
        self.measurements = {
            each.name: each
            for model in self.models
            for trials in self.trials
            for each in self._measurements(model, trials)
        }
        segmentation = plan_segmentation(config, self.imports.pins, self.revisions["segment_shard"])
        self.diarization = Diarization(
            config, self._annotated, self.trials, self.tuning, self.models, segmentation
        )
        systems = {name: model.systems for name, model in self.models.items()}
        self.fusions = {
            name: plan_fusion(name, settings, systems) for name, settings in config.fusions.items()
        }
        clustered = {name: each.audio for name, each in self.clusterings.items()}
        lists = self.clean_lists.values()
        self.caveats = list(overlap_warnings(config, self.datasets, lists, clustered))
        self.warnings += self.diarization.warnings + self.analysis.warnings
        self.warnings += setting_warnings(config, self.trials.values())
        for name, model in self.models.items():
            self.warnings += missing_copies(name, model.backends, model.backend_copies)
            if model.settings.extract_precision == "int8":
                key = f"models.{name}.extract_precision"
                self.warnings += check_int8(key, model.origin.spec, model.layers)

    @property
    def shown_dataset(self) -> Dataset:
        """The dataset whose embeddings and audio the report draws, preferably `test`."""
        evaluated = [each.enroll for each in self.trials.values()]
        candidates = evaluated or next(iter(self.models.values())).datasets
        return min(candidates, key=lambda each: (bool(each.unlabelled), each.name != "test"))

    @property
    def checked_datasets(self) -> list[str]:
        """The datasets whose skipped audio is counted before any training starts."""
        labellers = (
            self.config.models[each.settings.cluster] for each in self.clusterings.values()
        )
        waiting = set() if all(m.imported for m in labellers) else self.config.clustered_datasets
        return [name for name in self.datasets if name not in waiting]

    @property
    def untrained_backends(self) -> list[str]:
        return list(
            dict.fromkeys(name for model in self.models.values() for name in model.untrained)
        )

    @property
    def given_lists(self) -> list[str]:
        """The names of the trial lists that the user gave as files."""
        return [name for name, each in self.clean_lists.items() if each.file]

    @property
    def made_lists(self) -> list[str]:
        """The names of the trial lists to make from the speaker labels of one dataset."""
        lists = self.clean_lists.values()
        return [each.name for each in lists if not (each.file or each.is_made_from_reference)]

    @property
    def conversation_lists(self) -> list[str]:
        """The names of the trial lists to make from the reference RTTM of conversations."""
        return [name for name, each in self.clean_lists.items() if each.is_made_from_reference]

    @property
    def undiarized_lists(self) -> list[str]:
        return [name for name, each in self.trials.items() if not each.diarized]

    @property
    def import_sources(self) -> dict[str, str]:
        """Where each imported model came from: its path, or its address and commit on the hub."""
        commits = self.imports.pins.commits
        return {
            name: f"{source} (commit {commits[source][:7]})" if source in commits else source
            for name, model in self.config.models.items()
            if (source := model.imported)
        }

    def feature_shards(self, dataset: str) -> list[str]:
        """Return the clean shards of a dataset's sources, from every front end."""
        keys = {source.key for source in self.datasets[dataset].sources}
        stores = [store for store in self.stores.values() if store.source.key in keys]
        return [shard for store in stores for shard in store.shards]

    @property
    def degraded_shards(self) -> list[str]:
        stores = (store for store in self.stores.values() if store.source.degradation)
        return [shard for store in stores for shard in store.shards]

    def shards_for_made_list(self, trials: str) -> list[str]:
        """Return the first model's shards, so that adding a model leaves the list unchanged."""
        stores = next(iter(self.models.values())).stores
        return [
            s for source in self.trials[trials].enroll.sources for s in stores[source.key].shards
        ]

    def per_result(self, pattern: str, lists: Iterable[str] | None = None) -> list[str]:
        """Fill in a pattern for each system of each model, on these lists or else on all."""
        return [
            system.path(pattern, trials)
            for model in self.models.values()
            for trials in (self.trials if lists is None else lists)
            for system in model.systems
        ]

    def per_result_or_fusion(self, pattern: str) -> list[str]:
        fused = [each.system for each in self.fusions.values()]
        return self.per_result(pattern) + [s.path(pattern, t) for s in fused for t in self.trials]

    def choosing_evaluations(self, model: str) -> list[str]:
        """Return the dev evaluations by which a model's layer and back end are chosen."""
        systems = self.models[model].systems if DEV_LIST in self.trials else []
        return [system.path(paths.EVALUATION, DEV_LIST) for system in systems]

    def dev_score_flags(self, model: str) -> list[str]:
        """Return the flags that name the dev list's files, whose scores a system keeps."""
        if (dev := self.trials.get(DEV_LIST)) is None:
            return []
        own = self.models[model]
        scores = [system.path(paths.SCORES, DEV_LIST) for system in own.systems]
        named = flags(dev_trials=paths.RESOLVED_TRIALS.format(trials=DEV_LIST), dev_scores=scores)
        if dev.diarized:
            return named
        shards = own.xvector_shards(dev.sides)
        return named + flags(
            dev_shards=shards, enroll=dev.enroll.selection, test=dev.test.selection
        )

    def quality_shards(self, model: str, trials: str) -> list[str]:
        """Return the measures of a list's test audio, if a calibration uses them."""
        return [shard for each in self._measurements(model, trials) for shard in each.shards]

    def _measurements(self, model: str, trials: str) -> list[Measurement]:
        sources = self.trials[trials].test.sources if trials in self.tuning.measured else []
        stores, revision = self.models[model].stores, self.revisions["measure_quality"]
        return [Measurement(stores[source.key], revision) for source in sources]

    def _trained_on(self) -> list[Dataset]:
        return [self.datasets[name] for name in self.config.training_datasets]

    def _unused_datasets(self) -> list[Dataset]:
        """Return the datasets that no model, back end or other dataset is built from."""
        used = {dataset.name for dataset in self._trained_on()}
        for backend in self.config.backends.values():
            used.update(backend.other_datasets.values())
        used.update(name for each in self.config.datasets.values() for name in each.parents)
        return [dataset for name, dataset in self.datasets.items() if name not in used]

    def _lists_to_make(self) -> dict[str, TrialSettings]:
        """With no `trials` in the config, make a list for each dataset of unseen speakers."""
        if "trials" in self.config.model_fields_set:
            return {}
        sources, speakers = source_keys(self._trained_on()), known_speakers(self._trained_on())
        return {
            name: TrialSettings()
            for name, data in self.datasets.items()
            if data.has_several_speakers
            and name not in self.config.clustered_datasets
            and (
                sources.isdisjoint(source_keys([data]))
                or (data.speakers and speakers.isdisjoint(data.speakers))
            )
        }

    def _add_model(self, name: str, layers: list[str]) -> None:
        evaluated = [side for each in self.clean_lists.values() for side in each.sides]
        degraded = [each.test for each in self.conditions.lists.values()]
        datasets = evaluated + self._unused_datasets()
        settings = self.config.models[name]
        origin = (
            self.imports.of_model[name] if settings.imported else self.preparation.training(name)
        )
        backends = {
            backend: plan_backend(each, backend_data(settings, self.datasets), self.datasets)
            for backend, each in self.config.backends.items()
            if each.data or settings.data
        }
        untrained = {}
        if isinstance(origin, Import):
            no_data = {k: each for k, each in self.config.backends.items() if k not in backends}
            untrained = origin.untrained_backends(layers, bool(backends), no_data)
            self.warnings += check_untrained_backends(name, origin, untrained, self.config)
        datasets += [dataset for each in backends.values() for dataset in each.datasets]
        # Without features, the model's data could not be summarised.
        unscored = [self.datasets[each] for each in settings.data if settings.imported]
        unscored += [each.dataset for each in self._annotated.values()]
        quantised = source_keys(self._trained_on()) - source_keys(evaluated)
        if needs_exact_samples(settings, self.networks[name]):
            quantised = set()
        stores = {
            source.key: self.preparation.store(source, settings.features, source.key in quantised)
            for dataset in (*datasets, *unscored, *degraded)
            for source in dataset.sources
        }
        diarized = [getattr(each, side) for each in self.trials.values() for side in each.diarized]
        diarized += [each.dataset for each in self._annotated.values()]
        features = self.config.diarization.front_end(settings.features)
        diarization_stores = {
            source.key: self.preparation.store(source, features, source.key in quantised)
            for dataset in diarized
            for source in dataset.sources
        }
        distinct = list({dataset.name: dataset for dataset in datasets}.values())
        students = (other for other, each in self.config.models.items() if each.teacher == name)
        teachings = list(filter(None, map(self.preparation.teaching, students)))
        teachings += [c.teaching for c in self.clusterings.values() if c.settings.cluster == name]
        self.models[name] = Model(
            name,
            settings,
            origin,
            layers,
            stores,
            diarization_stores,
            distinct,
            backends,
            untrained,
            degraded,
            teachings,
        )


def model_files(plan: Plan) -> list[str]:
    """Return each model's files. The name of its network's file shows a change of network kind."""
    names = (WEIGHTS, FEATURES, CARD, HISTORY)
    files = [paths.MODEL.format(model=model, file=name) for model in plan.models for name in names]
    return files + [model.network_file for model in plan.models.values()]


def xvector_files(
    plan: Plan, names: Iterable[str] = ("xvector.scp", "xvector.ark", "extract.config")
) -> list[str]:
    return [
        paths.XVECTORS.format(model=model.name, layer=layer, dataset=data.name, file=name)
        for name in names
        for model in plan.models.values()
        for layer in model.layers
        for data in model.datasets
    ]


def score_files(plan: Plan) -> list[str]:
    ratios = plan.per_result(paths.LLRS, plan.tuning.tune_on)
    return plan.per_result_or_fusion(paths.SCORES) + ratios


def analysis_files() -> list[str]:
    return [paths.ANALYSIS.format(file=table) for table in TABLES]


def documented_results(plan: Plan) -> list[str]:
    """Return the targets of a run. Snakemake remakes a deleted file only if it is a target."""
    of_data = [
        paths.DATA.format(dataset=name, file=file)
        for name in plan.datasets
        for file in ("utterances.tsv", "skipped.tsv", "summary.json")
    ]
    made = [
        paths.MADE_LIST.format(trials=name) for name in plan.made_lists + plan.conversation_lists
    ]
    systems = [paths.SYSTEM.format(model=model) for model in plan.models]
    return [
        *of_data,
        *made,
        *model_files(plan),
        *xvector_files(plan),
        *score_files(plan),
        *systems,
        *plan.diarization.results,
        paths.METRICS,
        *analysis_files(),
        paths.REPORT,
    ]


def user_inputs(plan: Plan) -> Iterator[str]:
    """Yield the paths that the config names. Some may be under results/, like an edited list."""
    yield from (each.settings.path for each in plan.audio.sources.values())
    yield from filter(None, (each.speech for each in plan.config.datasets.values()))
    yield from map(str, plan.analysis.metadata)
    for trials in plan.trials.values():
        yield from (str(file) for file in (trials.file, trials.enrollments) if file)
    yield from (file for each in plan.diarization.datasets.values() for file in each.files)
    if plan.diarization.segmentation:
        yield str(plan.diarization.segmentation.file)
    yield from (str(each.folder) for each in plan.encoders.values())
    for model in plan.config.models.values():
        yield from filter(None, (model.network, *model.extract, model.init, model.imported))
        yield model.network.rpartition(":")[0] or model.network
