"""The features, egs and trainings that models need, shared where their settings agree."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Protocol, TypeVar

from xvecflow.config.augment import AugmentSettings, Corruption
from xvecflow.config.features import FeatureSettings
from xvecflow.config.schema import Config, ModelSettings
from xvecflow.corpus.selection import CopyChoice, Selection
from xvecflow.errors import InputError
from xvecflow.formats.digests import digest
from xvecflow.models.spec import NetworkSpec
from xvecflow.training.job import DevList
from xvecflow.workflow import paths
from xvecflow.workflow.plan.checks import known_speakers
from xvecflow.workflow.plan.clustering import Clustering
from xvecflow.workflow.plan.datasets import AudioInventory
from xvecflow.workflow.plan.encoders import cached_encoder, needs_exact_samples
from xvecflow.workflow.plan.imports import Import, InitialWeights, stored_weights
from xvecflow.workflow.plan.sources import Source, absolute
from xvecflow.workflow.plan.stores import (
    AugmentedStore,
    Copies,
    Egs,
    EncodedStore,
    Store,
    Teaching,
    Training,
    plan_detection,
)
from xvecflow.workflow.plan.trials import DEV_LIST, Trials

_CLIP_SETTINGS: dict[Corruption, str] = {
    "reverb": "rirs",
    "noise": "noise",
    "music": "music",
    "babble": "babble",
}


class _Named(Protocol):
    @property
    def name(self) -> str: ...


Shared = TypeVar("Shared", bound=_Named)


class Preparation:
    """Plans the features, egs and trainings on request, and keeps one of each that is equal."""

    def __init__(
        self,
        config: Config,
        revisions: Mapping[str, str],
        audio: AudioInventory,
        networks: Mapping[str, NetworkSpec],
        imports: Mapping[str, Import],
        layers: Mapping[str, list[str]],
    ) -> None:
        self._imports, self._layers = imports, layers
        self._config, self._revisions, self._audio = config, revisions, audio
        self._networks = networks
        self.clusterings: dict[str, Clustering] = {}
        self.stores: dict[str, Store] = {}
        self.augmented: dict[str, AugmentedStore] = {}
        self.encoded: dict[str, EncodedStore] = {}
        self.egs: dict[str, Egs] = {}
        self.trainings: dict[str, Training] = {}
        self.warnings: list[str] = []

    def training(self, model: str) -> Training:
        settings = self._config.models[model]
        init = self._initial_weights(model)
        network = self._networks[model]
        egs = self._plan_egs(model)
        packed, revision = settings.egs.packed, self._revisions["train_network"]
        train = settings.train
        if not settings.features.keeps_colouring:
            train = train.model_copy(update={"colouring": 0.0})
        wanted = Training(
            model, egs, packed, network, train, revision, init, teaching=self.teaching(model)
        )
        shared = _share(self.trainings, wanted)
        if _execution_settings(shared) != _execution_settings(wanted):
            self.warnings.append(
                f"Models {shared.model} and {model} are the same training, which takes "
                f"egs.packed and train.device, ranks and scratch from {shared.model}."
            )
        return shared

    def teaching(self, student: str) -> Teaching | None:
        model = self._config.models[student]
        if not model.teacher:
            return None
        stores = [self._training_store(each, model.teacher) for each in self._sources(model)]
        copies = []
        if model.augment.speeds:
            # Another speed is another voice, so the teacher must hear it too.
            speeds = AugmentSettings(copies=0, speeds=model.augment.speeds)
            at_speeds = (self._augmented(each, model, speeds) for each in stores)
            copies = [Copies(each, CopyChoice(other_speeds=True), []) for each in at_speeds]
        return self._teaching(model.teacher, stores, copies)

    def label(self, dataset: str, audio: Source) -> Source:
        """Plan the clustering of a dataset's audio, and return the source that it labels."""
        settings = self._config.datasets[dataset].speakers
        assert settings
        if (total := audio.facts.utterances) and (settings.count or 0) > total:
            raise InputError(
                f"datasets.{dataset}.speakers: 'count' is {settings.count}, but there are only "
                f"{total} utterances. Lower it."
            )
        store = self._training_store(audio, settings.cluster)
        teaching = self._teaching(settings.cluster, [store], [])
        wanted = Clustering(dataset, audio, settings, teaching, self._revisions["cluster_speakers"])
        return _share(self.clusterings, wanted).labelled

    def _teaching(self, name: str, stores: list[Store], copies: list[Copies]) -> Teaching:
        teacher = self._config.models[name]
        origin = self._imports[name] if teacher.imported else self.training(name)
        how = (origin.name, teacher.extract_precision, self._revisions["extract_xvectors"])
        return Teaching(name, self._layers[name][0], stores, copies, digest(how))

    def _training_store(self, source: Source, name: str) -> Store:
        """Return the features in which a model hears audio that is not evaluated."""
        model = self._config.models[name]
        exact = needs_exact_samples(model, self._networks[name])
        return self.store(source, model.features, quantised=not exact)

    def store(self, source: Source, features: FeatureSettings, quantised: bool) -> Store:
        return _share(self.stores, self._store(source, features, quantised))

    def _store(self, source: Source, features: FeatureSettings, quantised: bool) -> Store:
        encoding = "byte" if quantised else "float32"
        least, revision = self._config.min_speech_frames, self._revisions["compute_features"]
        detection = plan_detection(source, features, self._revisions["detect_speech"])
        return Store(source, features, encoding, least, revision, detection)

    def _initial_weights(self, model: str) -> InitialWeights | None:
        init = self._config.models[model].init
        if init is None:
            return None
        if init in self._config.models and not self._config.models[init].imported:
            weights = self.training(init).as_initial_weights
        elif model in self._imports:
            weights = self._imports[model].as_initial_weights
        else:
            weights = stored_weights(model, self._config)
        weights.require_agreement(model, self._config, self._networks[model])
        return weights

    def watch_dev(self, trials: Trials) -> None:
        """Have every training log its EER on these trials, which changes no training's name."""
        for name, training in self.trainings.items():
            dev = self._dev_list(trials, training.egs.clean[0].features)
            self.trainings[name] = replace(training, dev=dev)

    def _dev_list(self, trials: Trials, features: FeatureSettings) -> DevList:
        # The stores from which the model's x-vectors will be extracted.
        sources = {source.key: source for side in trials.sides for source in side.sources}
        stores = [self._store(source, features, quantised=False) for source in sources.values()]
        return DevList(
            trials=paths.RESOLVED_TRIALS.format(trials=DEV_LIST),
            shards=tuple(shard for store in stores for shard in store.shards),
            enroll=trials.enroll.selection,
            test=trials.test.selection,
        )

    def _data(self, model: ModelSettings) -> Selection:
        return Selection.union(self._audio.dataset(name).selection for name in model.data)

    def _sources(self, model: ModelSettings) -> list[Source]:
        return [self._audio.sources[key] for key in self._data(model).sources()]

    def _plan_egs(self, name: str) -> Egs:
        model = self._config.models[name]
        clean = [self._training_store(each, name) for each in self._sources(model)]
        augmented = []
        if model.augment.copies or set(model.augment.speeds) - {1}:
            augmented = [self._augmented(store, model, model.augment) for store in clean]
        revision, taught = self._revisions["make_egs"], bool(model.teacher)
        egs = Egs(self._data(model), clean, augmented, model.egs, revision, taught)
        if cached := cached_encoder(model, self._networks[name]):
            train = model.train
            how = cached, train.device, train.cpu_precision, self._revisions["encode_features"]
            waveforms: list[Store | AugmentedStore] = [*clean, *augmented]
            encoded = [_share(self.encoded, EncodedStore(each, *how)) for each in waveforms]
            egs = replace(egs, encoded=tuple(encoded))
        return _share(self.egs, egs)

    def _augmented(
        self, clean: Store, model: ModelSettings, augment: AugmentSettings
    ) -> AugmentedStore:
        clips, folders = {}, {}
        trained = known_speakers(self._audio.dataset(name) for name in model.data)
        excluded = sorted(set(clean.source.facts.speakers or ()) - trained) if trained else []
        for kind, setting in _CLIP_SETTINGS.items():
            folder = getattr(augment, setting)
            if folder and augment.copies and kind in augment.possible_kinds:
                clips[setting] = self._audio.clips(kind, absolute(folder))
                folders[setting] = str(absolute(folder))
        located = augment.model_copy(update=folders)
        return _share(
            self.augmented,
            AugmentedStore(clean, located, clips, excluded, self._revisions["augment"]),
        )


def _execution_settings(training: Training) -> tuple[object, ...]:
    settings = training.settings
    return training.packed, settings.device, settings.ranks, settings.scratch


def _share(known: dict[str, Shared], wanted: Shared) -> Shared:
    """Return the equal item that was planned before, or else add this one."""
    return known.setdefault(wanted.name, wanted)
