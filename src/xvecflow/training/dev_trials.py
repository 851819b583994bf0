"""The EER on the dev trials, from a network in training. It changes nothing that is learnt."""

import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from xvecflow.corpus.members import members
from xvecflow.corpus.selection import Selection
from xvecflow.corpus.trials.resolved import ResolvedTrials, Side
from xvecflow.errors import InputError
from xvecflow.extraction.extractor import Extractor
from xvecflow.features.store import Shard
from xvecflow.metrics.detection import equal_error_rate
from xvecflow.models.embedder import Embedder
from xvecflow.training.job import DevList

logger = logging.getLogger(__name__)

_MOST_FRAMES = 2_000
_MOST_TRIALS = 100_000
_TRIALS_AT_ONCE = 4_096

# A shard's number, and an entry in it.
_Place = tuple[int, int]
# For each name on one side of a list, the places of its utterances.
_Places = list[list[_Place]]


class DevTrials:
    def __init__(self, dev: DevList, resolved: ResolvedTrials, most_utterances: int) -> None:
        assert resolved.labels is not None
        self._shards = [Shard(Path(path)) for path in dev.shards]
        sides = (
            _locate(resolved.enroll, dev.enroll, self._shards),
            _locate(resolved.test, dev.test, self._shards),
        )
        pairs = np.stack([resolved.enroll.of_trial, resolved.test.of_trial])
        trials = _choose_trials(sides, pairs, resolved.labels, most_utterances)
        self.labels = resolved.labels[trials]
        # Both sides' names in one list, of which only those in chosen trials are kept.
        names = sides[0] + sides[1]
        joined = pairs[:, trials] + [[0], [len(sides[0])]]
        used, positions = np.unique(joined, return_inverse=True)
        self._names = [names[name] for name in used.tolist()]
        self._pairs = positions.reshape(2, -1)
        self.places = sorted({place for name in self._names for place in name})

    def eer(self, network: Embedder, device: torch.device) -> float:
        """Return it in percent, for cosines between x-vectors centred on their own mean."""
        layer = network.spec.default_layer
        features = (self._shards[shard].values(row)[:_MOST_FRAMES] for shard, row in self.places)
        found = Extractor(network, [layer], device).extract(features)
        vectors = np.array([each[layer] for each in found], dtype=np.float64)
        centred = dict(zip(self.places, vectors - vectors.mean(axis=0), strict=True))
        directions = np.array([_direction(name, centred) for name in self._names])
        blocks = np.array_split(self._pairs, len(self.labels) // _TRIALS_AT_ONCE + 1, axis=1)
        scores = [np.einsum("td,td->t", *directions[block]) for block in blocks]
        return 100 * equal_error_rate(np.concatenate(scores), self.labels)


def open_dev_trials(dev: DevList | None, most_utterances: int) -> DevTrials | None:
    """Return None where no EER can be had, which is never a reason not to train."""
    if dev is None or not most_utterances:
        return None
    try:
        resolved = ResolvedTrials.load(Path(dev.trials))
        if resolved.labels is None:
            return None
        trials = DevTrials(dev, resolved, most_utterances)
    except InputError as error:
        logger.warning("The history will have no dev_eer. %s", error)
        return None
    if trials.labels.all() or not trials.labels.any():
        logger.warning(
            "The history will have no dev_eer: it needs target and non-target trials in the "
            "list dev, within train.dev_utterances (%d).",
            most_utterances,
        )
        return None
    counts = (len(trials.labels), len(resolved.labels), len(trials.places))
    logger.info("dev_eer takes %d of the %d dev trials, with %d utterances", *counts)
    return trials


def _locate(side: Side, selection: Selection, shards: list[Shard]) -> _Places:
    """Skipped audio has no place."""
    places: dict[str, _Place] = {}
    for number, (shard, mask) in enumerate(zip(shards, members(selection, shards), strict=True)):
        ids = shard.utterances
        places |= {ids[row]: (number, row) for row in np.flatnonzero(mask).tolist()}
    return [[places[each] for each in name if each in places] for name in side.utterances]


def _choose_trials(
    sides: tuple[_Places, _Places], pairs: NDArray[np.int64], labels: NDArray[np.bool_], most: int
) -> NDArray[np.intp]:
    """Draw trials until they need `most` utterances, and add all that those allow.

    Drawing utterances instead would leave a sparse list, such as VoxCeleb1-E, almost no trial.
    """
    order = _both_kinds_in_turn(labels)
    chosen: set[_Place] = set()
    for enroll, test in zip(*pairs[:, order], strict=True):
        if sides[0][enroll] and sides[1][test]:
            more = {*sides[0][enroll], *sides[1][test]} - chosen
            if len(chosen) + len(more) > most:
                break
            chosen |= more
    enrolled, tested = (
        np.array([bool(name) and chosen.issuperset(name) for name in side], dtype=bool)
        for side in sides
    )
    allowed: NDArray[np.bool_] = enrolled[pairs[0]] & tested[pairs[1]]
    return order[allowed[order]][:_MOST_TRIALS]


def _both_kinds_in_turn(labels: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Shuffle the trials, alike for every model, so that rare targets are not crowded out."""
    random, turns = np.random.default_rng(0), np.empty(len(labels), dtype=np.int64)
    for kind in (labels, ~labels):
        turns[kind] = random.permutation(np.count_nonzero(kind))
    return np.argsort(turns, kind="stable")


def _direction(
    name: list[_Place], vectors: Mapping[_Place, NDArray[np.float64]]
) -> NDArray[np.float64]:
    total: NDArray[np.float64] = np.sum([vectors[place] for place in name], axis=0)
    return total / (float(np.linalg.norm(total)) or 1.0)
