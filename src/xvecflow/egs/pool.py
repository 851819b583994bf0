"""The stored utterances that a model trains on, in an order that sharding does not affect."""

import hashlib
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from xvecflow.config.egs import EgsSettings
from xvecflow.egs.sampler import NO_SPEAKER
from xvecflow.errors import InputError
from xvecflow.features.store import Shard, speaker_at_speed

logger = logging.getLogger(__name__)

_MAX_HELD_OUT_FRACTION = 0.05

# Names are held as numbers: seven million rows of strings would take gigabytes.
# A `person` at each speed is a separate speaker.
_ROW = np.dtype(
    [
        *[(name, np.int32) for name in ("person", "shard", "entry", "frames")],
        *[(name, np.uint64) for name in ("utterance", "corruption")],
        ("speed", np.float64),
    ]
)
Rows = NDArray[np.void]


@dataclass(frozen=True)
class Pool:
    """Each array has one value per utterance or augmented copy, sorted by speaker."""

    shard: NDArray[np.int32]
    entry: NDArray[np.int32]
    frames: NDArray[np.int64]
    speaker: NDArray[np.int32]
    held_out: NDArray[np.bool_]
    speaker_names: list[str]
    left_out: dict[str, int]
    """How many utterances each filter removed."""


def build_pool(
    shards: Sequence[Shard],
    chosen: Sequence[NDArray[np.bool_]],
    settings: EgsSettings,
    unlabelled: bool = False,
) -> Pool:
    """`chosen` has a mask for each clean shard. Those come first, and their copies follow.

    With `unlabelled`, utterances may lack a speaker, and one speaker is enough.
    """
    rows, people = _read_rows(shards)
    originals = sum(map(len, chosen))
    wanted = rows["utterance"][:originals][np.concatenate(chosen)]
    rows = rows[np.isin(rows["utterance"], wanted)]
    rows = rows[np.lexsort([rows[key] for key in ("corruption", "utterance", "speed", "person")])]
    rows, left_out = _filter(rows, settings)
    if not (unlabelled and len(rows)):
        _require_speakers([people[person] for person in np.unique(rows["person"])], left_out)
    starts = _speaker_starts(rows)
    # The empty name sorts first, so the rows before the first named speaker get NO_SPEAKER.
    named = starts & (rows["person"] != (0 if people[0] == "" else -1))
    return Pool(
        shard=rows["shard"].copy(),
        entry=rows["entry"].copy(),
        frames=rows["frames"].astype(np.int64),
        speaker=np.cumsum(named, dtype=np.int32) + np.int32(NO_SPEAKER),
        held_out=_hold_out(rows, starts, settings),
        speaker_names=[
            speaker_at_speed(people[person], speed)
            for person, speed in rows[named][["person", "speed"]].tolist()
        ],
        left_out=left_out,
    )


def _read_rows(shards: Sequence[Shard]) -> tuple[Rows, list[str]]:
    rows = np.empty(sum(map(len, shards)), _ROW)
    people = sorted({speaker for shard in shards for speaker in shard.speakers})
    numbers = {name: number for number, name in enumerate(people)}
    sources = list(dict.fromkeys(shard.source for shard in shards))
    first = 0
    for number, shard in enumerate(shards):
        part, first = rows[first : first + len(shard)], first + len(shard)
        part["shard"], part["entry"] = number, np.arange(len(shard))
        part["frames"], part["speed"] = shard.frames, shard.speeds
        part["person"] = [numbers[speaker] for speaker in shard.speakers]
        # Two datasets may use the same utterance id.
        part["utterance"] = _hashes(shard.utterances) + np.uint64(sources.index(shard.source))
        part["corruption"] = _hashes(shard.corruptions)
    return rows, people


def _hashes(names: Iterable[str]) -> NDArray[np.uint64]:
    encoded = (name.encode("utf-8", "surrogatepass") for name in names)
    joined = b"".join(hashlib.blake2b(name, digest_size=8).digest() for name in encoded)
    return np.frombuffer(joined, dtype="<u8")


def _speaker_starts(rows: Rows) -> NDArray[np.bool_]:
    """Mark the first row of each speaker, counting each speed as another."""
    starts = np.ones(len(rows), dtype=np.bool_)
    starts[1:] = (np.diff(rows["person"]) != 0) | (np.diff(rows["speed"]) != 0)
    return starts


def _filter(rows: Rows, settings: EgsSettings) -> tuple[Rows, dict[str, int]]:
    long_enough = rows["frames"] >= settings.min_utterance_frames
    speaker = np.cumsum(_speaker_starts(rows))
    kept = long_enough & (
        np.bincount(speaker, long_enough)[speaker] >= settings.min_speaker_utterances
    )
    counts = {"min_utterance_frames": ~long_enough, "min_speaker_utterances": long_enough & ~kept}
    left_out = {setting: int(mask.sum()) for setting, mask in counts.items() if mask.any()}
    for setting, count in left_out.items():
        logger.warning("egs.%s leaves out %d utterances and copies", setting, count)
    return rows[kept] if left_out else rows, left_out


def _require_speakers(people: list[str], left_out: dict[str, int]) -> None:
    if "" in people:
        raise InputError(
            "Some of the training data has no speaker; see utterances.tsv in results/data/. "
            "Put each file in a folder named for its speaker."
        )
    if len(people) < 2:
        fix = " and ".join(f"egs.{setting}" for setting in left_out)
        raise InputError(
            f"The training data has usable speech of {len(people)} speaker(s), and training needs "
            + (f"2. Lower {fix}, or add speakers." if fix else "2. See skipped.tsv, or add more.")
        )


def _hold_out(rows: Rows, starts: NDArray[np.bool_], settings: EgsSettings) -> NDArray[np.bool_]:
    """Choose the held-out utterances, leaving every speaker something to train on."""
    utterances = rows["utterance"]
    originals = utterances[(rows["speed"] == 1) & (rows["corruption"] == _hashes([""])[0])]
    wanted = min(settings.heldout_utterances, max(1, int(len(originals) * _MAX_HELD_OUT_FRACTION)))
    spare = originals[~np.isin(originals, utterances[starts])]
    return np.isin(
        utterances, np.random.default_rng([settings.seed, 2]).permutation(spare)[:wanted]
    )
