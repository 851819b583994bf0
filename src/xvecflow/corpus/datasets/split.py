"""Splitting one labelled dataset by speaker into train, dev and test."""

import hashlib
import logging
from collections import Counter
from collections.abc import Sequence

from xvecflow.config.datasets import Part
from xvecflow.corpus.utterances import Utterance
from xvecflow.errors import InputError

logger = logging.getLogger(__name__)

PARTS: tuple[Part, ...] = ("train", "dev", "test")
MIN_SPEAKERS = 2
"""The minimum number of speakers in each part."""
MAX_HELD_OUT = 100
"""The maximum number of speakers in dev, and likewise in test."""

_OWN_SETS = "or give separate datasets for training and testing"


def split_speakers(utterances: Sequence[Utterance]) -> dict[Part, list[Utterance]]:
    """Hold out about a tenth of the speakers for dev and a tenth for test.

    The choice follows a hash of the names. Speakers with several utterances and sessions are held
    out first, so a new file changes the split only if it gives a speaker a second of either.
    """
    counts = Counter(u.speaker for u in utterances if u.speaker)
    sessions = Counter(speaker for speaker, _ in {(u.speaker, u.session) for u in utterances})
    _refuse_impossible(counts)
    size = _held_out_size(counts)

    def preference(part: Part, speaker: str) -> tuple[bool, bool, bytes]:
        digest = hashlib.sha256(f"{part}/{speaker}".encode("utf-8", "surrogateescape")).digest()
        return counts[speaker] < 2, sessions[speaker] < 2, digest

    # Each part has its own order, so a newcomer displaces one speaker rather than shifting all.
    held_out: tuple[Part, ...] = ("test", "dev")
    queues = {part: iter(sorted(counts, key=lambda s: preference(part, s))) for part in held_out}
    chosen: dict[str, Part] = {}
    for part in held_out * size:
        chosen[next(speaker for speaker in queues[part] if speaker not in chosen)] = part

    parts: dict[Part, list[Utterance]] = {part: [] for part in PARTS}
    for utterance in utterances:
        if utterance.speaker:
            parts[chosen.get(utterance.speaker, "train")].append(utterance)
    if unlabelled := [u.id for u in utterances if not u.speaker]:
        logger.warning(
            "%d utterances, such as '%s', have no speaker and are left out of the split.",
            *(len(unlabelled), unlabelled[0]),
        )
    return parts


def keep_parts(utterances: Sequence[Utterance], parts: Sequence[Part]) -> list[Utterance]:
    """Return the utterances of some parts of the split, in their order."""
    split = split_speakers(utterances)
    speakers = {each.speaker for part in parts for each in split[part]}
    return [each for each in utterances if each.speaker in speakers]


def _held_out_size(counts: Counter[str]) -> int:
    # Only speakers with several utterances count, so that training keeps most of those too.
    tenth = (sum(count > 1 for count in counts.values()) + 5) // 10
    small_corpus = min(4, len(counts) // 6)
    return min(MAX_HELD_OUT, max(MIN_SPEAKERS, small_corpus, tenth))


def _refuse_impossible(counts: Counter[str]) -> None:
    needed = MIN_SPEAKERS * len(PARTS)
    if not counts:
        cause = (
            "it has no speaker labels. Put each speaker's files in a folder of their own or, to "
            "train on it with a teacher, set 'trials: {}'"
        )
    elif len(counts) < needed:
        cause = (
            f"that takes at least {needed} speakers, and it has {len(counts)} "
            f"({', '.join(sorted(counts))}). In a folder, each subfolder is one speaker. "
            f"Add speakers, {_OWN_SETS}"
        )
    elif sum(count > 1 for count in counts.values()) < 2:
        cause = (
            "dev and test each need a speaker with two or more utterances. "
            f"Add recordings, {_OWN_SETS}"
        )
    else:
        return
    raise InputError(f"Cannot split the dataset into train, dev and test: {cause}.")
