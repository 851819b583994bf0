"""Where the x-vectors of one side of a diarized trial list are."""

from pathlib import Path

from xvecflow.config.base import Settings
from xvecflow.corpus.selection import Selection


class SideFiles(Settings):
    """`candidates` if the side is diarized, and else the `shards` of `dataset`."""

    dataset: Selection = Selection()
    shards: tuple[Path, ...] = ()
    candidates: tuple[Path, ...] = ()
    windows: tuple[Path, ...] = ()
    speech: tuple[Path, ...] = ()
    """With `windows`, only for assisted enrollment."""

    @property
    def files(self) -> tuple[Path, ...]:
        return self.shards + self.candidates + self.windows + self.speech
