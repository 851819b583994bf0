"""Agglomerative clustering by average linkage."""

from xvecflow.diarization.clustering.labels import Labels
from xvecflow.diarization.clustering.stages import link_vectors
from xvecflow.diarization.clustering.task import Task


def cluster(task: Task) -> Labels:
    if task.count.known:
        return link_vectors(task.backend, task.vectors).labels(task.count.known)
    tree, estimate = task.linked()
    return tree.labels(task.count.clip(estimate))
