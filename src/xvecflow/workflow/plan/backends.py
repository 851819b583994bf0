"""What each back end of a model is trained on."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from xvecflow.config.backends import BackendSettings
from xvecflow.corpus.selection import CopyChoice, Selection
from xvecflow.formats.digests import digest
from xvecflow.workflow import paths
from xvecflow.workflow.jobs.step import flags
from xvecflow.workflow.plan.sources import Dataset
from xvecflow.workflow.plan.stores import AugmentedStore, Store


@dataclass(frozen=True)
class Copies:
    """Augmented copies whose x-vectors are extracted. Back ends that agree share them."""

    augmented: AugmentedStore
    choice: CopyChoice
    clean_shards: list[str]
    """They say which utterances a cut dataset holds. Empty for a whole one."""

    @cached_property
    def name(self) -> str:
        return f"{self.augmented.name}-{digest(self.choice.changed())}"

    def xvector_shards(self, model: str) -> list[str]:
        count = len(self.augmented.shards)
        return [
            paths.XVECTOR_SHARD.format(model=model, store=self.name, shard=n + 1, shards=count)
            for n in range(count)
        ]

    @property
    def flags(self) -> list[str]:
        return flags(copies=self.choice, clean=self.clean_shards)


@dataclass(frozen=True)
class PlannedBackend:
    settings: BackendSettings
    data: list[Dataset]
    others: dict[str, Dataset]
    """Those named by `center`, `adapt` and `cohort`."""

    @property
    def datasets(self) -> list[Dataset]:
        return [*self.data, *self.others.values()]

    @property
    def selection(self) -> Selection:
        return Selection.union(each.selection for each in self.data)

    def copies(
        self, augmented: Iterable[AugmentedStore], clean: Mapping[str, Store]
    ) -> list[Copies]:
        """Return those that it asks for, among a model's. `clean` holds its stores by source."""
        if self.settings.copies == "none":
            return []
        data, at_all_speeds = self.selection, self.settings.copies == "all"
        deciding = [shard for key in data.sources() if data.has_cuts for shard in clean[key].shards]
        choice = CopyChoice(
            other_speeds=at_all_speeds,
            per_utterance=self.settings.copies_per_utterance,
            within=data if data.has_cuts else None,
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
        # A job knows datasets by their content, so that a new name reruns nothing.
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
                f"'{bare[0]}', so its clean x-vectors stand alone."
            )
