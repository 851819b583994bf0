"""The size of each step's batch, and how many chunks came before it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BatchSizes:
    first: int
    changes: tuple[tuple[int, int], ...] = ()
    """In order: a step, and the size from that step on."""

    def at(self, step: int) -> int:
        return next((size for start, size in self.changes[::-1] if start <= step), self.first)

    def chunks_before(self, step: int, every: int = 1) -> int:
        """Count the chunks of the steps `step - every`, `step - 2 * every` and so on."""
        chunks, previous = 0, 0
        for start, size in ((0, self.first), *self.changes):
            chunks += (size - previous) * (max(step - start, 0) // every)
            previous = size
        return chunks
