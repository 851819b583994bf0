"""The files that the analysis reads and writes. The plan imports this module, so it is light."""

from xvecflow.config.base import Settings
from xvecflow.corpus.datasets.listing import SourceSettings

GROUPS = "groups.tsv"
WORST_TRIALS = "worst_trials.tsv"
WORST_SPEAKERS = "worst_speakers.tsv"
DIFFERENCES = "differences.tsv"
IDENTIFICATION = "identification.tsv"
NOTES = "notes.tsv"
TABLES = (GROUPS, WORST_TRIALS, WORST_SPEAKERS, DIFFERENCES, IDENTIFICATION, NOTES)


class DatasetFiles(Settings):
    """The dataset on one side of a trial list."""

    table: str
    """Its utterances.tsv, beside which is its skipped.tsv."""
    sources: tuple[str, ...] = ()
    """The keys of its sources, which x-vector shards carry."""
    with_columns: tuple[SourceSettings, ...] = ()
    """Those of its sources that may have extra columns."""


class ListFiles(Settings):
    resolved: str
    enroll: DatasetFiles
    test: DatasetFiles
    diarized: bool = False


class AnalysedLists(Settings):
    by_name: dict[str, ListFiles]
