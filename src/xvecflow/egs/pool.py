"""The stored utterances that a model trains on, in an order that sharding does not affect."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xvecflow.config.egs import EgsSettings
from xvecflow.corpus.selection import Member
from xvecflow.errors import InputError
from xvecflow.features.store import Shard
from xvecflow.formats.digests import digest

logger = logging.getLogger(__name__)

_MOST_HELD_OUT = 0.05


class _Row(NamedTuple):
    speaker: str
    speed: float
    utterance: str
    corruption: str
    source: str
    frames: int
    shard: int
    entry: int

    @property
    def target(self) -> tuple[str, float]:
        return self.speaker, self.speed

    @property
    def member(self) -> Member:
        return self.source, self.utterance

    @property
    def is_original(self) -> bool:
        return self.speed == 1 and not self.corruption


@dataclass(frozen=True)
class Pool:
    """A value per utterance or copy, sorted by speaker."""

    shard: NDArray[np.int32]
    entry: NDArray[np.int32]
    frames: NDArray[np.int64]
    speaker: NDArray[np.int32]
    held_out: NDArray[np.bool_]
    speaker_names: list[str]
    left_out: dict[str, int]
    """How many utterances each filter removed."""


def build_pool(shards: Sequence[Shard], chosen: set[Member], settings: EgsSettings) -> Pool:
    rows, left_out = _filter(sorted(_rows(shards, chosen)), settings)
    for setting, count in left_out.items():
        logger.warning("egs.%s leaves out %d utterances and copies", setting, count)
    people = len({row.speaker for row in rows})
    if people < 2:
        fix = " and ".join(f"egs.{setting}" for setting in left_out)
        raise InputError(
            f"The training data has usable speech of {people} speaker(s), and training needs 2. "
            + (f"Lower {fix}, or add speakers." if fix else "Add speakers, or see skipped.tsv.")
        )
    numbers = {target: n for n, target in enumerate(dict.fromkeys(row.target for row in rows))}
    held = _hold_out(rows, settings)
    return Pool(
        shard=np.array([row.shard for row in rows], dtype=np.int32),
        entry=np.array([row.entry for row in rows], dtype=np.int32),
        frames=np.array([row.frames for row in rows], dtype=np.int64),
        speaker=np.array([numbers[row.target] for row in rows], dtype=np.int32),
        held_out=np.array([row.member in held for row in rows]),
        speaker_names=[name if speed == 1 else f"sp{speed:g}-{name}" for name, speed in numbers],
        left_out=left_out,
    )


def _rows(shards: Sequence[Shard], chosen: set[Member]) -> list[_Row]:
    rows = []
    for number, shard in enumerate(shards):
        names = zip(
            shard.speakers, shard.speeds.tolist(), shard.utterances, shard.corruptions, strict=True
        )
        for entry, (name, frames) in enumerate(zip(names, shard.frames.tolist(), strict=True)):
            row = _Row(*name, shard.source, frames, number, entry)
            if row.member in chosen:
                rows.append(row)
    return rows


def _filter(rows: list[_Row], settings: EgsSettings) -> tuple[list[_Row], dict[str, int]]:
    long_enough = [row for row in rows if row.frames >= settings.min_utterance_frames]
    counts = Counter(row.target for row in long_enough)
    kept = [row for row in long_enough if counts[row.target] >= settings.min_speaker_utterances]
    left_out = {
        "min_utterance_frames": len(rows) - len(long_enough),
        "min_speaker_utterances": len(long_enough) - len(kept),
    }
    return kept, {setting: count for setting, count in left_out.items() if count}


def _hold_out(rows: list[_Row], settings: EgsSettings) -> set[Member]:
    """Choose utterances whose speakers, at every speed, keep something to train on."""
    originals = [row for row in rows if row.is_original]
    wanted = min(settings.heldout_utterances, max(1, int(len(originals) * _MOST_HELD_OUT)))
    # A speaker's first utterance at each speed is never held out.
    first = {row.target: row.member for row in reversed(rows)}
    protected = set(first.values())
    spare = [row.member for row in originals if row.member not in protected]
    spare.sort(key=lambda member: digest(settings.seed, member[1]))
    return set(spare[:wanted])
