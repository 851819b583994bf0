"""The features, egs and trainings that models need, shared where their settings agree."""

from collections.abc import Mapping
from typing import Protocol, TypeVar

from xvecflow.config.augment import Corruption
from xvecflow.config.features import FeatureSettings
from xvecflow.config.schema import Config, ModelSettings
from xvecflow.corpus.selection import Selection
from xvecflow.workflow.catalogue import Catalogue
from xvecflow.workflow.checks import known_speakers
from xvecflow.workflow.sources import Source, absolute
from xvecflow.workflow.stores import AugmentedStore, Egs, Store, Training
from xvecflow.workflow.trial_lists import Trials
from xvecflow.xconfig.graph import Graph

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
    def __init__(
        self,
        config: Config,
        revisions: Mapping[str, str],
        catalogue: Catalogue,
        trials: Mapping[str, Trials],
        networks: Mapping[str, tuple[str, Graph]],
    ) -> None:
        self._config, self._revisions, self._catalogue = config, revisions, catalogue
        self._datasets, self._trials, self._networks = catalogue.datasets, trials, networks
        self.stores: dict[str, Store] = {}
        self.augmented: dict[str, AugmentedStore] = {}
        self.egs: dict[str, Egs] = {}
        self.trainings: dict[str, Training] = {}

    def training(self, model: str) -> Training:
        settings = self._config.models[model]
        egs, network = self._plan_egs(settings), self._networks[model]
        revision = self._revisions["train"]
        wanted = Training(model, egs, settings.egs.packed, *network, settings.train, revision)
        return _share(self.trainings, wanted)

    def store(self, source: Source, features: FeatureSettings, quantised: bool) -> Store:
        encoding = "byte" if quantised else "float32"
        least, revision = self._config.min_speech_frames, self._revisions["features"]
        return _share(self.stores, Store(source, features, encoding, least, revision))

    def _plan_egs(self, model: ModelSettings) -> Egs:
        data = Selection.union(self._datasets[name].selection for name in model.data)
        sources = [self._catalogue.sources[key] for key in data.sources()]
        clean = [self.store(source, model.features, quantised=True) for source in sources]
        augmented = []
        if model.augment.copies or set(model.augment.speeds) - {1}:
            augmented = [self._augmented(store, model) for store in clean]
        return _share(self.egs, Egs(data, clean, augmented, model.egs, self._revisions["egs"]))

    def _augmented(self, clean: Store, model: ModelSettings) -> AugmentedStore:
        augment, clips, folders = model.augment, {}, {}
        trained = known_speakers(self._datasets[name] for name in model.data)
        excluded = sorted(set(clean.source.facts.speakers or ()) - trained) if trained else []
        for kind, setting in _CLIP_SETTINGS.items():
            folder = getattr(augment, setting)
            if folder and augment.copies and kind in augment.possible_kinds:
                clips[setting] = self._catalogue.clips(kind, absolute(folder))
                folders[setting] = str(absolute(folder))
        located = augment.model_copy(update=folders)
        return _share(
            self.augmented,
            AugmentedStore(clean, located, clips, excluded, self._revisions["augment"]),
        )


def _share(known: dict[str, Shared], wanted: Shared) -> Shared:
    return known.setdefault(wanted.name, wanted)
