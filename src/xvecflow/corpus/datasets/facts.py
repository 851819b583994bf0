"""Summary statistics of a source, which the plan caches so that it need not list it again."""

import random
from pathlib import Path

from pydantic import BaseModel

from xvecflow.audio.source import AudioSource, split_offset
from xvecflow.corpus.datasets.fingerprint import fingerprint, scan_files
from xvecflow.corpus.datasets.stage import locations_digest
from xvecflow.corpus.utterances import Listing
from xvecflow.formats.digests import digest

# The length assumed for audio that cannot be read yet: about that of a VoxCeleb utterance.
TYPICAL_SECONDS = 8.0

_SAMPLE = 300


class Facts(BaseModel):
    """Statistics of one source. A field is None if the audio has not been listed."""

    fingerprint: str
    state: str | None = None
    """`FileScan.state` at the time of listing."""
    utterances: int | None = None
    speakers: list[str] | None = None
    unlabelled: str | None = None
    """The id of an utterance with no speaker, if there is one."""
    multichannel: int = 0
    """The number of multichannel utterances. It is counted only with `channel: each`."""
    whereabouts: str = ""
    """A hash of the audio's locations, from `locations_digest`."""
    left_out: str = ""
    """A hash of the ids that could not be listed."""
    seconds: float | None = None
    """The total duration, if the listing gives the end of every utterance."""
    file_bytes: int | None = None
    """The total size, if every utterance is a whole file."""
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
    """Return the facts of a listing, with the fingerprint and size of its files."""
    found = scan_files(listing.utterances)
    facts = facts_of_listing(listing, fingerprint(found, memory))
    facts.state = found.state
    audio = (each.audio for each in listing.utterances)
    if len(found.stamps) == facts.utterances and not any(
        each.is_command or each.start or each.end or split_offset(each.location)[1] is not None
        for each in audio
    ):
        facts.file_bytes = sum(max(stamp.size, 0) for stamp in found.stamps)
    return facts
