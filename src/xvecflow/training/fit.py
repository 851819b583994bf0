"""One process's part in a training, from the first weights to the stored model."""

import logging
from contextlib import nullcontext

import torch

from xvecflow.config.model_card import HISTORY, ModelCard, read_card, write_description
from xvecflow.egs.batches import Batches
from xvecflow.egs.folder import EgsFolder
from xvecflow.formats.atomic import atomic_path
from xvecflow.hardware.device import LARGEST_ACTIVATION
from xvecflow.hardware.heap import keep_freed_memory
from xvecflow.models.registry import spec_from_flags
from xvecflow.models.weights import build_network, save_weights
from xvecflow.training.checkpoints import Checkpoints
from xvecflow.training.dev_trials import open_dev_trials
from xvecflow.training.diagnostics import Diagnostics
from xvecflow.training.fine_tuning import freeze, start_from
from xvecflow.training.history import write_history
from xvecflow.training.job import TrainingJob
from xvecflow.training.learner import Learner
from xvecflow.training.lock import WRITER, exclusive
from xvecflow.training.ranks import Ranks
from xvecflow.training.schedule import Schedule
from xvecflow.training.trainer import Trainer

logger = logging.getLogger(__name__)


def fit(job: TrainingJob, device: torch.device, ranks: Ranks) -> None:
    if device.type == "cpu":
        # A step frees all its activations at once, and the next would fault them in again.
        keep_freed_memory(LARGEST_ACTIVATION, in_all=None)
    name, train, folder = job.name, job.train, job.folder
    schedule = Schedule(train, EgsFolder(job.egs).summary().steps_per_epoch(train.batch_size))
    batches = Batches(job.egs, job.shards, schedule.batch_sizes, job.packed)
    card = _card(job, tuple(batches.summary.speakers))
    speakers = len(card.speakers)
    origin = f"models.{name}.network"
    spec = spec_from_flags(job.xconfig, job.module, origin, job.features.dim, speakers)
    for warning in spec.warnings:
        # A stored network's output layer has the size of its old speakers, which is no fault.
        logger.log(logging.INFO if job.init else logging.WARNING, "%s", warning)
    torch.manual_seed(train.seed)
    network = build_network(spec)
    freeze(network, train)
    # The other ranks get the leader's first weights.
    if job.init and ranks.leads:
        start_from(job.init, network, batches, device, train)
    learner = Learner(network, train, device, ranks, trained=job.init is not None)
    dev = open_dev_trials(job.dev, train.dev_utterances) if ranks.leads else None
    diagnostics = Diagnostics(learner, batches, len(ranks.rows(train.batch_size)), dev)
    logger.info(
        "%s: %d parameters, %d speakers, %d steps, on %s in %s",
        *(name, spec.parameters, speakers, schedule.steps, device, learner.dtype),
    )
    with exclusive(folder, WRITER) if ranks.leads else nullcontext():
        checkpoints = Checkpoints(folder / "checkpoints", job.key, ranks)
        trainer = Trainer(learner, batches, schedule, checkpoints, diagnostics, ranks)
        trainer.run(name, folder / HISTORY)
        if ranks.leads:
            with atomic_path(job.model) as model:
                save_weights(model, learner.finished_network())
                spec.save(model)
                write_description(model, card, job.features)
                write_history(model / HISTORY, trainer.position.history)


def _card(job: TrainingJob, speakers: tuple[str, ...]) -> ModelCard:
    if job.init:
        return read_card(job.init).model_copy(update={"speakers": speakers, "train": job.train})
    return ModelCard(speakers=speakers, train=job.train)
