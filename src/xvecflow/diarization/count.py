"""How many people may speak in a recording."""

from typing import NamedTuple, Self


class SpeakerCount(NamedTuple):
    """Known, bounded, or with the defaults left to the estimate."""

    least: int = 1
    most: int | None = None

    @classmethod
    def of(cls, exactly: int | None, least: int | None = None, most: int | None = None) -> Self:
        return cls(exactly or least or 1, exactly or most)

    @property
    def known(self) -> int | None:
        return self.most if self.least == self.most else None

    def clip(self, estimate: int) -> int:
        return max(self.least, min(estimate, self.most or estimate))
