"""A source: one body of audio, whose features are computed once for all datasets that use it."""

import logging
from dataclasses import replace
from pathlib import Path

from xvecflow.config.base import Settings
from xvecflow.config.datasets import Channel, Part
from xvecflow.corpus.datasets.each_channel import split_channels
from xvecflow.corpus.datasets.kaldi_dir import recording_channels
from xvecflow.corpus.datasets.listing import list_dataset
from xvecflow.corpus.datasets.speaker_list import read_speakers
from xvecflow.corpus.datasets.split import split_speakers
from xvecflow.corpus.utterances import Listing
from xvecflow.errors import InputError

logger = logging.getLogger(__name__)


class SourceSettings(Settings):
    path: str
    allow_commands: bool = False
    channel: Channel | None = None
    """Counted from 1."""
    keep_mix: bool = False
    """With `each`: keep a recording's mix beside its channels."""
    channel_memory: str | None = None
    """With `each`: a file in which to remember how many channels each recording has."""
    exclude_speakers: str | None = None
    part: Part | None = None


def list_source(source: SourceSettings, whole: Listing | None = None) -> Listing:
    """List a source. `whole` stands in for the files at its path, if they are yet to be made."""
    channel = source.channel - 1 if isinstance(source.channel, int) else None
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
    if source.channel == "mix":
        utterances = [
            replace(each, audio=replace(each.audio, mix_is_wanted=True)) for each in utterances
        ]
    chosen = Listing(utterances, left_out)
    if source.channel != "each":
        return chosen
    # Last, since the cuts above go by the speaker labels that sides lose.
    named = recording_channels(Path(source.path))
    memory = Path(source.channel_memory) if source.channel_memory else None
    return split_channels(chosen, source.path, named, source.keep_mix, memory)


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
