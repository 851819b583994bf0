"""The job that matches a user's trial list to the utterances of its datasets."""

import logging
from pathlib import Path

from xvecflow.corpus.trials.ids import DatasetIds
from xvecflow.corpus.trials.lists import named_channels, read_lists
from xvecflow.corpus.trials.resolved import resolve
from xvecflow.corpus.utterances import from_row
from xvecflow.errors import InputError
from xvecflow.formats.atomic import copy_file
from xvecflow.formats.tsv import gc_paused, read_tsv

logger = logging.getLogger(__name__)


@gc_paused()
def resolve_trials(
    trials: Path,
    enroll_tables: list[Path],
    test_tables: list[Path],
    output: Path,
    enroll: str,
    test: str,
    enrollments: Path | None = None,
    content: str | None = None,
    assisted: bool = False,
) -> None:
    """Match every id of a list, or stop at the first that is unknown.

    The tables include those of skipped files, whose trials are kept and marked unscored.
    """
    listed, models, found = read_lists(trials, enrollments, assisted)
    if content not in (None, found):
        raise InputError(f"{trials}: has changed since this run began. Repeat the command.")
    has_sides = any(named_channels(listed, models))
    enrolled = tested = _read_ids(enroll, enroll_tables, has_sides)
    if (test, test_tables) != (enroll, enroll_tables):
        tested = _read_ids(test, test_tables, has_sides)
    resolve(listed, enrolled, tested, models).save(output)
    logger.info("%s: %d trials", trials, len(listed.lines))


def repeat_trials(trials: Path, output: Path) -> None:
    copy_file(trials, output)


def _read_ids(dataset: str, tables: list[Path], with_audio: bool) -> DatasetIds:
    speakers, audio = {}, {}
    for row in (row for table in tables for row in read_tsv(table)):
        speakers[row["utterance"]] = row.get("speaker", "")
        if with_audio and "channel" in row:
            audio[row["utterance"]] = from_row(row).audio
    return DatasetIds(dataset, speakers, audio)
