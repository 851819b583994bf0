"""The job that matches a user's trial list to the utterances of its datasets."""

import logging
from pathlib import Path

from xvecflow.corpus.resolved_trials import Roster, resolve
from xvecflow.corpus.trial_files import read_lists
from xvecflow.errors import InputError
from xvecflow.formats.delimited.reader import paused_collector
from xvecflow.formats.tsv import read_tsv

logger = logging.getLogger(__name__)


@paused_collector()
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

    The tables include those of files left out, whose trials are kept and marked unscored.
    """
    listed, models, found = read_lists(trials, enrollments, assisted)
    if content not in (None, found):
        raise InputError(f"{trials}: has changed since this run began. Repeat the command.")
    enrolled = _roster(enroll, enroll_tables)
    tested = (
        enrolled if (test, test_tables) == (enroll, enroll_tables) else _roster(test, test_tables)
    )
    resolve(listed, enrolled, tested, models).save(output)
    logger.info("%s: %d trials", trials, len(listed.lines))


def _roster(dataset: str, tables: list[Path]) -> Roster:
    rows = (row for table in tables for row in read_tsv(table))
    return Roster(dataset, {row["utterance"]: row.get("speaker", "") for row in rows})
