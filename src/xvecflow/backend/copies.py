"""The augmented copies whose x-vectors a back end is trained on."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import compress
from pathlib import Path

from xvecflow.corpus.members import members
from xvecflow.corpus.selection import CopyChoice, Selection
from xvecflow.features.store import Shard
from xvecflow.formats.digests import digest


def choose_copies(shard: Shard, choice: CopyChoice, clean: Sequence[Path]) -> dict[int, str]:
    """Return the entries to extract, each with its speaker, in order.

    `clean` names the clean shards of `choice.within`, which decide what is in it.
    """
    utterances, speakers, corruptions = shard.utterances, shard.speakers, shard.corruptions
    wanted = _selected(choice.within, clean, shard.source) if choice.within else set(utterances)
    groups: dict[tuple[str, float], list[int]] = defaultdict(list)
    for entry, (utterance, speed) in enumerate(zip(utterances, shard.speeds.tolist(), strict=True)):
        if utterance in wanted and (speed == 1 or choice.other_speeds):
            groups[utterance, speed].append(entry)
    chosen = {}
    for (utterance, speed), entries in groups.items():
        if choice.per_utterance:
            # Drawn by name, so that sharding changes nothing.
            entries.sort(key=lambda entry: digest(utterance, speed, corruptions[entry]))
        for entry in entries[: choice.per_utterance]:
            chosen[entry] = speakers[entry] if speed == 1 else f"sp{speed:g}-{speakers[entry]}"
    return dict(sorted(chosen.items()))


def _selected(selection: Selection, clean: Sequence[Path], source: str) -> set[str]:
    shards = [Shard(path) for path in clean]
    return {
        utterance
        for shard, mask in zip(shards, members(selection, shards), strict=True)
        if shard.source == source
        for utterance in compress(shard.utterances, mask)
    }
