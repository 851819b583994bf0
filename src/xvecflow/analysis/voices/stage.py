"""The job that labels a source's utterances by clustering their x-vectors."""

import logging
from pathlib import Path

import numpy as np

from xvecflow.analysis.voices.clustering import cluster_voices
from xvecflow.arrays import unit_length
from xvecflow.backend.xvector_set import XvectorSet
from xvecflow.config.datasets import ClusterLabels
from xvecflow.corpus.selection import Selection
from xvecflow.corpus.utterances import read_utterances
from xvecflow.errors import InputError
from xvecflow.formats.tsv import write_tsv
from xvecflow.formats.xvectors import XvectorShard

logger = logging.getLogger(__name__)


def cluster_speakers(
    table: Path,
    shards: list[Path],
    output: Path,
    layer: str,
    dataset: str,
    settings: ClusterLabels,
    tag: str,
) -> None:
    """Write a speaker for each utterance of `table`. One with no x-vector is a speaker alone.

    The speakers' names end in `tag`, so that those of two datasets stay apart.
    """
    whole = Selection(source=XvectorShard(shards[0]).source)
    names, _, vectors, _ = XvectorSet(shards, whole, layer).whole()
    if (settings.count or 0) > len(names):
        raise InputError(
            f"datasets.{dataset}.speakers: 'count' is {settings.count}, but only {len(names)} "
            "utterances have an x-vector. Lower it."
        )
    vectors -= vectors.mean(axis=0, dtype=np.float64).astype(np.float32)
    found = cluster_voices(
        unit_length(vectors), threshold=settings.threshold, speakers=settings.count
    )
    numbers = dict(zip(names, found.labels.tolist(), strict=True))
    sizes = np.bincount(found.labels)
    unheard = [each.id for each in read_utterances(table) if each.id not in numbers]
    numbers |= {name: len(sizes) + place for place, name in enumerate(unheard)}
    rows = ((name, f"speaker{number + 1}-{tag}") for name, number in sorted(numbers.items()))
    write_tsv(output, ("utterance", "speaker"), rows)
    counts = (len(sizes), np.count_nonzero(sizes == 1), found.threshold)
    logger.info("%d speakers, of whom %d have one utterance; threshold %s", *counts)
    if found.is_doubtful:
        logger.warning(
            "datasets.%s.speakers: the voices form no clear clusters, so the %d speakers found are "
            "a poor guess. Give 'count' or 'threshold', or name a better model.",
            *(dataset, len(sizes)),
        )
