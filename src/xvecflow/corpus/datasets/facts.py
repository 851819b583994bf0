"""The little that planning needs to know of a body of audio, so that it need not list it again."""

import random
from pathlib import Path

from pydantic import BaseModel

from xvecflow.audio.source import AudioSource
from xvecflow.corpus.datasets.fingerprint import fingerprint, scan_files
from xvecflow.corpus.datasets.stage import locations_digest
from xvecflow.corpus.utterances import Listing
from xvecflow.formats.digests import digest

# For audio of which nothing can be read yet: about a VoxCeleb utterance.
TYPICAL_SECONDS = 8.0

_SAMPLE = 300


class Facts(BaseModel):
    """What is None is unknown, because the audio has not been listed."""

    fingerprint: str
    state: str | None = None
    """Of the files, when they were looked at."""
    utterances: int | None = None
    speakers: list[str] | None = None
    unlabelled: str | None = None
    """The id of an utterance with no speaker, if there is one."""
    multichannel: int = 0
    """How many utterances have several channels. Only `channel: each` looks."""
    whereabouts: str = ""
    left_out: str = ""
    """A hash of the ids that could not be listed."""
    seconds: float | None = None
    """In all, where the listing gives every utterance's end."""
    file_bytes: int | None = None
    """In all, where every utterance is a whole file."""
    sample: list[AudioSource] = []


def facts_of_listing(listing: Listing, name: str) -> Facts:
    utterances = listing.utterances
    lengths = [each.audio.end - each.audio.start for each in utterances if each.audio.end]
    sample = random.Random(0).sample(utterances, min(_SAMPLE, len(utterances)))
    return Facts(
        fingerprint=name,
        utterances=len(utterances),
        speakers=sorted({each.speaker for each in utterances} - {""}),
        unlabelled=next((each.id for each in utterances if not each.speaker), None),
        multichannel=listing.multichannel,
        whereabouts=locations_digest(listing),
        left_out=digest([row[0] for row in listing.left_out]),
        seconds=sum(lengths) if len(lengths) == len(utterances) else None,
        sample=[each.audio for each in sample],
    )


def scan_audio(listing: Listing, memory: Path) -> Facts:
    """Add what the files' sizes and times say."""
    found = scan_files(listing.utterances)
    facts = facts_of_listing(listing, fingerprint(found, memory))
    facts.state = found.state
    audio = (each.audio for each in listing.utterances)
    if len(found.stamps) == facts.utterances and not any(
        each.is_command or each.start or each.end for each in audio
    ):
        facts.file_bytes = sum(max(stamp.size, 0) for stamp in found.stamps)
    return facts
