"""Distillation: training a network to give a teacher's x-vector of the clean audio."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from torch import Tensor
from torch.nn import functional

from xvecflow.arrays import Float32s, unit_length
from xvecflow.egs.folder import EgsFolder
from xvecflow.egs.sampler import Examples
from xvecflow.errors import InputError
from xvecflow.features.store import Shard, speaker_at_speed
from xvecflow.formats.xvectors import XvectorShard
from xvecflow.training.job import TeacherFiles

logger = logging.getLogger(__name__)

# A source, an utterance, and its speaker's label, which also tells its speeds apart.
_Key = tuple[str, str, str]
# The mean and the principal axes are estimated on this many x-vectors, taken evenly.
_SAMPLED = 100_000


class Targets:
    """What the student should give for each utterance of its egs: a unit vector of its own size.

    A corrupted copy has the target of its clean original. An utterance that the teacher's front
    end skipped has a zero vector, and teaches nothing.
    """

    def __init__(
        self, teacher: TeacherFiles, egs: EgsFolder, shards: Sequence[Path], size: int
    ) -> None:
        files = [XvectorShard(Path(path)) for path in teacher.shards]
        taught = (
            (each.source, *names)
            for each in files
            for names in zip(each.utterances, each.speakers, strict=True)
        )
        rows = {key: row for row, key in enumerate(taught)}
        of_entry = (rows.get(key, -1) for path in shards for key in _keys(path))
        self._rows = np.fromiter(of_entry, np.int64)[egs.entries()]
        _require_targets(teacher.name, self._rows >= 0)
        # Only what is trained on, in the order of the egs, so that sharding changes nothing.
        known = self._rows[self._rows >= 0]
        sampled = known[:: len(known) // _SAMPLED + 1]
        vectors = np.concatenate([each.vectors(teacher.layer) for each in files if each.utterances])
        mean, axes = student_space(vectors[sampled], size)
        # The last row, which -1 finds, stays zero.
        self._units = np.zeros((len(vectors) + 1, size), np.float16)
        for start in range(0, len(vectors), _SAMPLED):
            block = (vectors[start : start + _SAMPLED] - mean) @ axes
            self._units[start : start + len(block)] = unit_length(block)

    def of(self, examples: Examples) -> Float32s:
        return np.asarray(self._units[self._rows[examples[:, 0]]], np.float32)


def _keys(path: Path) -> Iterator[_Key]:
    shard = Shard(path)
    for name, speaker, speed in zip(shard.utterances, shard.speakers, shard.speeds, strict=True):
        yield shard.source, name, speaker_at_speed(speaker, speed)


def _require_targets(teacher: str, has_target: np.ndarray) -> None:
    if not has_target.any():
        raise InputError(
            f"train.teacher: '{teacher}' has no x-vector of any utterance that is trained on. "
            "See skipped.tsv in results/data/."
        )
    if lacking := np.count_nonzero(~has_target):
        logger.warning(
            "The teacher '%s' skipped %d of the %d utterances and copies that are trained on. "
            "They get no teacher's loss.",
            *(teacher, lacking, len(has_target)),
        )


def student_space(vectors: Float32s, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the teacher's mean, and a matrix that takes its x-vectors to `size` values.

    A smaller student gets the principal axes. Otherwise the values are kept, and padded with zeros.
    """
    mean, teacher_size = vectors.mean(axis=0, dtype=np.float64), vectors.shape[1]
    if size >= teacher_size:
        return mean, np.eye(teacher_size, size)
    centred = vectors - mean
    axes = np.linalg.eigh(centred.T @ centred)[1][:, ::-1][:, :size]
    # An axis may come out with either sign, and a resumed training must get the same.
    return mean, axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(size)])


def imitate(embeddings: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean cosine distance, and the share of chunks nearest to their own target."""
    cosines = functional.normalize(embeddings) @ targets.T
    own, has_target = cosines.diagonal(), targets.any(dim=1)
    # Copies of one utterance in a batch have the same target, which the tolerance allows for.
    is_nearest = has_target & (own >= cosines.amax(dim=1) - 1e-5)
    return ((1 - own) * has_target).mean(), is_nearest.float().mean()
