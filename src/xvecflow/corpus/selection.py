"""A dataset as a choice among the utterances of its sources."""

from collections.abc import Iterable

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

    @property
    def most_utterances(self) -> int | None:
        """The bound that `longest` sets, if any."""
        bounds = [part.most_utterances for part in self.parts]
        of_parts = sum(filter(None, bounds)) if all(bounds) else None
        return min(filter(None, (self.longest, of_parts)), default=None)

    @property
    def has_cuts(self) -> bool:
        return bool(self.exclude_speakers or self.longest or any(p.has_cuts for p in self.parts))


class CopyChoice(Settings):
    """Some of a source's augmented copies."""

    other_speeds: bool = False
    per_utterance: int | None = None
    """At most this many at each speed."""
    within: Selection | None = None
    """Only those of this dataset's utterances."""
