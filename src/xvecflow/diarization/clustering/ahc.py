"""Agglomerative clustering by average linkage."""

from xvecflow.diarization.clustering.inputs import ClusteringInput
from xvecflow.diarization.clustering.labels import Labels
from xvecflow.diarization.clustering.linkage import link_vectors


def cluster(given: ClusteringInput) -> Labels:
    if given.count.known:
        return link_vectors(given.backend, given.vectors).labels(given.count.known)
    tree, estimate = given.linkage_and_count()
    return tree.labels(given.count.clip(estimate))
