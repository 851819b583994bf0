"""The sources and datasets of a plan."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from xvecflow.config.synthesis import SynthesisSettings
from xvecflow.corpus.datasets.facts import Facts
from xvecflow.corpus.datasets.source import SourceSettings
from xvecflow.corpus.selection import Selection
from xvecflow.errors import InputError
from xvecflow.workflow import paths


@dataclass(frozen=True)
class Source:
    key: str
    settings: SourceSettings
    facts: Facts
    shards: int
    made_in: str | None = None
    """The folder that a job must first synthesise or download."""
    voices: SynthesisSettings | None = None

    @property
    def table(self) -> str:
        return paths.SOURCE_TABLE.format(source=self.key)

    @property
    def left_out(self) -> str:
        return paths.SOURCE_LEFT_OUT.format(source=self.key)


@dataclass(frozen=True)
class Dataset:
    name: str
    selection: Selection
    sources: list[Source]
    speakers: set[str] | None
    """None until the audio has been listed."""

    @property
    def unlabelled(self) -> str | None:
        return next(filter(None, (source.facts.unlabelled for source in self.sources)), None)

    @property
    def has_speakers_to_tell_apart(self) -> bool:
        return self.speakers is None or len(self.speakers) > 1

    @property
    def is_read_by_channel(self) -> bool:
        return any(source.settings.channel == "each" for source in self.sources)

    @property
    def synthetic(self) -> bool:
        return any(source.voices for source in self.sources)

    @property
    def tables(self) -> list[str]:
        return [source.table for source in self.sources]

    @property
    def left_out(self) -> list[str]:
        return [source.left_out for source in self.sources]

    @property
    def tables_of_ids(self) -> list[str]:
        """Tables of all that a trial list may name, skipped audio included."""
        if not self.selection.has_cuts:
            return self.tables + self.left_out
        files = ("utterances.tsv", "skipped.tsv")
        return [paths.DATA.format(dataset=self.name, file=file) for file in files]


def absolute(path: str) -> Path:
    return Path(path).expanduser().absolute()


@contextmanager
def under_key(key: str) -> Iterator[None]:
    """Say which setting led to a faulty file."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{key}: {error}") from error
