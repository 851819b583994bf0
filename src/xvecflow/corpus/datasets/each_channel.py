"""`channel: each`: making each channel of a recording a separate utterance."""

import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from operator import attrgetter
from pathlib import Path

from xvecflow.audio.source import AudioSource, UnusableAudio
from xvecflow.corpus.channels import side_id
from xvecflow.corpus.datasets.fingerprint import file_stamp, source_files
from xvecflow.corpus.utterances import Listing, Utterance
from xvecflow.errors import InputError
from xvecflow.formats.digests import digest
from xvecflow.formats.versioned import Format, read_json, write_json

logger = logging.getLogger(__name__)

CHANNEL_COUNTS_FORMAT = Format("channel-counts", 1)

_READERS = 4


def split_channels(
    listing: Listing,
    origin: str,
    named: Mapping[str, int],
    keep_mix: bool = False,
    memory: Path | None = None,
) -> Listing:
    """Split the utterances that name no channel. Those of mono audio stay exactly as they are.

    `named` gives the channel of some Kaldi recordings. `memory` caches the channel counts.
    """
    undecided = [each.audio for each in listing.utterances if each.audio.channel is None]
    counts = _channel_counts(undecided, origin, memory)
    utterances, sides, relabelled = [], 0, []
    for each in listing.utterances:
        count = counts[each.audio.location] if each.audio.channel is None else 1
        channel = named.get(each.session or each.id)
        sides += count > 1
        if count == 1:
            utterances.append(each)
        elif channel is not None:
            utterances.append(replace(each, audio=replace(each.audio, channel=channel)))
        else:
            utterances += [each] * keep_mix + [_side(each, number) for number in range(count)]
            relabelled += [each.id] if each.speaker else []
    if relabelled:
        logger.warning(
            "%s: %d recordings, such as '%s', have one speaker label and several channels, so "
            "their sides have no speaker. To label them, list them in a table with a column "
            "'channel'.",
            *(origin, len(relabelled), relabelled[0]),
        )
    utterances.sort(key=attrgetter("id"))
    _refuse_repeated_ids(utterances, origin)
    return Listing(utterances, listing.left_out, multichannel=sides)


def readable_channel_count(audio: AudioSource) -> int | None:
    """Return the number of channels, or None for unusable audio, which is skipped later."""
    # Imported here, since most plans open no audio.
    from xvecflow.audio.opening import channel_count

    with suppress(UnusableAudio):
        return channel_count(audio)
    return None


def _side(whole: Utterance, channel: int) -> Utterance:
    audio = replace(whole.audio, channel=channel)
    return Utterance(side_id(whole.id, channel), "", whole.session, audio)


def _refuse_repeated_ids(ordered: Sequence[Utterance], origin: str) -> None:
    for first, second in pairwise(ordered):
        if first.id == second.id:
            raise InputError(
                f"{origin}: '{first.id}' is both an id of its own and that of another "
                "utterance's channel. Rename or remove one."
            )


def _channel_counts(
    audios: Sequence[AudioSource], origin: str, memory: Path | None
) -> dict[str, int]:
    """Count the channels at each location, reading only the files that have changed."""
    known: dict[str, int | None] = {}
    with suppress(InputError):
        known = read_json(memory, CHANNEL_COUNTS_FORMAT)["counts"] if memory else {}
    distinct = {audio.location: audio for audio in audios}
    keys = {
        location: digest(location, [file_stamp(path) for path in source_files(audio)])
        for location, audio in distinct.items()
    }
    new = [audio for location, audio in distinct.items() if not known.get(keys[location])]
    if commands := sum(audio.is_command for audio in new):
        logger.warning("%s: running %d commands once, to count their channels.", origin, commands)
    with ThreadPoolExecutor(_READERS) as readers:
        found = zip(new, readers.map(readable_channel_count, new), strict=True)
        fresh = {keys[audio.location]: count for audio, count in found}
    counts = {key: fresh.get(key) or known.get(key) for key in keys.values()}
    if memory and counts != known:
        write_json(memory, CHANNEL_COUNTS_FORMAT, {"counts": counts})
    return {location: counts[key] or 1 for location, key in keys.items()}
