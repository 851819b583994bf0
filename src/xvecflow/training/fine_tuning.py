"""Fine-tuning: initialising a network from a trained model, and freezing parts of it."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from xvecflow.config.model_card import read_card
from xvecflow.config.training import TrainSettings
from xvecflow.egs.batches import Batches
from xvecflow.egs.folder import archive_name
from xvecflow.egs.sampler import NO_SPEAKER
from xvecflow.errors import InputError
from xvecflow.models.embedder import Embedder
from xvecflow.models.weights import load_network
from xvecflow.training.averaging import update_batch_norms
from xvecflow.training.loader import HostBatch

logger = logging.getLogger(__name__)

_CHUNKS_PER_SPEAKER = 8
_CHUNKS_AT_ONCE = 64
_BATCH_NORM_BATCHES = 8


def freeze(network: Embedder, train: TrainSettings) -> None:
    parts = network.spec.choose_parts(train.freeze, "train.freeze")
    network.freeze(parts, train.freeze_batch_norm)


@torch.no_grad()
def start_from(
    folder: Path, network: Embedder, batches: Batches, device: torch.device, train: TrainSettings
) -> None:
    """Copy the model's weights. A new speaker's class starts at their mean embedding."""
    initial = load_network(folder, trust_code=True)
    freeze(initial, train)
    own_classes = network.classifier.state_dict(prefix="classifier.")
    try:
        network.load_state_dict(initial.state_dict() | own_classes)
    except RuntimeError as error:
        raise InputError(f"{folder}: holds another network. Train the one it holds.") from error
    rows = {speaker: row for row, speaker in enumerate(read_card(folder).speakers)}
    speakers = batches.summary.speakers
    kept = [row for row, speaker in enumerate(speakers) if speaker in rows]
    new = [row for row, speaker in enumerate(speakers) if speaker not in rows]
    logger.info("starting from %s, which knows %d of the speakers", folder, len(kept))
    weight, bias = initial.classifier.weight.clone(), initial.classifier.bias.clone()
    old_rows = [rows[speakers[row]] for row in kept]
    network.classifier.weight[kept], network.classifier.bias[kept] = (
        weight[old_rows],
        bias[old_rows],
    )
    if new:
        sums = _embedding_sums(initial.to(device), batches, new, device)
        directions = torch.where(sums.any(1, keepdim=True), sums, network.classifier.weight)[new]
        length = torch.linalg.vector_norm(weight, dim=1).mean() if rows else 1.0
        network.classifier.weight[new] = length * functional.normalize(directions)
        network.classifier.bias[new] = bias.mean()


def _embedding_sums(
    network: Embedder, batches: Batches, speakers: Sequence[int], device: torch.device
) -> Tensor:
    """Sum the classifier's inputs over a few chunks of each of `speakers`."""
    # Training uses the new data's batch-norm statistics from its first step, so do the same.
    rows = range(min(batches.sizes.first, _CHUNKS_AT_ONCE))
    first_batches = (
        HostBatch.of(batches.at_step(step, rows), device) for step in range(_BATCH_NORM_BATCHES)
    )
    update_batch_norms(network, (batch.to_device(device)[0] for batch in first_batches))
    wanted = np.zeros(len(batches.summary.speakers), dtype=np.int64)
    wanted[speakers] = np.minimum(batches.summary.examples_per_speaker, _CHUNKS_PER_SPEAKER)[
        speakers
    ]
    sums = torch.zeros(len(wanted), network.classifier.in_features)
    for number in range(batches.summary.archives):
        if not wanted.any():
            break
        examples = batches.folder.examples(archive_name(number))
        examples = examples[examples[:, 3] != NO_SPEAKER]
        examples = examples[np.argsort(examples[:, 3], kind="stable")]
        earlier = np.arange(len(examples)) - np.searchsorted(examples[:, 3], examples[:, 3])
        examples = examples[earlier < wanted[examples[:, 3]]]
        wanted -= np.bincount(examples[:, 3], minlength=len(wanted))
        for start in range(0, len(examples), len(rows)):
            batch = HostBatch.of(batches.gather(examples[start : start + len(rows)]), device)
            (hidden,) = network(batch.to_device(device)[0])
            sums.index_add_(0, batch.speakers, hidden.cpu())
    return sums
