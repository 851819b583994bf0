"""The trial lists of a run, the list on which each is calibrated, and the fusions."""

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from xvecflow.analysis.system_name import SystemName
from xvecflow.config.backends import FusionSettings
from xvecflow.config.conditions import Condition, degraded_name
from xvecflow.config.datasets import TrialSettings
from xvecflow.config.schema import Config
from xvecflow.corpus.trials.lists import named_channels, read_lists
from xvecflow.errors import InputError, did_you_mean
from xvecflow.formats.digests import digest, file_digest
from xvecflow.formats.versioned import Format, read_json, write_json
from xvecflow.workflow import paths
from xvecflow.workflow.jobs.step import flags
from xvecflow.workflow.plan.sources import Dataset, absolute, under_key

READING_FORMAT = Format("trial-facts", 1, checksummed=True)

_RECORD_KEYS = ("count", "content", "both", "channels")
_MOST_MADE_TRIALS = 20_000

DEV_LIST = "dev"


@dataclass(frozen=True)
class Trials:
    """A trial list, which the user gave as `file` or which a job makes."""

    name: str
    enroll: Dataset
    test: Dataset
    count: int
    file: Path | None = None
    enrollments: Path | None = None
    content: str = ""
    """A hash of what the files say, whatever their path, encoding or layout."""
    has_both_kinds: bool = True
    """Whether it labels same-speaker and different-speaker trials."""
    diarized: frozenset[str] = frozenset()
    """Which of the sides `enroll` and `test` are diarized."""
    assisted: bool = False
    """Whether `enrollments` marks stretches of conversations, instead of naming utterances."""
    original: str | None = None
    """The name of the list that this one repeats, with its test side in `condition`."""
    condition: Condition | None = None

    @property
    def is_made_from_reference(self) -> bool:
        return self.file is None and self.enroll.name != self.test.name

    @property
    def sides(self) -> list[Dataset]:
        return [self.enroll, self.test]

    @property
    def synthetic(self) -> bool:
        return self.enroll.synthetic or self.test.synthetic

    @property
    def key(self) -> str:
        """A hash of the list's content, and of the ids that each side may name."""
        sides = [
            (side.selection.changed(), [source.facts.left_out for source in side.sources])
            for side in self.sides
        ]
        return digest(self.content, sides)

    @property
    def flags(self) -> list[str]:
        return flags(
            trials=self.file,
            enrollments=self.enrollments,
            content=self.content,
            enroll=self.enroll.name,
            test=self.test.name,
            assisted=self.assisted or None,
        )


def load_trials(
    name: str, settings: TrialSettings, datasets: dict[str, Dataset], referenced: Collection[str]
) -> Trials:
    """Check a list, or plan to make one. `referenced` names the datasets with a reference RTTM."""
    enroll, test = (datasets[side] for side in settings.sides(name))
    if settings.file is None and enroll is not test:
        if test.name not in referenced or enroll.speakers == set():
            raise InputError(
                f"trials.{name}: a list can be made only if '{enroll.name}' is labelled and "
                f"'{test.name}' has a reference. Add 'list: FILE'."
            )
        counts = (sum(each.facts.utterances or 1 for each in x.sources) for x in (enroll, test))
        about = min(_MOST_MADE_TRIALS, 6 * math.prod(counts) // len(enroll.speakers or [""]))
        return Trials(name, enroll, test, about, diarized=settings.diarized)
    if settings.file is None:
        if not test.has_several_speakers:
            raise InputError(
                f"trials.{name}: a list can be made only from two or more labelled speakers, "
                f"which '{test.name}' lacks. Add 'list: FILE'."
            )
        utterances = sum(source.facts.utterances or _MOST_MADE_TRIALS for source in test.sources)
        about = min(_MOST_MADE_TRIALS, utterances**2 // len(test.speakers or [""]))
        return Trials(name, enroll, test, about, diarized=settings.diarized)
    file, enrollments = _files(settings)
    count, content, both, _ = list_facts(name, settings)
    assisted = bool(settings.assist)
    return Trials(
        name, enroll, test, count, file, enrollments, content, both, settings.diarized, assisted
    )


class ListFacts(NamedTuple):
    trials: int
    content: str
    has_both_kinds: bool
    channels: list[list[int | None]]
    """The channels named on each side, counted from 0, with None for an empty cell."""


def list_facts(name: str, settings: TrialSettings) -> ListFacts:
    with under_key(f"trials.{name}"):
        return _read_once(*_files(settings), bool(settings.assist))


def _files(settings: TrialSettings) -> tuple[Path, Path | None]:
    assert settings.file
    models = settings.enrollments or settings.assist
    return absolute(settings.file), absolute(models) if models else None


def _read_once(file: Path, enrollments: Path | None, assisted: bool) -> ListFacts:
    """Check a list and return its facts, which are cached because a long list takes seconds."""
    record = None
    with suppress(OSError, ValueError, KeyError, InputError):
        checksums = [file_digest(each) for each in (file, enrollments) if each]
        record = paths.SCAN_CACHE / f"trials-{digest(checksums, assisted)}.json"
        known = read_json(record, READING_FORMAT)
        return ListFacts(*(known[key] for key in _RECORD_KEYS))
    listed, models, content = read_lists(file, enrollments, assisted)
    channels = [sorted(each, key=str) for each in named_channels(listed, models)]
    facts = ListFacts(len(listed.lines), content, len(set(listed.labels or ())) == 2, channels)
    if record:
        write_json(record, READING_FORMAT, dict(zip(_RECORD_KEYS, facts, strict=True)))
    return facts


class Tuning:
    """Says on which list each trial list's calibration and fusions are fitted."""

    def __init__(self, config: Config, lists: Mapping[str, Trials]) -> None:
        self._settings = config.calibration
        chosen = {
            name: _tune_on(each.original or name, config, lists) for name, each in lists.items()
        }
        self.tune_on = {name: other for name, other in chosen.items() if other}
        """The list on which each calibrated list is fitted."""
        self.uncalibrated = [name for name in lists if name not in self.tune_on]
        copied = lists_to_degrade(config, lists)
        self.fitted_on = {
            name: [
                name,
                *(degraded_name(name, c) for c in self._settings.conditions if name in copied),
            ]
            for name in self.tune_on.values()
        }
        """For each tuning list: itself, and its degraded copies that join the fit."""
        self.measured = {
            each
            for name, other in self.tune_on.items()
            if self._settings.quality and not lists[other].diarized
            for each in (name, *self.fitted_on[other])
            if not lists[each].diarized
        }
        """The lists whose test audio gets quality measures."""
        self.warnings = [
            f"calibration.{key}: has no effect, as no list is calibrated on one that is labelled "
            "and not diarized. Add such a list, called 'dev'."
            for key, lists_for_it in (("conditions", copied), ("quality", self.measured))
            if getattr(self._settings, key) and not lists_for_it
        ]

    def inputs(self, trials: str, systems: Sequence[SystemName]) -> list[str]:
        """Return what a fit for this list reads, besides the list's own scores."""
        return [path for each in self._files(trials, systems).values() for path in each]

    def flags(self, trials: str, systems: Sequence[SystemName]) -> list[str]:
        if trials not in self.tune_on:
            return []
        files = self._files(trials, systems)
        return flags(tune_on=self.tune_on[trials], calibration=self._settings, **files)

    def _files(self, trials: str, systems: Sequence[SystemName]) -> dict[str, list[str]]:
        if trials not in self.tune_on:
            return {}
        others = self.fitted_on[self.tune_on[trials]]

        def of_tuning(pattern: str) -> list[str]:
            return [each.path(pattern, other) for other in others for each in systems]

        files = {
            "tuning_trials": [paths.RESOLVED_TRIALS.format(trials=other) for other in others],
            "tuning_scores": of_tuning(paths.SCORES),
        }
        if self._settings.duration or self._settings.quality:
            files["durations"] = [each.path(paths.DURATIONS, trials) for each in systems]
            files["tuning_durations"] = of_tuning(paths.DURATIONS)
        return files


def lists_to_degrade(config: Config, lists: Mapping[str, Trials]) -> list[str]:
    """Return the tuning lists to which `calibration.conditions` applies."""
    clean = {name: each for name, each in lists.items() if not each.original}
    asked = (config.trials[name].tune_on if name in config.trials else None for name in clean)
    tuning = {DEV_LIST if each is None else each for each in asked}
    return [
        name
        for name, each in clean.items()
        if name in tuning and each.has_both_kinds and not each.diarized
    ]


def _tune_on(name: str, config: Config, lists: Mapping[str, Trials]) -> str | None:
    asked = config.trials[name].tune_on if name in config.trials else None
    if asked is None:
        return DEV_LIST if DEV_LIST in lists and lists[DEV_LIST].has_both_kinds else None
    if asked is False:
        return None
    if asked not in lists:
        hint = did_you_mean(asked, lists) or f" Name one of: {', '.join(lists)}."
        raise InputError(f"trials.{name}.tune_on: there is no trial list '{asked}'.{hint}")
    if not lists[asked].has_both_kinds:
        raise InputError(
            f"trials.{name}.tune_on: the list '{asked}' does not label both same-speaker and "
            "different-speaker trials. Name one that does, or false for no calibration."
        )
    return asked


@dataclass(frozen=True)
class Fusion:
    """A fusion of the scores of several systems."""

    name: str
    members: list[str]
    candidates: list[SystemName]
    """Every system that a member may mean, since a model's system is chosen during the run."""

    @property
    def system(self) -> SystemName:
        return paths.ANY_FUSION._replace(model=self.name)

    @property
    def choices(self) -> list[str]:
        """The system folders that say which layer and back end a bare model name means."""
        return [paths.SYSTEM.format(model=each) for each in self.members if "/" not in each]

    @property
    def flags(self) -> list[str]:
        candidates = ["/".join(each) for each in self.candidates]
        return flags(**self.system._asdict(), members=self.members, candidates=candidates)


def plan_fusion(
    name: str, settings: FusionSettings, systems: Mapping[str, list[SystemName]]
) -> Fusion:
    """Check a fusion's members against `systems`, which holds each model's."""
    if name in systems:
        raise InputError(f"fusions.{name}: a model has this name too. Rename one of them.")
    known = {"/".join(each): [each] for own in systems.values() for each in own} | dict(systems)
    for member in settings.systems:
        if member not in known:
            raise InputError(
                f"fusions.{name}: there is no system '{member}'.{_hint(member, known)}"
            )
    candidates = dict.fromkeys(each for member in settings.systems for each in known[member])
    return Fusion(name, list(settings.systems), list(candidates))


def _hint(member: str, known: Collection[str]) -> str:
    example = next(iter(known))
    return did_you_mean(member, known) or f" Name a model, or one system as in '{example}'."
