"""Overlapping windows over a recording's speech frames."""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from xvecflow.config.diarization import DiarizationSettings
from xvecflow.config.features import FeatureSettings

Indexes = NDArray[np.int64]


class Spacing(NamedTuple):
    """In frames."""

    length: int
    shift: int

    @classmethod
    def of(cls, settings: DiarizationSettings, features: FeatureSettings) -> Self:
        rate = features.sample_rate / features.shift_samples
        return cls(max(1, round(settings.window * rate)), max(1, round(settings.shift * rate)))


class Windows:
    """The last window ends with the speech, and speech shorter than a window is one."""

    def __init__(self, frames: int, spacing: Spacing) -> None:
        last = max(0, frames - spacing.length)
        # A window that would all but repeat the last is left out, if that leaves no gap.
        nearest = min(spacing.shift // 2, spacing.length - spacing.shift)
        regular = np.arange(0, max(1, last - nearest), spacing.shift)
        self.starts: Indexes = np.union1d(regular, [last])
        self.ends: Indexes = np.minimum(self.starts + spacing.length, frames)
        middles = (self.starts[1:] + self.ends[:-1] + 1) // 2
        self.edges: Indexes = np.concatenate([[0], middles, [frames]])
        """Window n speaks for the frames from edge n to the next: those nearest its centre."""

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def cuts(self) -> Indexes:
        """The bounds of the pieces of which every window, and every cluster's speech, is made."""
        return np.unique(np.concatenate([self.starts, self.ends, self.edges]))

    def pieces_of_windows(self) -> list[Indexes]:
        return list(map(np.arange, *np.searchsorted(self.cuts, [self.starts, self.ends])))

    def pieces_of_cluster(self, members: NDArray[np.bool_]) -> Indexes:
        return np.flatnonzero(members[np.searchsorted(self.edges, self.cuts[:-1], "right") - 1])

    def share_of(self, members: NDArray[np.bool_]) -> float:
        return float(np.diff(self.edges) @ members / self.edges[-1])
