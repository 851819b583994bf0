"""The audio that a config names: found, fingerprinted and grouped into datasets."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from xvecflow.audio.source import AudioSource
from xvecflow.augment.clip_stage import clips_of
from xvecflow.config.augment import Corruption
from xvecflow.config.datasets import DatasetSettings
from xvecflow.config.schema import Config
from xvecflow.config.synthesis import SynthesisSettings
from xvecflow.corpus.fingerprint import fingerprint, survey
from xvecflow.corpus.selection import Selection
from xvecflow.corpus.source import SourceSettings, list_source, speakers_to_exclude
from xvecflow.corpus.stage import whereabouts
from xvecflow.corpus.utterances import Listing, Utterance
from xvecflow.errors import InputError
from xvecflow.formats.digests import digest
from xvecflow.synthesis.layout import recordings
from xvecflow.workflow import paths
from xvecflow.workflow.step import flags

_UTTERANCES_PER_SHARD = 5000
_FEWEST_SHARDS, _MOST_SHARDS = 2, 64


@dataclass(frozen=True)
class Source:
    key: str
    settings: SourceSettings
    listing: Listing
    shards: int
    state: str | None
    """Of the files when the run began. Synthetic audio has none: it may not exist yet."""

    @property
    def table(self) -> str:
        return paths.SOURCE_TABLE.format(source=self.key)

    @property
    def left_out(self) -> str:
        return paths.SOURCE_LEFT_OUT.format(source=self.key)

    @property
    def made_from(self) -> list[str]:
        return [] if self.state else [self.settings.path]

    @cached_property
    def whereabouts(self) -> str:
        return whereabouts(self.listing)

    @property
    def flags(self) -> list[str]:
        return flags(source=self.settings, state=self.state, memory=paths.AUDIO_MEMORY)


@dataclass(frozen=True)
class Dataset:
    name: str
    selection: Selection
    sources: list[Source]
    speakers: set[str]
    """Holds the empty name if some utterances are unlabelled."""

    @property
    def synthetic(self) -> bool:
        return any(source.made_from for source in self.sources)

    @property
    def tables(self) -> list[str]:
        return [source.table for source in self.sources]

    @property
    def left_out(self) -> list[str]:
        return [source.left_out for source in self.sources]

    @property
    def all_tables(self) -> list[str]:
        return self.tables + self.left_out


def absolute(path: str) -> Path:
    return Path(path).expanduser().absolute()


@contextmanager
def under_key(key: str) -> Iterator[None]:
    """Say which setting led to a faulty file."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{key}: {error}") from error


class Catalogue:
    def __init__(self, config: Config, revisions: Mapping[str, str]) -> None:
        self._config, self._revisions = config, revisions
        self.sources: dict[str, Source] = {}
        self.datasets: dict[str, Dataset] = {}
        self.synthesis_flags: dict[str, list[str]] = {}
        self.clip_flags: dict[str, list[str]] = {}
        self._clip_keys: dict[tuple[Corruption, Path], str] = {}
        for name in config.datasets:
            self._dataset(name)

    def clips(self, kind: Corruption, folder: Path) -> str:
        """Return the key of an augmentation folder's files."""
        if (kind, folder) not in self._clip_keys:
            found = survey(clips_of(kind, folder))
            key = self._clip_keys[kind, folder] = fingerprint(found, paths.AUDIO_MEMORY)
            self.clip_flags[key] = flags(
                kind=kind, folder=folder, state=found.state, memory=paths.AUDIO_MEMORY
            )
        return self._clip_keys[kind, folder]

    def _dataset(self, name: str) -> Dataset:
        if name not in self.datasets:
            settings = self._config.datasets[name]
            parents = [self._dataset(parent) for parent in settings.parents]
            with under_key(f"datasets.{name}"):
                self.datasets[name] = (
                    self._join(name, settings, parents) if parents else self._leaf(name, settings)
                )
        return self.datasets[name]

    def _leaf(self, name: str, settings: DatasetSettings) -> Dataset:
        source = self._source(settings)
        source = self.sources.setdefault(source.key, source)
        speakers = {utterance.speaker for utterance in source.listing.utterances}
        return Dataset(
            name, Selection(source=source.key, longest=settings.longest), [source], speakers
        )

    def _join(self, name: str, settings: DatasetSettings, parents: list[Dataset]) -> Dataset:
        selection = Selection.union(parent.selection for parent in parents)
        speakers = set().union(*(parent.speakers for parent in parents))
        excluded: set[str] = set()
        if settings.exclude_speakers:
            excluded = speakers_to_exclude(absolute(settings.exclude_speakers), speakers)
        if excluded or settings.longest:
            selection = Selection(
                parts=(selection,),
                exclude_speakers=tuple(sorted(excluded)),
                longest=settings.longest,
            )
        sources = [self.sources[key] for key in selection.sources()]
        ids = Counter(each.id for source in sources for each in source.listing.utterances)
        repeated, count = ids.most_common(1)[0]
        if count > 1:
            raise InputError(
                f"the id '{repeated}' is in more than one of {', '.join(settings.parents)}. "
                "Give them distinct ids, or list them side by side under a model's 'data'."
            )
        return Dataset(name, selection, sources, speakers - excluded)

    def _source(self, settings: DatasetSettings) -> Source:
        exclude = settings.exclude_speakers and str(absolute(settings.exclude_speakers))
        path, unmade = str(absolute(settings.path or "")), None
        if settings.synthetic:
            voices = digest(settings.synthetic.changed(), self._revisions["synthesis"])
            self.synthesis_flags[voices] = flags(settings=settings.synthetic)
            path = paths.SYNTHETIC.format(voices=voices)
            unmade = _future_listing(settings.synthetic, absolute(path))
        source = SourceSettings(
            path=path,
            allow_commands=settings.allow_commands or self._config.allow_commands,
            channel=settings.channel,
            exclude_speakers=exclude,
            part=settings.part,
        )
        listing = list_source(source, unmade)
        if unmade:
            name, state = (
                digest(path, source.channel, [each.id for each in listing.utterances]),
                None,
            )
        else:
            found = survey(listing.utterances)
            name, state = fingerprint(found, paths.AUDIO_MEMORY), found.state
        key = digest(name, self._revisions["data"])
        return Source(key, source, listing, self._shard_count(len(listing.utterances)), state)

    def _shard_count(self, utterances: int) -> int:
        by_size = math.ceil(utterances / _UTTERANCES_PER_SHARD)
        return min(
            self._config.shards or max(_FEWEST_SHARDS, min(by_size, _MOST_SHARDS)), utterances
        )


def _future_listing(voices: SynthesisSettings, folder: Path) -> Listing:
    utterances = [
        Utterance(each.path, each.speaker, each.session, AudioSource(str(folder / each.path)))
        for each in recordings(voices)
    ]
    return Listing(sorted(utterances, key=lambda utterance: utterance.id), [])
