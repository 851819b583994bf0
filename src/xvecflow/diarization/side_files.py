"""Where the x-vectors of one side of a diarized trial list are."""

from pathlib import Path

from xvecflow.config.base import Settings
from xvecflow.corpus.selection import Selection


class SideFiles(Settings):
    """One side's embedding files: `candidates` if it is diarized, or else its x-vector `shards`."""

    dataset: Selection = Selection()
    shards: tuple[Path, ...] = ()
    candidates: tuple[Path, ...] = ()
    windows: tuple[Path, ...] = ()
    speech: tuple[Path, ...] = ()
    """With `windows`, only for assisted enrollment."""

    @property
    def files(self) -> tuple[Path, ...]:
        return self.shards + self.candidates + self.windows + self.speech
