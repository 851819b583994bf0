"""What the analysis of errors reads besides the scores: `metadata`, and the datasets' columns."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from xvecflow.analysis.files import AnalysedLists, DatasetFiles, ListFiles
from xvecflow.corpus.datasets.extra_columns import files_with_columns, read_extra_columns
from xvecflow.corpus.datasets.listing import SourceSettings
from xvecflow.corpus.metadata import read_metadata
from xvecflow.errors import InputError
from xvecflow.formats.digests import digest, file_digest
from xvecflow.formats.versioned import Format, read_json, write_json
from xvecflow.workflow import paths
from xvecflow.workflow.jobs.step import flags
from xvecflow.workflow.plan.checks import known_speakers
from xvecflow.workflow.plan.sources import (
    QUICK_LIST_BYTES,
    Dataset,
    absolute,
    under_key,
    unpacked_size,
)
from xvecflow.workflow.plan.trials import Trials

COLUMN_FACTS_FORMAT = Format("column-facts", 1)


class Analysis:
    """Making one checks the metadata against the speakers of the trial lists."""

    def __init__(self, metadata: Sequence[str], lists: Mapping[str, Trials]) -> None:
        self._lists, self.metadata = lists, list(map(absolute, metadata))
        self.datasets = list({s.name: s for each in lists.values() for s in each.sides}.values())
        self._column_files = {
            source.settings: files
            for dataset in self.datasets
            for source in dataset.sources
            if not source.made_in and (files := files_with_columns(Path(source.settings.path)))
        }
        self.warnings: list[str] = []
        contents = [_content_of_columns(*each) for each in self._column_files.items()]
        if self.metadata:
            with under_key("metadata"):
                facts = _read_once(self.metadata, [], self._metadata_facts)
                self.warnings += self._check_speakers(set(facts["speakers"]))
            contents.append(facts["content"])
        self.key = digest(list(filter(None, contents)))
        """A hash of what the tables say, whatever their path, encoding or layout."""

    @property
    def tables(self) -> list[str]:
        """The datasets' tables of utterances."""
        return list(map(_table, self.datasets))

    @property
    def flags(self) -> list[str]:
        by_name = {
            name: ListFiles(
                resolved=paths.RESOLVED_TRIALS.format(trials=name),
                enroll=self._files(each.enroll),
                test=self._files(each.test),
                diarized=bool(each.diarized),
            )
            for name, each in self._lists.items()
        }
        return flags(
            output=paths.folder_of(paths.ANALYSIS),
            lists=AnalysedLists(by_name=by_name),
            metadata=self.metadata,
            memory=paths.CHECKSUM_CACHE,
        )

    def _files(self, dataset: Dataset) -> DatasetFiles:
        settings = (source.settings for source in dataset.sources)
        return DatasetFiles(
            table=_table(dataset),
            sources=tuple(source.key for source in dataset.sources),
            with_columns=tuple(each for each in settings if each in self._column_files),
        )

    def _metadata_facts(self) -> dict[str, Any]:
        labels = read_metadata(self.metadata)
        speakers = {speaker for values in labels.values() for speaker in values}
        return {"content": digest(labels), "speakers": sorted(speakers)}

    def _check_speakers(self, described: set[str]) -> Iterator[str]:
        files, speakers = ", ".join(map(str, self.metadata)), known_speakers(self.datasets)
        # The speakers of audio that is still to be downloaded are not known yet.
        all_known = all(each.speakers is not None for each in self.datasets)
        if all_known and not speakers:
            yield "metadata: does nothing, since no trial list has labelled speakers."
        elif all_known and speakers.isdisjoint(described):
            raise InputError(
                f"{files}: has none of the speakers of the trial lists' datasets. Its speakers "
                f"look like '{min(described)}', and theirs like '{min(speakers)}'. Use the "
                "datasets' names, in a column called 'speaker'."
            )
        elif missing := speakers - described:
            yield (
                f"metadata: {files} lacks {len(missing)} of the {len(speakers)} speakers of the "
                f"trial lists' datasets, such as '{min(missing)}'. They count as unknown."
            )


def _table(dataset: Dataset) -> str:
    return paths.DATA.format(dataset=dataset.name, file="utterances.tsv")


def _content_of_columns(source: SourceSettings, files: list[Path]) -> str:
    """Hash a source's extra columns, or return nothing if it has none."""

    def facts() -> dict[str, Any]:
        # Reading a long list would slow the dry run, so its checksum stands in.
        if sum(map(unpacked_size, files)) > QUICK_LIST_BYTES:
            return {"content": digest(list(map(file_digest, files)))}
        # Listing the dataset has already given its warnings.
        logging.disable(logging.WARNING)
        try:
            columns = read_extra_columns(source, paths.SCAN_CACHE)
        finally:
            logging.disable(logging.NOTSET)
        return {"content": digest(columns) if any(columns) else ""}

    try:
        return str(_read_once(files, source.changed(), facts)["content"])
    except (InputError, OSError) as error:
        # The analysis notes the fault and goes on, and must run again once it is mended.
        return digest(str(error))


def _read_once(
    files: Sequence[Path], settings: object, read: Callable[[], dict[str, Any]]
) -> dict[str, Any]:
    """Cache what `read` finds in the files, since reading any list imports pandas."""
    record = None
    with suppress(OSError, ValueError, InputError):
        checksums = [(each.name, file_digest(each)) for each in files]
        record = paths.SCAN_CACHE / f"columns-{digest(checksums, settings)}.json"
        return read_json(record, COLUMN_FACTS_FORMAT)
    facts = read()
    if record:
        write_json(record, COLUMN_FACTS_FORMAT, facts)
    return facts
