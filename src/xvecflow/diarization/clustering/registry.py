"""The clustering methods, behind one function."""

from collections.abc import Callable

import numpy as np

from xvecflow.backend.backend import Backend
from xvecflow.diarization.clustering import ahc, spectral, vbx
from xvecflow.diarization.clustering.inputs import ClusteringInput
from xvecflow.diarization.clustering.labels import Labels, SpeakerCount, Vectors, in_order

METHODS: dict[str, Callable[[ClusteringInput], Labels]] = {
    "ahc": ahc.cluster,
    "spectral": spectral.cluster,
    "vbx": vbx.cluster,
}


def cluster_vectors(
    vectors: Vectors,
    backend: Backend,
    method: str,
    count: SpeakerCount,
    threshold: float | None,
    *,
    non_overlap_lag: int = 2,
) -> Labels:
    """Label each row with a speaker, numbered from 0 in order of appearance.

    The number of speakers is within `count`, unless there are too few rows. `threshold` is the back
    end's score at which average linkage stops. Without it or a known count, a threshold is
    estimated from rows that lie `non_overlap_lag` rows from each other, and so share no audio.
    """
    if len(vectors) <= count.least:
        return np.arange(len(vectors))
    if count.most == 1:
        return np.zeros(len(vectors), np.int64)
    return in_order(
        METHODS[method](ClusteringInput(vectors, backend, count, threshold, non_overlap_lag))
    )
