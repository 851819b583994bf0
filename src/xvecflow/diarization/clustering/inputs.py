"""The input of every clustering method, and the thresholds that a recording sets for itself."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from xvecflow.backend.backend import Backend
from xvecflow.backend.cosine import Cosine
from xvecflow.diarization.clustering.labels import SpeakerCount, Vectors, blocks, directions
from xvecflow.diarization.clustering.linkage import MOST_AT_ONCE, Tree, link_vectors

# Chosen on development conversations: see docs/diarization.md.
_SHARE_OF_NEIGHBOURS, _NEIGHBOUR_QUANTILE = 0.6, 0.75
_DIFFERENT_VOICE_QUANTILE, _SAMPLED_WINDOWS = 0.1, 500


@dataclass(frozen=True)
class ClusteringInput:
    """The arguments of `cluster_vectors`. There are more rows than `count.least`."""

    vectors: Vectors
    backend: Backend
    count: SpeakerCount
    threshold: float | None
    non_overlap_lag: int

    @cached_property
    def same_voice_cosine(self) -> float | None:
        """The usual cosine between two windows of one speaker, or None if all windows overlap.

        It is estimated from neighbouring windows that share no audio, which mostly have one
        speaker.
        """
        earlier, later = self.vectors[: -self.non_overlap_lag], self.vectors[self.non_overlap_lag :]
        cosines = [
            np.vecdot(
                directions(self.backend, earlier[rows]), directions(self.backend, later[rows])
            )
            for rows in blocks(len(later), MOST_AT_ONCE)
        ]
        if not cosines:
            return None
        return float(np.quantile(np.concatenate(cosines), _NEIGHBOUR_QUANTILE))

    @cached_property
    def different_voice_cosine(self) -> float:
        """The usual cosine between different speakers, estimated from the least similar windows.

        It is near 0, unless a shared room or microphone makes all x-vectors alike.
        """
        sample = self.vectors[:: max(1, len(self.vectors) // _SAMPLED_WINDOWS)]
        units = directions(self.backend, sample)
        cosines = (units @ units.T)[np.triu_indices(len(units), 1)]
        return max(0.0, float(np.quantile(cosines, _DIFFERENT_VOICE_QUANTILE)))

    def linkage_and_count(
        self, share: float = _SHARE_OF_NEIGHBOURS, floor: float = 0
    ) -> tuple[Tree, int]:
        """Return the tree of average linkage, and how many clusters the threshold leaves.

        With no threshold given, it lies a `share` of the way from the cosine `floor` to the
        same-voice cosine. Cosines are used then, since PLDA's scores have no such fixed points.
        """
        if self.threshold is not None:
            tree = link_vectors(self.backend, self.vectors)
            return tree, tree.count_at(self.threshold)
        tree = link_vectors(replace(self.backend, scorer=Cosine()), self.vectors)
        return tree, tree.count_at(self.cosine_between(floor, share))

    def cosine_between(self, floor: float, share: float) -> float:
        same = self.same_voice_cosine
        return -math.inf if same is None else floor + share * (same - floor)
