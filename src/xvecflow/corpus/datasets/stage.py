"""The job that writes a source's utterance table."""

import logging
import os
from dataclasses import replace
from pathlib import Path

from xvecflow.corpus.datasets.fingerprint import record_checksums, scan_files, write_stamps
from xvecflow.corpus.datasets.listing import SourceSettings, list_source
from xvecflow.corpus.utterances import MIX, Listing, write_utterances
from xvecflow.errors import InputError
from xvecflow.formats.atomic import write_text
from xvecflow.formats.digests import digest
from xvecflow.formats.tsv import read_tsv, write_tsv

logger = logging.getLogger(__name__)

SKIPPED_COLUMNS = ("utterance", "path", "reason")

_AS_OF = "as-of"
_FROM_KALDI = "from-kaldi"


def list_audio(
    source: SourceSettings,
    table: Path,
    left_out: Path,
    state: str | None = None,
    memory: Path | None = None,
) -> None:
    """List a folder, Kaldi data directory or table, and record its files' checksums."""
    listing = list_source(source, cache=memory)
    if state and memory:
        record_checksums(listing.utterances, state, memory, source.path)
    if os.path.lexists(Path(source.path, "wav.scp")):
        write_text(table.with_name(_FROM_KALDI), "")
    else:
        table.with_name(_FROM_KALDI).unlink(missing_ok=True)
    _write(_relabelled(listing, source.labels), state, table, left_out)
    logger.info("%s: %d utterances", source.path, len(listing.utterances))


def is_from_kaldi(table: Path) -> bool:
    """Return whether `list_audio` made this table from a Kaldi data directory."""
    return table.with_name(_FROM_KALDI).exists()


def locations_digest(listing: Listing) -> str:
    """Hash the parts of a listing that do not affect features: paths and files left out."""
    asked = [MIX] if any(each.audio.mix_is_wanted for each in listing.utterances) else []
    return digest([each.audio.location for each in listing.utterances], listing.left_out, *asked)


def follow_moved_audio(
    source: SourceSettings, places: str, state: str | None, table: Path, left_out: Path
) -> None:
    """Update the tables after audio has moved, keeping their times so that nothing is rerun."""
    noted = table.with_name(_AS_OF)
    if not (table.exists() and left_out.exists() and noted.exists()):
        return
    if noted.read_text() != digest(places, state):
        ages = {path: path.stat() for path in (table, left_out)}
        try:
            _write(_relabelled(list_source(source), source.labels), state, table, left_out)
        finally:
            for path, age in ages.items():
                os.utime(path, ns=(age.st_atime_ns, age.st_mtime_ns))
        write_text(noted, digest(places, state))


def _relabelled(listing: Listing, labels: str | None) -> Listing:
    if not labels:
        return listing
    speakers = {row["utterance"]: row["speaker"] for row in read_tsv(Path(labels))}
    if lacking := next((each for each in listing.utterances if each.id not in speakers), None):
        raise InputError(f"{labels}: lacks '{lacking.id}'. Delete it and repeat the command.")
    utterances = [replace(each, speaker=speakers[each.id]) for each in listing.utterances]
    return replace(listing, utterances=utterances)


def _write(listing: Listing, state: str | None, table: Path, left_out: Path) -> None:
    write_utterances(table, listing.utterances)
    write_tsv(left_out, SKIPPED_COLUMNS, listing.left_out)
    write_stamps(table, scan_files(listing.utterances).stamps if state else [])
    write_text(table.with_name(_AS_OF), digest(locations_digest(listing), state))
