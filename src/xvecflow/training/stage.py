"""The job that trains one network."""

import logging
from collections.abc import Sequence
from pathlib import Path

import torch

from xvecflow.config.features import FeatureSettings
from xvecflow.config.model_card import HISTORY, XCONFIG, ModelCard, write_description
from xvecflow.config.training import TrainSettings
from xvecflow.egs.batches import Batches
from xvecflow.egs.scratch import staged
from xvecflow.formats.atomic import atomic_path, write_text
from xvecflow.network.device import open_device
from xvecflow.network.network import Network
from xvecflow.network.weights import save_weights
from xvecflow.training.checkpoints import Checkpoints
from xvecflow.training.history import write_history
from xvecflow.training.learner import Learner
from xvecflow.training.lock import exclusive
from xvecflow.training.schedule import Schedule
from xvecflow.training.trainer import Trainer
from xvecflow.xconfig.graph import build_graph

logger = logging.getLogger(__name__)


def train_network(
    egs: Path,
    shards: list[Path],
    finished: Path,
    key: str,
    name: str,
    xconfig: str,
    features: FeatureSettings,
    train: TrainSettings,
    packed: Sequence[Path] = (),
) -> None:
    """Train, or go on training, in the folder of the marker file `finished`.

    `key` stands for all that the weights depend on, and `xconfig` is the network's text. Only
    the marker is declared to Snakemake, which therefore never deletes checkpoints or the model.
    """
    folder = finished.parent
    with exclusive(folder):
        if (folder / "model").exists():
            logger.warning("%s is already trained; using %s.", name, folder / "model")
        else:
            with open_device(train.device) as device, staged(shards, train.scratch) as near:
                batches = Batches(egs, near, train.batch_size, packed)
                _train(folder, batches, key, name, xconfig, features, train, device)
        write_text(finished, f"{key}\n")


def _train(
    folder: Path,
    batches: Batches,
    key: str,
    name: str,
    xconfig: str,
    features: FeatureSettings,
    train: TrainSettings,
    device: torch.device,
) -> None:
    card = ModelCard(speakers=tuple(batches.summary.speakers), train=train)
    graph = build_graph(
        xconfig, f"models.{name}.network", feat_dim=features.dim, num_targets=len(card.speakers)
    )
    for warning in graph.warnings:
        logger.warning("%s", warning)
    torch.manual_seed(train.seed)
    learner = Learner(Network(graph), train, device)
    schedule = Schedule(train, batches.steps_per_epoch)
    logger.info(
        "%s: %d parameters, %d speakers, %d steps, on %s in %s",
        *(name, graph.parameters, len(card.speakers), schedule.steps, device, learner.dtype),
    )
    trainer = Trainer(learner, batches, schedule, Checkpoints(folder / "checkpoints", key))
    trainer.run(name, folder / HISTORY)
    with atomic_path(folder / "model") as model:
        save_weights(model, learner.network)
        write_text(model / XCONFIG, graph.resolved_text())
        write_description(model, card, features)
        write_history(model / HISTORY, trainer.position.history)
