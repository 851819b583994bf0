"""The name of a system. It has its own module so that the plan can import it quickly."""

from typing import NamedTuple


class SystemName(NamedTuple):
    """A model, one of its embedding layers and a back end: what a row of metrics.tsv is about."""

    model: str
    layer: str
    backend: str

    def path(self, pattern: str, trials: str = "") -> str:
        """Fill in a path pattern with these names, and that of a trial list."""
        return pattern.format(**self._asdict(), trials=trials)
