"""A dataset as a choice among the utterances of its sources."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from xvecflow.config.base import Settings


class Selection(Settings):
    """One source, or the union of other selections, with optional cuts."""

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


class Holder(Protocol):
    """Clean utterances of one source: a shard of features or of x-vectors."""

    @property
    def source(self) -> str: ...
    @property
    def utterances(self) -> Sequence[str]: ...
    @property
    def speakers(self) -> Sequence[str]: ...
    @property
    def seconds(self) -> Iterable[float]: ...


Member = tuple[str, str]
"""A source and the id of an utterance in it."""


def members(selection: Selection, holders: Sequence[Holder]) -> set[Member]:
    return set(_select(selection, holders))


def _select(selection: Selection, holders: Sequence[Holder]) -> dict[Member, tuple[str, float]]:
    found = dict(_candidates(selection, holders))
    if selection.exclude_speakers:
        excluded = set(selection.exclude_speakers)
        found = {member: facts for member, facts in found.items() if facts[0] not in excluded}
    if selection.longest is not None:
        ranked = sorted(found, key=lambda member: (-found[member][1], member[1]))
        found = {member: found[member] for member in ranked[: selection.longest]}
    return found


def _candidates(
    selection: Selection, holders: Sequence[Holder]
) -> Iterator[tuple[Member, tuple[str, float]]]:
    for part in selection.parts:
        yield from _select(part, holders).items()
    for holder in holders:
        if holder.source == selection.source:
            facts = zip(holder.speakers, holder.seconds, strict=True)
            for name, fact in zip(holder.utterances, facts, strict=True):
                yield (holder.source, name), fact
