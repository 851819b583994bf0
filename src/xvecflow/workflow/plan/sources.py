"""Sources of audio, the datasets made from them, and when their files are scanned for changes."""

import gzip
import logging
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from xvecflow.config.conditions import Degradation
from xvecflow.config.datasets import SynthesisSettings
from xvecflow.corpus.datasets.facts import Facts, scan_audio
from xvecflow.corpus.datasets.folder import count_audio
from xvecflow.corpus.datasets.listing import SourceSettings
from xvecflow.corpus.recipes.subsets import without_subset
from xvecflow.corpus.selection import Selection
from xvecflow.corpus.utterances import Listing
from xvecflow.errors import InputError
from xvecflow.formats.digests import digest, file_digest
from xvecflow.formats.versioned import Format, read_json, write_json
from xvecflow.workflow import paths

logger = logging.getLogger(__name__)

FACTS_FORMAT = Format("audio-facts", 1, checksummed=True)

# A dry run does not scan more utterances than this, or read longer lists of them.
QUICK_UTTERANCES = 50_000
QUICK_LIST_BYTES = 5_000_000

_GZIP_RATIO = 10
_FOR_CLUSTER_JOBS = ".held"
_KALDI_FILES = ("wav.scp", "utt2spk", "segments")


@dataclass(frozen=True)
class Marks:
    """A file in which the user marks where the speech is, and its checksum."""

    file: Path
    key: str


@dataclass(frozen=True)
class Source:
    """A folder, Kaldi data directory or table of audio. Datasets with the same audio share it."""

    key: str
    settings: SourceSettings
    facts: Facts
    """What the scan of its audio found."""
    shards: int
    made_in: str | None = None
    """The folder that a job must first synthesise or download."""
    voices: SynthesisSettings | None = None
    marks: Marks | None = None
    cut_by: str | None = None
    """For the condition `short`: the name of the clean source's speech detection."""
    degraded_from: str | None = None
    """The key of the source whose audio it reads, if it is a degraded copy."""
    degradation: Degradation | None = None

    def clean_speech(self, shard: str) -> str | None:
        detection = self.cut_by
        return detection and paths.DETECTED.format(
            detection=detection, shard=shard, shards=self.shards
        )

    def degrading_inputs(self, shard: str) -> list[str]:
        return [path] if (path := self.clean_speech(shard)) else []

    @property
    def table(self) -> str:
        return paths.SOURCE_TABLE.format(source=self.degraded_from or self.key)

    @property
    def left_out(self) -> str:
        return paths.SOURCE_LEFT_OUT.format(source=self.key)


@dataclass(frozen=True)
class Dataset:
    """One of the config's datasets: a selection of the utterances of one or more sources."""

    name: str
    selection: Selection
    sources: list[Source]
    speakers: set[str] | None
    """None until the audio has been listed."""

    @property
    def unlabelled(self) -> str | None:
        return next(filter(None, (source.facts.unlabelled for source in self.sources)), None)

    @property
    def has_several_speakers(self) -> bool:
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
        """The tables of every id that a trial list may name, including skipped audio."""
        if not self.selection.has_filters:
            return self.tables + self.left_out
        files = ("utterances.tsv", "skipped.tsv")
        return [paths.DATA.format(dataset=self.name, file=file) for file in files]


def absolute(path: str) -> Path:
    return Path(path).expanduser().absolute()


@contextmanager
def under_key(key: str) -> Iterator[None]:
    """Prefix any InputError with the config key that led to it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{key}: {error}") from error


@dataclass(frozen=True)
class Invocation:
    """How the workflow was started."""

    dry_run: bool = False
    cluster_job: bool = False
    """Whether this is a submitted job, in which Snakemake reads the Snakefile again."""
    on_cluster: bool = False
    forecast: bool = False
    """Whether this is `xvecflow plan`."""


class AudioScanner:
    """Scans audio for changes, and caches what it finds.

    The last scan is reused by a cluster's jobs, by a dry run on a large corpus, and if
    `watch_audio` is off.
    """

    def __init__(self, invocation: Invocation, watch: bool) -> None:
        self._invocation, self._watch = invocation, watch
        self._scans: dict[Path, Facts] = {}

    def facts(
        self, path: Path, settings: object, list_audio: Callable[[], Listing], *others: Path
    ) -> Facts:
        """Return the fingerprint, size and speakers of the audio that `list_audio` lists.

        That listing must depend only on `path`, `settings` and the files in `others`.
        """
        record = paths.SCAN_CACHE / f"{digest(str(path), settings)}.json"
        if self._invocation.cluster_job:
            known = _read(record.with_suffix(_FOR_CLUSTER_JOBS))[0] or _read(record)[0]
            if known:
                return known
        self._scans[record] = self._scan(record, path, settings, list_audio, others)
        return self._scans[record]

    def save_for_cluster_jobs(self) -> None:
        """Save a copy of this run's scans, since a dry run may replace the cache meanwhile."""
        for record, facts in self._scans.items():
            _write(record.with_suffix(_FOR_CLUSTER_JOBS), facts, "")

    def _scan(
        self,
        record: Path,
        path: Path,
        settings: object,
        list_audio: Callable[[], Listing],
        others: Sequence[Path],
    ) -> Facts:
        before, lists_before = _read(record)
        files = [
            each
            for each in (path, *(path / name for name in _KALDI_FILES), *others)
            if _is_file(each)
        ]
        lists = digest([file_digest(file) for file in files])
        before = before if lists == lists_before else None
        is_there = without_subset(path).exists()
        if before and not self._watch and is_there:
            return before.model_copy(update={"state": None})
        if (
            self._invocation.dry_run
            and is_there
            and (count := _count_if_large(path, files, before))
        ):
            logger.warning("%s is large, so only a real run checks it and its audio.", path)
            return before or Facts(fingerprint=digest(lists, str(path), settings), utterances=count)
        facts = scan_audio(list_audio(), paths.CHECKSUM_CACHE)
        if facts != before:
            _write(record, facts, lists)
        return facts


def _count_if_large(path: Path, lists: list[Path], before: Facts | None) -> int:
    """Return roughly how many utterances there are, or 0 if they are few enough to scan."""
    if before:
        count = before.utterances or 0
    elif sum(map(unpacked_size, lists)) > QUICK_LIST_BYTES:
        return _lines(lists)
    elif without_subset(path).is_dir() and path / "wav.scp" not in lists:
        count = count_audio(without_subset(path), QUICK_UTTERANCES)
    else:
        count = 0
    return count if count > QUICK_UTTERANCES else 0


def _write(record: Path, facts: Facts, lists: str) -> None:
    write_json(record, FACTS_FORMAT, {"lists": lists, "facts": facts.model_dump()})


def _read(record: Path) -> tuple[Facts | None, str]:
    try:
        content = read_json(record, FACTS_FORMAT)
    except InputError:
        # It is only a cache, so scan again.
        return None, ""
    return Facts(**content["facts"]), content["lists"]


def _is_file(path: Path) -> bool:
    """Return whether it can be read. If it cannot, listing the audio reports why."""
    try:
        with path.open("rb"):
            return True
    except (OSError, ValueError):
        return False


def unpacked_size(path: Path) -> int:
    """Estimate it, if the file is compressed."""
    return path.stat().st_size * (_GZIP_RATIO if path.suffix == ".gz" else 1)


def _lines(files: list[Path]) -> int:
    def count(path: Path) -> int:
        try:
            with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
                return sum(block.count(b"\n") for block in iter(lambda: file.read(1 << 24), b""))
        except (OSError, EOFError, zlib.error):
            return 0  # Listing the audio reports why.

    return max(map(count, files))
