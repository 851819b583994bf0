"""Random features for the GPU benchmark, in a real store with real egs."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from xvecflow.config.egs import EgsSettings
from xvecflow.corpus.selection import Selection
from xvecflow.egs.batches import Batches
from xvecflow.egs.stage import make_egs
from xvecflow.features.store import Entry, write_shard
from xvecflow.models.embedder import Embedder
from xvecflow.models.registry import describe_network
from xvecflow.models.weights import build_network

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
    seconds: float = 0.5
    """The least time of a round of training."""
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

    def network(self, name: str) -> Embedder:
        spec = describe_network(name, {}, self.dim, False, _NETWORKS, self.folder / "probes")
        return build_network(spec.with_classes(self.speakers))

    def recordings(self, any_length: bool) -> Iterator[list[NDArray[np.float32]]]:
        """Yield each round's: by default of 4 to 20 s, in whole seconds unless `any_length`."""
        random, unit = np.random.default_rng(1), self.frames // 3
        values = random.standard_normal((1000 * unit, self.dim), np.float32)
        while True:
            whole = (4 + np.arange(self.utterances) % 17) * unit
            lengths = random.integers(4 * unit, 20 * unit, len(whole)) if any_length else whole
            starts = random.integers(980 * unit, size=len(whole))
            yield [values[start:][:length] for start, length in zip(starts, lengths, strict=True)]

    @property
    def _shards(self) -> list[Path]:
        return [self.folder / f"{number}.feats" for number in range(_SHARDS)]
