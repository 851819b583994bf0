"""A source: one body of audio, whose features are computed once for all datasets that use it."""

import logging
from pathlib import Path

from xvecflow.config.base import Settings
from xvecflow.config.datasets import Part
from xvecflow.corpus.listing import list_dataset
from xvecflow.corpus.speaker_list import read_speakers
from xvecflow.corpus.split import split_speakers
from xvecflow.corpus.utterances import Listing
from xvecflow.errors import InputError

logger = logging.getLogger(__name__)


class SourceSettings(Settings):
    path: str
    allow_commands: bool = False
    channel: int | None = None
    """Counted from 1."""
    exclude_speakers: str | None = None
    part: Part | None = None


def list_source(source: SourceSettings, whole: Listing | None = None) -> Listing:
    """List a source. `whole` stands in for the files at its path, if they are yet to be made."""
    channel = None if source.channel is None else source.channel - 1
    listing = whole or list_dataset(
        Path(source.path), allow_commands=source.allow_commands, channel=channel
    )
    utterances, left_out = listing.utterances, listing.left_out
    if source.exclude_speakers:
        present = {utterance.speaker for utterance in utterances}
        excluded = speakers_to_exclude(Path(source.exclude_speakers), present)
        utterances = [utterance for utterance in utterances if utterance.speaker not in excluded]
    if source.part:
        try:
            utterances = split_speakers(utterances)[source.part]
        except InputError as error:
            raise InputError(f"{source.path}: {error}") from error
        # Files that could not be listed have no speaker, and are reported once.
        left_out = left_out if source.part == "train" else []
    return Listing(utterances, left_out)


def speakers_to_exclude(path: Path, present: set[str]) -> set[str]:
    excluded = set(read_speakers(path))
    if present <= excluded:
        raise InputError(f"{path}: excludes every speaker of its dataset. Check the file.")
    if excluded and present.isdisjoint(excluded):
        logger.warning(
            "%s excludes nobody: it has names like '%s', and the dataset like '%s'.",
            *(path, min(excluded), max(present)),
        )
    return excluded & present
