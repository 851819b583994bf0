"""Random features for the GPU benchmark, in a real store with real egs."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from xvecflow.config.egs import EgsSettings
from xvecflow.corpus.selection import Selection
from xvecflow.egs.batches import Batches
from xvecflow.egs.stage import make_egs
from xvecflow.features.store import Entry, write_shard
from xvecflow.models.xconfig.graph import Graph, build_graph

_NETWORKS = Path(__file__).resolve().parents[1] / "config" / "networks"
_SHARDS = 4


@dataclass(frozen=True)
class Workload:
    folder: Path
    dim: int = 80
    speakers: int = 6000
    batch_size: int = 128
    frames: int = 300
    """The mean chunk length. Lengths go from two thirds of it to four thirds."""
    lengths: int = 5
    steps: int = 30
    """In a timed round: a multiple of `lengths`."""
    utterances: int = 1700
    """To extract."""
    rounds: int = 5

    def write(self) -> None:
        random = np.random.default_rng(0)
        values = random.standard_normal((100 * self.frames, self.dim), np.float32)
        for number, path in enumerate(self._shards):
            with write_shard(path, "random", self.dim, "byte") as writer:
                for speaker in range(number, self.speakers, _SHARDS):
                    rows = values[random.integers(98 * self.frames) :][: 2 * self.frames]
                    writer.add(Entry(f"s{speaker}/0", f"s{speaker}", len(rows) / 100), rows)
                # The egs need some utterances to hold out.
                writer.add(Entry(f"s{speaker}/1", f"s{speaker}", len(rows) / 100), rows)
        settings = EgsSettings(
            min_frames=self.frames * 2 // 3,
            max_frames=self.frames * 4 // 3,
            lengths=self.lengths,
            passes=20,
        )
        make_egs(self._shards, [], self.folder / "egs", Selection(source="random"), settings)

    def batches(self) -> Batches:
        return Batches(self.folder / "egs", self._shards, self.batch_size)

    def graph(self, network: str) -> Graph:
        text = (_NETWORKS / f"{network}.xconfig").read_text()
        return build_graph(text, network, feat_dim=self.dim, num_targets=self.speakers)

    def recordings(self) -> list[NDArray[np.float32]]:
        """Seventeen lengths in turn: by default 4 to 20 seconds."""
        random, unit = np.random.default_rng(1), self.frames // 3
        values = random.standard_normal((1000 * unit, self.dim), np.float32)
        return [
            values[random.integers(980 * unit) :][: (4 + number % 17) * unit]
            for number in range(self.utterances)
        ]

    @property
    def _shards(self) -> list[Path]:
        return [self.folder / f"{number}.feats" for number in range(_SHARDS)]
