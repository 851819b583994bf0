"""`channel: each`: making each channel of a recording a separate utterance."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from operator import attrgetter
from pathlib import Path

from xvecflow.audio.source import AudioSource, UnusableAudio
from xvecflow.corpus.channels import side_id
from xvecflow.corpus.datasets.headers import count_once
from xvecflow.corpus.utterances import Listing, Utterance
from xvecflow.errors import InputError
from xvecflow.formats.versioned import Format

logger = logging.getLogger(__name__)

CHANNEL_COUNTS_FORMAT = Format("channel-counts", 1)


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
    counts = count_once(
        undecided, readable_channel_count, origin, "channels", memory, CHANNEL_COUNTS_FORMAT
    )
    utterances, sides, relabelled = [], 0, []
    for each in listing.utterances:
        count = (counts[each.audio.location] or 1) if each.audio.channel is None else 1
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
