"""One process's part in a training, from the first weights to the stored model."""

import logging
from contextlib import nullcontext

import torch

from xvecflow.config.model_card import HISTORY, XCONFIG, ModelCard, write_description
from xvecflow.egs.batches import Batches
from xvecflow.formats.atomic import atomic_path, write_text
from xvecflow.network.network import Network
from xvecflow.network.weights import save_weights
from xvecflow.training.checkpoints import Checkpoints
from xvecflow.training.history import write_history
from xvecflow.training.job import TrainingJob
from xvecflow.training.learner import Learner
from xvecflow.training.lock import WRITER, exclusive
from xvecflow.training.progress import ShowProgress
from xvecflow.training.ranks import Ranks
from xvecflow.training.schedule import Schedule
from xvecflow.training.trainer import Trainer
from xvecflow.xconfig.graph import build_graph

logger = logging.getLogger(__name__)


def fit(job: TrainingJob, device: torch.device, ranks: Ranks, show: ShowProgress) -> None:
    name, train, folder = job.name, job.train, job.folder
    batches = Batches(job.egs, job.shards, train.batch_size, job.packed)
    card = ModelCard(speakers=tuple(batches.summary.speakers), train=train)
    speakers = len(card.speakers)
    graph = build_graph(
        job.xconfig, f"models.{name}.network", feat_dim=job.features.dim, num_targets=speakers
    )
    for warning in graph.warnings:
        logger.warning("%s", warning)
    torch.manual_seed(train.seed)
    learner = Learner(Network(graph), train, device, ranks)
    schedule = Schedule(train, batches.steps_per_epoch)
    logger.info(
        "%s: %d parameters, %d speakers, %d steps, on %s in %s",
        *(name, graph.parameters, speakers, schedule.steps, device, learner.dtype),
    )
    with exclusive(folder, WRITER) if ranks.leads else nullcontext():
        checkpoints = Checkpoints(folder / "checkpoints", job.key, ranks)
        trainer = Trainer(learner, batches, schedule, checkpoints, ranks)
        trainer.run(name, folder / HISTORY, show)
        if ranks.leads:
            with atomic_path(job.model) as model:
                save_weights(model, learner.network)
                write_text(model / XCONFIG, graph.resolved_text())
                write_description(model, card, job.features)
                write_history(model / HISTORY, trainer.position.history)
