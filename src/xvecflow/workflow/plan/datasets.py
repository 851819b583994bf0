"""Finds and fingerprints the audio that a config names, and groups it into datasets."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from xvecflow.audio.source import AudioSource
from xvecflow.augment.sources import clips_of
from xvecflow.config.augment import Corruption
from xvecflow.config.datasets import DatasetSettings, DownloadSettings, SynthesisSettings
from xvecflow.config.schema import Config
from xvecflow.corpus.datasets.exclusions import read_exclusions
from xvecflow.corpus.datasets.facts import TYPICAL_SECONDS, Facts, facts_of_listing
from xvecflow.corpus.datasets.kaldi_dir import RECORDING_CHANNELS
from xvecflow.corpus.datasets.listing import (
    SourceSettings,
    list_source,
    manifest_files,
    read_speakers,
    speakers_to_exclude,
)
from xvecflow.corpus.selection import Selection
from xvecflow.corpus.utterances import Listing, Utterance
from xvecflow.errors import InputError
from xvecflow.formats.digests import digest
from xvecflow.synthesis.layout import listed_files, mean_seconds
from xvecflow.workflow import paths
from xvecflow.workflow.jobs.step import flags
from xvecflow.workflow.plan.sources import (
    AudioScanner,
    Dataset,
    Invocation,
    Marks,
    Source,
    absolute,
    under_key,
)
from xvecflow.workflow.plan.trials import list_facts

_UTTERANCES_PER_SHARD = 5000
_FEWEST_SHARDS, _MOST_SHARDS = 2, 64


@dataclass
class ListedSides:
    """The channels (sides of a call) that trial lists name in one dataset."""

    lists: list[str] = field(default_factory=list)
    """The names of the lists that name channels of it."""
    channels: set[int | None] = field(default_factory=set)
    """The channels named, counted from 0, with None for an empty cell."""
    needs_mix: bool = False
    """Whether another list names its recordings with no side."""


def listed_sides(config: Config) -> dict[str, ListedSides]:
    """Return the channels named in each dataset that has any, directly or through `from`."""
    found = {name: ListedSides() for name in config.datasets}
    for name, settings in config.trials.items():
        channels = list_facts(name, settings).channels if settings.file else [[], []]
        roles = [
            (with_ancestors(config, [dataset]), named)
            for dataset, named in zip(settings.sides(name), channels, strict=True)
        ]
        sided = {dataset for datasets, named in roles if named for dataset in datasets}
        for datasets, named in roles:
            for dataset in datasets:
                found[dataset].lists += [name] if named else []
                # An enrollment with no side, in a list that has sides, is like an empty cell.
                found[dataset].channels.update(named or [None] * (dataset in sided))
                found[dataset].needs_mix |= dataset not in sided
    return {name: each for name, each in found.items() if each.lists}


def with_ancestors(config: Config, names: Iterable[str]) -> set[str]:
    """Return these datasets, and all that they are made from."""
    return {
        each
        for name in names
        for each in (name, *with_ancestors(config, config.datasets[name].parents))
    }


def _marks_of(dataset: DatasetSettings) -> Marks | None:
    if not dataset.speech:
        return None
    if dataset.parents:
        raise InputError("does not go with 'from'. Set it on the datasets named.")
    # Imported here because it is slow, and most configs have no marks.
    from xvecflow.speech.marks import SpeechMarks, marks_digest

    file = SpeechMarks(absolute(dataset.speech)).path
    return Marks(file, marks_digest(file))


class AudioInventory:
    """All the audio of a config: its sources and datasets, and the clips for augmentation."""

    def __init__(
        self, config: Config, revisions: Mapping[str, str], invocation: Invocation
    ) -> None:
        self._config, self._revisions = config, revisions
        self.scanner = AudioScanner(invocation, config.watch_audio)
        self.sources: dict[str, Source] = {}
        self.datasets: dict[str, Dataset] = {}
        self.synthesis_flags: dict[str, list[str]] = {}
        self.download_flags: dict[str, list[str]] = {}
        self.clip_flags: dict[str, list[str]] = {}
        self._clip_keys: dict[tuple[Corruption, Path], str] = {}
        self._listed_sides = listed_sides(config)

    def add_datasets(self, label: Callable[[str, Source], Source]) -> None:
        """`label` gives a dataset's source its speakers from clustering, and may call `dataset`."""
        self._label = label
        for name in self._config.datasets:
            self.dataset(name)

    def listing_flags(self, key: str) -> list[str]:
        source = self.sources[key]
        memory = [] if source.made_in else self._checksum_flags(source.facts)
        return flags(source=source.settings) + memory

    def clips(self, kind: Corruption, folder: Path, section: str = "augment") -> str:
        """Return the key of a folder of sounds, which that section of the config names."""
        if (kind, folder) not in self._clip_keys:
            facts = self.scanner.facts(
                folder, kind, lambda: Listing(clips_of(kind, folder, section), [])
            )
            self._clip_keys[kind, folder] = facts.fingerprint
            arguments = flags(kind=kind, folder=folder) + self._checksum_flags(facts)
            self.clip_flags[facts.fingerprint] = arguments
        return self._clip_keys[kind, folder]

    def _checksum_flags(self, facts: Facts) -> list[str]:
        watched = self._config.watch_audio
        return flags(state=facts.state, memory=paths.CHECKSUM_CACHE) if watched else []

    def dataset(self, name: str) -> Dataset:
        if name not in self.datasets:
            settings = self._config.datasets[name]
            parents = [self.dataset(parent) for parent in settings.parents]
            with under_key(f"datasets.{name}.speech"):
                marks = _marks_of(settings)
            with under_key(f"datasets.{name}"):
                self.datasets[name] = (
                    self._from_parents(name, settings, parents)
                    if parents
                    else self._from_audio(name, settings, marks)
                )
        return self.datasets[name]

    def _from_audio(self, name: str, settings: DatasetSettings, marks: Marks | None) -> Dataset:
        if name in self._listed_sides and settings.channel in (None, "mix"):
            source = self._source_of_sides(name, settings, self._listed_sides[name])
        else:
            source = self._source(settings)
        needs_labels = name in self._trained_on and not settings.speakers
        if source.facts.multichannel and source.facts.unlabelled and needs_labels:
            raise InputError(
                f"'{source.facts.unlabelled}' has no speaker to train on: with 'channel: each', a "
                "recording's label does not say who is on which channel. List the sides in a "
                "table with columns path, channel and speaker, or set 'channel' to a number."
            )
        if marks:
            # Its features differ from those of the same audio with other marks, or with none.
            source = replace(source, key=digest(source.key, marks.key), marks=marks)
        source = self.sources.setdefault(source.key, source)
        if settings.speakers:
            labelled = self._label(name, source)
            source = self.sources.setdefault(labelled.key, labelled)
        speakers = None if source.facts.speakers is None else set(source.facts.speakers)
        selection = Selection(source=source.key, longest=settings.longest)
        return Dataset(name, selection, [source], speakers)

    @property
    def _trained_on(self) -> set[str]:
        trained = (
            each for each in self._config.models.values() if not (each.imported or each.teacher)
        )
        return with_ancestors(self._config, (name for each in trained for name in each.data))

    def _source_of_sides(self, name: str, settings: DatasetSettings, sides: ListedSides) -> Source:
        """Read the channels that lists name. Mono audio keeps the key that it has without them."""
        if settings.synthetic:
            return self._source(settings)
        split = self._source(settings.model_copy(update={"channel": "each"}), sides.needs_mix)
        is_listed = split.facts.speakers is not None
        conflict = self._conflict_with_sides(name, settings)
        if not split.facts.multichannel and (is_listed or conflict):
            return self._source(settings)
        if conflict:
            raise InputError(
                f"trials.{sides.lists[0]} names sides of its audio, which has several channels, "
                f"but {conflict}."
            )
        # The other channels may well be silent, and would count as skipped.
        if sides.channels == {0} and not sides.needs_mix:
            return self._source(settings.model_copy(update={"channel": 1}))
        return split

    def _conflict_with_sides(self, name: str, settings: DatasetSettings) -> str | None:
        """Return why a trial list may not choose this dataset's channels, and the fix, or None."""
        config = self._config
        diarized = (other for other, each in config.datasets.items() if each.diarize is not None)
        second = "give the list a second dataset with the same path"
        if settings.channel == "mix":
            return "'channel' is 'mix'. Remove that, or the lists' column of sides"
        if name in with_ancestors(config, config.training_datasets):
            return f"its mix is trained on. Set its 'channel', or {second}"
        if name in with_ancestors(config, diarized):
            return f"its mix is diarized. Set 'channel: each', or {second}"
        return None

    def _from_parents(
        self, name: str, settings: DatasetSettings, parents: list[Dataset]
    ) -> Dataset:
        selection = Selection.union(parent.selection for parent in parents)
        known = [parent.speakers for parent in parents if parent.speakers is not None]
        speakers = set().union(*known) if len(known) == len(parents) else None
        excluded: set[str] = set()
        if settings.exclude_speakers:
            file = absolute(settings.exclude_speakers)
            excluded = speakers_to_exclude(file, speakers) if speakers else set(read_speakers(file))
        if excluded or settings.longest:
            cuts = {"exclude_speakers": sorted(excluded), "longest": settings.longest}
            selection = Selection.model_validate({"parts": [selection], **cuts})
        sources = [self.sources[key] for key in selection.sources()]
        return Dataset(name, selection, sources, speakers and speakers - excluded)

    def _source(self, dataset: DatasetSettings, keep_mix: bool = False) -> Source:
        lists = [absolute(each) for each in (dataset.exclude_speakers, dataset.exclude) if each]
        settings = SourceSettings(
            path=str(absolute(dataset.path or "")),
            allow_commands=dataset.allow_commands or self._config.allow_commands,
            channel=dataset.channel,
            exclude_speakers=str(lists[0]) if dataset.exclude_speakers else None,
            exclude=str(lists[-1]) if dataset.exclude else None,
            part=dataset.part,
            speaker_from=dataset.speaker_from,
            data_root=dataset.data_root and str(absolute(dataset.data_root)),
            time_unit=dataset.time_unit,
        )
        if dataset.channel == "each":
            memory = paths.SCAN_CACHE / f"channels-{digest(settings.changed())}.json"
            # Audio that a job makes is listed only once, and is named by these settings.
            remembered = str(memory) if dataset.path else None
            more = {"keep_mix": keep_mix, "channel_memory": remembered}
            settings = settings.model_copy(update=more)
            lists.append(Path(settings.path, RECORDING_CHANNELS))
        made_in = None
        if dataset.synthetic:
            made_in, settings, facts = self._synthetic(dataset.synthetic, settings)
        elif dataset.download:
            made_in, settings, facts = self._downloaded(dataset.download, settings)
        else:
            path = Path(settings.path)
            facts = self.scanner.facts(
                path,
                settings.changed(),
                lambda: list_source(settings, cache=paths.SCAN_CACHE),
                *lists,
                *manifest_files(path),
            )
        key = digest(facts.fingerprint, self._revisions["list_audio"])
        return Source(key, settings, facts, self._shard_count(facts), made_in, dataset.synthetic)

    def _synthetic(
        self, voices: SynthesisSettings, settings: SourceSettings
    ) -> tuple[str, SourceSettings, Facts]:
        key = digest(voices.changed(), self._revisions["synthesise_voices"])
        self.synthesis_flags[key] = flags(settings=voices)
        folder = paths.SYNTHETIC.format(voices=key)
        settings = settings.model_copy(update={"path": folder})
        future = [
            Utterance(path, speaker, session, AudioSource(str(absolute(folder) / path)))
            for path, speaker, session in listed_files(voices)
        ]
        listing = list_source(settings, Listing(future, []))
        channel = settings.channel if isinstance(settings.channel, int) else None
        name = digest(folder, channel, [each.id for each in listing.utterances])
        facts = facts_of_listing(listing, name)
        facts.seconds, facts.sample = mean_seconds(voices) * len(listing.utterances), []
        return folder, settings, facts

    def _downloaded(
        self, download: DownloadSettings, settings: SourceSettings
    ) -> tuple[str, SourceSettings, Facts]:
        key = digest(download.checksum)
        self.download_flags[key] = flags(download=download.model_copy(update={"hours": None}))
        folder = paths.DOWNLOAD.format(download=key)
        settings = settings.model_copy(update={"path": str(Path(folder, download.folder))})
        excluded = settings.exclude_speakers and read_speakers(Path(settings.exclude_speakers))
        unkeyed = ["exclude_speakers", "allow_commands"] + ["channel"] * (settings.channel == "mix")
        rows = [read_exclusions(Path(settings.exclude)).rows()] if settings.exclude else []
        name = digest(settings.changed("exclude", *unkeyed), sorted(excluded or []), *rows)
        facts = Facts(fingerprint=name, whereabouts=digest(str(Path.cwd())))
        if download.hours:
            facts.seconds = 3600 * download.hours
            facts.utterances = math.ceil(facts.seconds / TYPICAL_SECONDS)
        return folder, settings, facts

    def _shard_count(self, facts: Facts) -> int:
        by_size = min(math.ceil((facts.utterances or 0) / _UTTERANCES_PER_SHARD), _MOST_SHARDS)
        wanted = self._config.shards or max(_FEWEST_SHARDS, by_size)
        return min(wanted, facts.utterances or wanted)
