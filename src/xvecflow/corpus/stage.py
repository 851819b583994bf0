"""The job that writes a source's utterance table."""

import logging
from pathlib import Path

from xvecflow.corpus.fingerprint import remember
from xvecflow.corpus.source import SourceSettings, list_source
from xvecflow.corpus.utterances import write_utterances
from xvecflow.formats.tsv import write_tsv

logger = logging.getLogger(__name__)

SKIPPED_COLUMNS = ("utterance", "path", "reason")


def list_audio(
    source: SourceSettings,
    table: Path,
    left_out: Path,
    state: str | None = None,
    memory: Path | None = None,
) -> None:
    """List a folder, Kaldi data directory or table, and record its files' checksums."""
    listing = list_source(source)
    if state and memory:
        remember(listing.utterances, state, memory, source.path)
    write_utterances(table, listing.utterances)
    write_tsv(left_out, SKIPPED_COLUMNS, listing.left_out)
    logger.info("%s: %d utterances", source.path, len(listing.utterances))
