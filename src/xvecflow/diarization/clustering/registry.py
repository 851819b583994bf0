"""The clustering methods, behind one function."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from xvecflow.backend.backend import Backend
from xvecflow.backend.cosine import Cosine
from xvecflow.diarization.count import SpeakerCount
from xvecflow.diarization.tree import link, pair_scores


def cluster_vectors(
    vectors: NDArray[np.float32],
    backend: Backend,
    method: str,
    count: SpeakerCount,
    threshold: float | None,
    *,
    apart: int = 2,
    in_sequence: bool = True,
) -> NDArray[np.int64]:
    """Label each row with a speaker, numbered from 0 in order of appearance.

    `threshold` is the back end's score at which average linkage stops. Without it or a known
    count, one is set from the cosines of rows that are `apart`: the nearest that share no audio.
    `in_sequence` says that each row follows the last in time, and so is likely the same speaker.
    """
    if not len(vectors):
        return np.zeros(0, np.int64)
    if count.known is None and threshold is None:
        scores = pair_scores(replace(backend, scorer=Cosine()), vectors)
        threshold = -math.inf
        if len(scores) > apart:
            threshold = 0.6 * float(np.quantile(np.diagonal(scores, apart), 0.75))
    else:
        scores = pair_scores(backend, vectors)
    tree = link(scores)
    return tree.labels(count.clip(tree.count_at(threshold or 0.0)))
