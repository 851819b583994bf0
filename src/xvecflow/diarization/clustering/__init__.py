"""Grouping x-vectors by speaker. A method is a file here and a line in `registry.METHODS`."""

from xvecflow.diarization.clustering.linkage import link_vectors
from xvecflow.diarization.clustering.registry import cluster_vectors

__all__ = ["cluster_vectors", "link_vectors"]
