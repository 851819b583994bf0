"""What a clustering method is given."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from xvecflow.backend.backend import Backend
from xvecflow.backend.cosine import Cosine
from xvecflow.diarization.clustering.labels import Vectors, blocks, directions
from xvecflow.diarization.clustering.stages import MOST_AT_ONCE, link_vectors
from xvecflow.diarization.count import SpeakerCount
from xvecflow.diarization.tree import Tree

# Chosen on development conversations: see docs/diarization.md.
_SHARE_OF_NEIGHBOURS, _NEIGHBOUR_QUANTILE = 0.6, 0.75


@dataclass(frozen=True)
class Task:
    """The arguments of `cluster_vectors`. There are more rows than `count.least`."""

    vectors: Vectors
    backend: Backend
    count: SpeakerCount
    threshold: float | None
    apart: int

    @cached_property
    def same_voice_cosine(self) -> float | None:
        """How alike one voice is in this recording, or None if no two rows are apart.

        Windows that follow each other without overlap are mostly one person's.
        """
        earlier, later = self.vectors[: -self.apart], self.vectors[self.apart :]
        cosines = [
            np.vecdot(
                directions(self.backend, earlier[rows]), directions(self.backend, later[rows])
            )
            for rows in blocks(len(later), MOST_AT_ONCE)
        ]
        if not cosines:
            return None
        return float(np.quantile(np.concatenate(cosines), _NEIGHBOUR_QUANTILE))

    def linked(self, share: float = _SHARE_OF_NEIGHBOURS) -> tuple[Tree, int]:
        """Return the tree of average linkage, and how many clusters the threshold leaves.

        Strangers' cosines lie around 0, so the recording's own threshold is a `share` of one
        voice's cosine. PLDA's scores have no such fixed point.
        """
        if self.threshold is not None:
            tree = link_vectors(self.backend, self.vectors)
            return tree, tree.count_at(self.threshold)
        tree = link_vectors(replace(self.backend, scorer=Cosine()), self.vectors)
        alike = self.same_voice_cosine
        return tree, tree.count_at(-math.inf if alike is None else share * alike)
