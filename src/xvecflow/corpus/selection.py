"""A dataset defined as a selection from the utterances of one or more sources."""

from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from xvecflow.config.base import Settings


class Selection(Settings):
    """One source, or the union of other selections, optionally filtered."""

    source: str | None = None
    parts: tuple["Selection", ...] = ()
    exclude_speakers: tuple[str, ...] = ()
    longest: int | None = None

    @staticmethod
    def union(parts: Iterable["Selection"]) -> "Selection":
        distinct = sorted(set(parts), key=lambda part: part.model_dump_json(exclude_defaults=True))
        return distinct[0] if len(distinct) == 1 else Selection(parts=tuple(distinct))

    def sources(self) -> list[str]:
        if self.source:
            return [self.source]
        return list(dict.fromkeys(source for part in self.parts for source in part.sources()))

    @property
    def max_utterances(self) -> int | None:
        """The upper bound that `longest` puts on the number of utterances, if any."""
        bounds = [part.max_utterances for part in self.parts]
        of_parts = sum(filter(None, bounds)) if all(bounds) else None
        return min(filter(None, (self.longest, of_parts)), default=None)

    @property
    def has_filters(self) -> bool:
        return bool(self.exclude_speakers or self.longest or any(p.has_filters for p in self.parts))


class CopyChoice(Settings):
    """A choice among the augmented copies of a source."""

    other_speeds: bool = False
    per_utterance: int | None = None
    """At most this many at each speed."""
    within: Selection | None = None
    """Take only the copies of this selection's utterances."""


class StoredUtterances(Protocol):
    """A shard of features or x-vectors, which holds unaugmented utterances of one source."""

    @property
    def source(self) -> str: ...
    @property
    def utterances(self) -> Sequence[str]: ...
    @property
    def speakers(self) -> Sequence[str]: ...
    @property
    def seconds(self) -> NDArray[np.float64]: ...


def selected_rows(
    selection: Selection, shards: Sequence[StoredUtterances]
) -> list[NDArray[np.bool_]]:
    """Return a mask of the selected utterances for each shard. The shards must be disjoint."""
    masks = [np.full(len(each.seconds), each.source == selection.source) for each in shards]
    for part in selection.parts:
        masks = [a | b for a, b in zip(masks, selected_rows(part, shards), strict=True)]
    if excluded := set(selection.exclude_speakers):
        for shard, mask in zip(shards, masks, strict=True):
            mask &= np.array([speaker not in excluded for speaker in shard.speakers], dtype=bool)
    if selection.longest is not None:
        _keep_longest(selection.longest, shards, masks)
    return masks


def _keep_longest(
    count: int, shards: Sequence[StoredUtterances], masks: list[NDArray[np.bool_]]
) -> None:
    seconds = np.concatenate([each.seconds[mask] for each, mask in zip(shards, masks, strict=True)])
    if len(seconds) <= count:
        return
    shortest = np.partition(seconds, -count)[-count]
    # Break ties by id, so that the result does not depend on the sharding.
    tied = []
    for number, (shard, mask) in enumerate(zip(shards, masks, strict=True)):
        if len(rows := np.flatnonzero(mask & (shard.seconds == shortest))):
            ids = shard.utterances
            tied += [(ids[row], number, row) for row in rows.tolist()]
        mask &= shard.seconds > shortest
    for _, number, row in sorted(tied)[: count - np.count_nonzero(seconds > shortest)]:
        masks[number][row] = True
