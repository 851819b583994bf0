"""Validation after each epoch: held-out loss and accuracy, and the EER on the dev trials.

None of it affects the weights.
"""

import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from xvecflow.corpus.selection import Selection, selected_rows
from xvecflow.corpus.trials.resolved import ResolvedTrials, Side
from xvecflow.egs.batches import Batches
from xvecflow.errors import InputError
from xvecflow.extraction.extractor import Extractor
from xvecflow.features.store import Shard
from xvecflow.metrics.detection import equal_error_rate
from xvecflow.models.embedder import Embedder
from xvecflow.training.distillation import Targets
from xvecflow.training.history import LossAndAccuracy
from xvecflow.training.job import DevList
from xvecflow.training.learner import Learner
from xvecflow.training.loader import HostBatch

logger = logging.getLogger(__name__)

_MAX_FRAMES = 2_000
_MAX_TRIALS = 100_000
_TRIALS_AT_ONCE = 4_096

# Where an utterance is stored: a shard's number, and an entry in it.
_Location = tuple[int, int]
# For each id on one side of a trial list, the locations of its utterances.
_Locations = list[list[_Location]]


class DevTrials:
    """A fixed subset of the dev trials, small enough to score after every epoch."""

    def __init__(self, dev: DevList, resolved: ResolvedTrials, max_utterances: int) -> None:
        assert resolved.labels is not None
        self._shards = [Shard(Path(path)) for path in dev.shards]
        sides = (
            _locate(resolved.enroll, dev.enroll, self._shards),
            _locate(resolved.test, dev.test, self._shards),
        )
        pairs = np.stack([resolved.enroll.of_trial, resolved.test.of_trial])
        trials = _choose_trials(sides, pairs, resolved.labels, max_utterances)
        self.labels = resolved.labels[trials]
        # Both sides' names in one list, of which only those in chosen trials are kept.
        names = sides[0] + sides[1]
        joined = pairs[:, trials] + [[0], [len(sides[0])]]
        used, positions = np.unique(joined, return_inverse=True)
        self._names = [names[name] for name in used.tolist()]
        self._pairs = positions.reshape(2, -1)
        self.locations = sorted({location for name in self._names for location in name})

    def eer(self, network: Embedder, device: torch.device) -> float:
        """Return the EER in percent, by cosine scoring of mean-centred x-vectors."""
        layer = network.spec.default_layer
        features = (self._shards[shard].values(row)[:_MAX_FRAMES] for shard, row in self.locations)
        found = Extractor(network, [layer], device).extract(features)
        vectors = np.array([each[layer] for each in found], dtype=np.float64)
        centred = dict(zip(self.locations, vectors - vectors.mean(axis=0), strict=True))
        directions = np.array([_unit_embedding(name, centred) for name in self._names])
        blocks = np.array_split(self._pairs, len(self.labels) // _TRIALS_AT_ONCE + 1, axis=1)
        scores = [np.einsum("td,td->t", *directions[block]) for block in blocks]
        return 100 * equal_error_rate(np.concatenate(scores), self.labels)


def open_dev_trials(dev: DevList | None, max_utterances: int) -> DevTrials | None:
    """Return None if no EER can be computed. That never stops the training."""
    if dev is None or not max_utterances:
        return None
    try:
        resolved = ResolvedTrials.load(Path(dev.trials))
        if resolved.labels is None:
            return None
        trials = DevTrials(dev, resolved, max_utterances)
    except InputError as error:
        logger.warning("The history will have no dev_eer. %s", error)
        return None
    if trials.labels.all() or not trials.labels.any():
        logger.warning(
            "The history will have no dev_eer: it needs target and non-target trials in the "
            "list dev, within train.dev_utterances (%d).",
            max_utterances,
        )
        return None
    counts = (len(trials.labels), len(resolved.labels), len(trials.locations))
    logger.info("dev_eer takes %d of the %d dev trials, with %d utterances", *counts)
    return trials


def _locate(side: Side, selection: Selection, shards: list[Shard]) -> _Locations:
    """Find each id's utterances in the shards, leaving out audio that was skipped."""
    locations: dict[str, _Location] = {}
    for number, (shard, mask) in enumerate(
        zip(shards, selected_rows(selection, shards), strict=True)
    ):
        ids = shard.utterances
        locations |= {ids[row]: (number, row) for row in np.flatnonzero(mask).tolist()}
    return [[locations[each] for each in name if each in locations] for name in side.utterances]


def _choose_trials(
    sides: tuple[_Locations, _Locations],
    pairs: NDArray[np.int64],
    labels: NDArray[np.bool_],
    limit: int,
) -> NDArray[np.intp]:
    """Draw trials until they need `limit` utterances, then add all other trials among those.

    Drawing utterances instead would leave a sparse list, such as VoxCeleb1-E, almost no trial.
    """
    order = _interleave_by_label(labels)
    chosen: set[_Location] = set()
    for enroll, test in zip(*pairs[:, order], strict=True):
        if sides[0][enroll] and sides[1][test]:
            more = {*sides[0][enroll], *sides[1][test]} - chosen
            if len(chosen) + len(more) > limit:
                break
            chosen |= more
    enrolled, tested = (
        np.array([bool(name) and chosen.issuperset(name) for name in side], dtype=bool)
        for side in sides
    )
    allowed: NDArray[np.bool_] = enrolled[pairs[0]] & tested[pairs[1]]
    return order[allowed[order]][:_MAX_TRIALS]


def _interleave_by_label(labels: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Return a fixed shuffle that alternates targets and non-targets, as targets may be rare."""
    random, turns = np.random.default_rng(0), np.empty(len(labels), dtype=np.int64)
    for kind in (labels, ~labels):
        turns[kind] = random.permutation(np.count_nonzero(kind))
    return np.argsort(turns, kind="stable")


def _unit_embedding(
    name: list[_Location], vectors: Mapping[_Location, NDArray[np.float64]]
) -> NDArray[np.float64]:
    total: NDArray[np.float64] = np.sum([vectors[location] for location in name], axis=0)
    return total / (float(np.linalg.norm(total)) or 1.0)


class Validator:
    def __init__(
        self,
        learner: Learner,
        batches: Batches,
        batch_size: int,
        dev: DevTrials | None,
        targets: Targets | None = None,
    ) -> None:
        self._learner, self._batches, self._targets = learner, batches, targets
        self._batch_size, self._dev = batch_size, dev

    def evaluate(self, archive: str) -> LossAndAccuracy:
        """Return the mean loss and accuracy on one of the egs' diagnostic archives."""
        examples = self._batches.folder.examples(archive)
        if not len(examples):
            return None, None
        sums = torch.zeros(2, device=self._learner.device)
        for start in range(0, len(examples), self._batch_size):
            some = examples[start : start + self._batch_size]
            batch = self._batches.gather(some)
            targets = self._targets.of(some) if self._targets else None
            host_batch = HostBatch.of(batch, self._learner.device, targets=targets)
            sums += self._learner.evaluate(host_batch) * len(batch.speakers)
        loss, accuracy = (sums / len(examples)).tolist()
        return loss, accuracy

    def dev_eer(self) -> float | None:
        return self._dev.eer(self._learner.network, self._learner.device) if self._dev else None
