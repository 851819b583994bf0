"""Which stored utterances a selection takes."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from xvecflow.corpus.selection import Selection


class Holder(Protocol):
    """Clean utterances of one source: a shard of features or of x-vectors."""

    @property
    def source(self) -> str: ...
    @property
    def utterances(self) -> Sequence[str]: ...
    @property
    def speakers(self) -> Sequence[str]: ...
    @property
    def seconds(self) -> NDArray[np.float64]: ...


def members(selection: Selection, holders: Sequence[Holder]) -> list[NDArray[np.bool_]]:
    """Return a mask for each holder. No utterance may be in two of them."""
    masks = [np.full(len(each.seconds), each.source == selection.source) for each in holders]
    for part in selection.parts:
        masks = [a | b for a, b in zip(masks, members(part, holders), strict=True)]
    if excluded := set(selection.exclude_speakers):
        for holder, mask in zip(holders, masks, strict=True):
            mask &= np.array([speaker not in excluded for speaker in holder.speakers], dtype=bool)
    if selection.longest is not None:
        _keep_longest(selection.longest, holders, masks)
    return masks


def _keep_longest(count: int, holders: Sequence[Holder], masks: list[NDArray[np.bool_]]) -> None:
    seconds = np.concatenate(
        [each.seconds[mask] for each, mask in zip(holders, masks, strict=True)]
    )
    if len(seconds) <= count:
        return
    shortest = np.partition(seconds, -count)[-count]
    # Ids break ties, so that sharding does not.
    tied = []
    for number, (holder, mask) in enumerate(zip(holders, masks, strict=True)):
        if len(rows := np.flatnonzero(mask & (holder.seconds == shortest))):
            ids = holder.utterances
            tied += [(ids[row], number, row) for row in rows.tolist()]
        mask &= holder.seconds > shortest
    for _, number, row in sorted(tied)[: count - np.count_nonzero(seconds > shortest)]:
        masks[number][row] = True
