"""Where a source's speech is, found once for every front end and augmented copy."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from xvecflow.config.features import FeatureSettings, VadSettings
from xvecflow.config.schema import Config
from xvecflow.errors import InputError
from xvecflow.formats.digests import digest, file_digest
from xvecflow.workflow import paths
from xvecflow.workflow.jobs.step import flags
from xvecflow.workflow.plan.sources import Dataset, Source, absolute, under_key


@dataclass(frozen=True)
class Marks:
    file: Path
    key: str


@dataclass(frozen=True)
class Detection:
    source: Source
    by: Marks | VadSettings
    sample_rate: int
    revision: str

    @cached_property
    def name(self) -> str:
        if isinstance(self.by, Marks):
            return f"marks-{digest(self.source.key, self.by.key, self.revision)}"
        key = digest(self.source.key, self.by.changed(), self.sample_rate, self.revision)
        return f"{self.by.kind}-{key}"

    def shard(self, number: str | int) -> str:
        return paths.DETECTED.format(detection=self.name, shard=number, shards=self.source.shards)

    @property
    def shards(self) -> list[str]:
        return [self.shard(n + 1) for n in range(self.source.shards)]

    @property
    def flags(self) -> list[str]:
        if isinstance(self.by, Marks):
            return flags(marks=self.by.file, marks_key=self.by.key)
        return flags(vad=self.by, sample_rate=self.sample_rate)


def plan_detection(
    source: Source, features: FeatureSettings, marks: Mapping[str, Marks], revision: str
) -> Detection | None:
    """Return None where the front end needs no such stage: energy comes with its frames."""
    vad = features.vad
    if source.key in marks:
        return Detection(source, marks[source.key], features.sample_rate, revision)
    if vad.enabled and vad.kind != "energy":
        own = VadSettings(kind=vad.kind, probability=vad.probability)
        return Detection(source, own, features.sample_rate, revision)
    return None


def marks_by_source(config: Config, datasets: Mapping[str, Dataset]) -> dict[str, Marks]:
    """Datasets of the same audio share their features, so they must agree on its speech."""
    found: dict[str, Marks] = {}
    first: dict[str, tuple[str, Marks | None]] = {}
    for name, settings in config.datasets.items():
        key, marks = f"datasets.{name}.speech", None
        if settings.parents:
            if settings.speech:
                raise InputError(f"{key}: does not go with 'from'. Set it on the datasets named.")
            continue
        if settings.speech:
            # Imported here, since most runs with nothing to do need no numpy.
            from xvecflow.speech.marks import read_marks

            with under_key(key):
                read_marks(file := absolute(settings.speech))
            marks = Marks(file, file_digest(file))
        for source in datasets[name].sources:
            other, theirs = first.setdefault(source.key, (name, marks))
            if (marks and marks.key) != (theirs and theirs.key):
                raise InputError(
                    f"{key}: differs from that of '{other}', which is the same audio. "
                    "Give both the same marks."
                )
            if marks:
                found[source.key] = marks
    return found
