"""The training loop, as each rank runs it: from the initial weights to the saved model."""

import logging
import math
import time
from contextlib import closing, nullcontext
from pathlib import Path

import torch
from pydantic import BaseModel, Field

from xvecflow.config.model_card import HISTORY, ModelCard, read_card, write_description
from xvecflow.egs.batches import Batches
from xvecflow.egs.checking import checking_in_step
from xvecflow.egs.folder import HELD_OUT, TRAIN_SUBSET, EgsFolder
from xvecflow.errors import InputError
from xvecflow.formats.atomic import atomic_path
from xvecflow.formats.checksums import write_checksums
from xvecflow.hardware.device import LARGEST_ACTIVATION, warn_if_slow
from xvecflow.hardware.heap import keep_freed_memory
from xvecflow.models.encoders.embedder import EncoderEmbedder
from xvecflow.models.encoders.spec import EncoderSpec
from xvecflow.models.registry import spec_from_flags
from xvecflow.models.weights import build_network, save_weights
from xvecflow.progress import showing_progress
from xvecflow.training.checkpoints import Checkpoints
from xvecflow.training.distillation import Targets
from xvecflow.training.fine_tuning import freeze, start_from
from xvecflow.training.history import EpochRow, EpochTotals, summarise_epoch, write_history
from xvecflow.training.job import WRITER_LOCK, TrainingJob, deferred_interrupts, lock_folder
from xvecflow.training.learner import Learner
from xvecflow.training.loader import HostBatch, draw_colouring, draw_masks, prefetch
from xvecflow.training.ranks import Ranks
from xvecflow.training.schedule import Schedule, StepValues
from xvecflow.training.validation import Validator, open_dev_trials

logger = logging.getLogger(__name__)


# Reading the loss synchronises a GPU, so there it is read only now and then.
_STEPS_BETWEEN_LOSS_READS = {"cpu": 1, "cuda": 100}
# Ranks must agree on when to save or stop, which makes their CPUs (not GPUs) wait for one another.
_STEPS_BETWEEN_RANK_SYNCS = {"cpu": 1, "cuda": 10}
_STEPS_BETWEEN_CONSTRAINTS = 4
# The number of batches from which the averaged model's batch-norm statistics are computed.
_BATCH_NORM_STEPS = 50


def fit(job: TrainingJob, device: torch.device, ranks: Ranks) -> None:
    """Train from the newest checkpoint, or from the start. Rank 0 then writes the model."""
    if device.type == "cpu":
        # A step frees all its activations at once, and the next would page-fault them in again.
        keep_freed_memory(LARGEST_ACTIVATION, max_total=None)
    name, train, folder = job.name, job.train, job.folder
    schedule = Schedule(train, EgsFolder(job.egs).summary().steps_per_epoch(train.batch_size))
    batches = Batches(job.egs, job.shards, schedule.batch_sizes, job.packed)
    # An output layer needs a class, even if a teacher trains it on unlabelled audio alone.
    card = _card(job, tuple(batches.summary.speakers) or ("",))
    speakers = len(card.speakers)
    origin = f"models.{name}.network"
    dim = job.encoder.size if job.encoder else job.features.dim
    spec = spec_from_flags(job.xconfig, job.module, origin, dim, speakers)
    if job.encoder:
        spec = EncoderSpec.of(job.encoder, spec)
    for warning in spec.warnings:
        # In fine-tuning, an output layer sized for the old speakers is expected.
        logger.log(logging.INFO if job.init else logging.WARNING, "%s", warning)
    size = spec.size_of(spec.default_layer)
    targets = Targets(job.teacher, batches.folder, job.shards, size) if job.teacher else None
    torch.manual_seed(train.seed)
    network = build_network(spec)
    freeze(network, train)
    # DistributedDataParallel copies rank 0's initial weights to the other ranks.
    if job.init and ranks.is_main:
        start_from(job.init, network, batches, device, train)
    if isinstance(network, EncoderEmbedder):
        if job.encoder_source and not job.init:
            network.encoder.load_published(job.encoder_source)
        network.prepare_training(train.encoder, cached=batches.dim != spec.feature_dim)
    learner = Learner(network, train, device, ranks, trained=job.init is not None)
    if ranks.is_main:
        warn_if_slow(device, train.cpu_precision)
    dev = open_dev_trials(job.dev, train.dev_utterances) if ranks.is_main else None
    validator = Validator(learner, batches, len(ranks.rows(train.batch_size)), dev, targets)
    logger.info(
        "%s: %d parameters, %d speakers, %d steps, on %s in %s, %s",
        *(name, spec.parameters, speakers, schedule.steps, device, learner.dtype, learner.gpu_step),
    )
    with lock_folder(folder, WRITER_LOCK) if ranks.is_main else nullcontext():
        checkpoints = Checkpoints(folder / "checkpoints", job.key, ranks)
        trainer = Trainer(learner, batches, schedule, checkpoints, validator, ranks, targets)
        trainer.run(name, folder / HISTORY)
        if ranks.is_main:
            if isinstance(network, EncoderEmbedder):
                network.encoder.merge_lora()
            with atomic_path(job.model) as model:
                save_weights(model, learner.finished_network())
                spec.save(model)
                write_description(model, card, job.features)
                write_history(model / HISTORY, trainer.state.history)
                write_checksums(model)


def _card(job: TrainingJob, speakers: tuple[str, ...]) -> ModelCard:
    if job.init:
        return read_card(job.init).model_copy(update={"speakers": speakers, "train": job.train})
    return ModelCard(speakers=speakers, train=job.train)


class TrainingState(BaseModel):
    """How far training has come. Checkpoints store it under these field names."""

    step: int = 0
    tally: EpochTotals = Field(default_factory=EpochTotals)
    history: list[EpochRow] = Field(default_factory=list)


class Trainer:
    def __init__(
        self,
        learner: Learner,
        batches: Batches,
        schedule: Schedule,
        checkpoints: Checkpoints,
        validator: Validator,
        ranks: Ranks,
        targets: Targets | None = None,
    ) -> None:
        self._targets = targets
        self._learner, self._batches, self._ranks = learner, batches, ranks
        self._schedule, self._checkpoints, self._validator = schedule, checkpoints, validator
        self._device_totals = torch.zeros(2, device=learner.device)
        self._saved_at = time.monotonic()
        self.state = TrainingState()
        if latest := checkpoints.latest():
            tensors, description = latest
            learner.restore(tensors, description["scaler"])
            self.state = TrainingState(**description["position"])
            logger.warning("Resuming from step %d of %d.", self.state.step, schedule.steps)

    def run(self, name: str, history: Path) -> None:
        """Train to the end, or raise KeyboardInterrupt after a checkpoint if asked to stop."""
        schedule, state, device = self._schedule, self.state, self._learner.device
        steps = range(state.step, schedule.steps)
        unchecked = self._batches.pieces_to_check() if self._ranks.is_main else []
        with (
            checking_in_step(unchecked, state.step, schedule.steps) as check_data,
            deferred_interrupts() as interrupt,
            showing_progress(name, job=True) if self._ranks.is_main else nullcontext() as progress,
            closing(prefetch(self._read, steps, device)) as batches,
        ):
            for _ in steps:
                with state.tally.timing("data_wait"):
                    batch = next(batches)
                self._train_step(batch)
                check_data(state.step)
                stopping, due = self._agree_across_ranks(
                    interrupt.is_set(), self._checkpoint_is_due()
                )
                ends_epoch = schedule.ends_epoch(state.step)
                saving = stopping or ends_epoch or due
                if saving or state.step % _STEPS_BETWEEN_LOSS_READS[device.type] == 0:
                    self._read_losses()
                    if progress:
                        progress(state.step, schedule.steps, self._status())
                if ends_epoch and self._ranks.is_main:
                    self._end_epoch()
                    write_history(history, state.history)
                if saving and self._ranks.is_main:
                    self._save()
                if stopping:
                    # If a rank exited before the checkpoint was written, rank 0 might be killed.
                    self._ranks.barrier()
                    raise KeyboardInterrupt

    def _agree_across_ranks(self, stopping: bool, due: bool) -> list[bool]:
        """Return whether to stop and whether to save. Signals and clocks differ between ranks."""
        between = _STEPS_BETWEEN_RANK_SYNCS[self._learner.device.type]
        if self._ranks.world_size > 1 and self.state.step % between:
            return [False, False]
        with self.state.tally.timing("compute"):
            return self._ranks.any(stopping, due)

    def _read(self, step: int, augmented: bool = True) -> HostBatch:
        """Return this rank's share of a step's batch."""
        settings, size = self._schedule.settings, self._schedule.batch_sizes.at(step)
        rows = self._ranks.rows(size)
        batch, masks = self._batches.at_step(step, rows), None
        _, frames, bins = batch.levels.shape
        if augmented and settings.colouring:
            curves = draw_colouring(settings.colouring, settings.seed, step, size, bins)
            # Row 0 is each bin's offset, which the device adds when it dequantises.
            batch.scales[:, 0] += curves[rows.start : rows.stop]
        if augmented and settings.spec_augment.enabled:
            masks = draw_masks(settings.spec_augment, settings.seed, step, (size, frames, bins))
            masks = masks[rows.start : rows.stop]
        targets = self._targets.of(self._batches.examples_at(step, rows)) if self._targets else None
        return HostBatch.of(batch, self._learner.device, masks, targets)

    def _train_step(self, batch: HostBatch) -> None:
        state, schedule, step = self.state, self._schedule, self.state.step
        size = schedule.batch_sizes.at(step)
        fraction = self._ranks.fraction(size)
        values = StepValues(
            schedule.learning_rate(step),
            schedule.margin(step),
            schedule.averaging_weight(step),
            loss_weight=fraction * self._ranks.world_size,
        )
        with state.tally.timing("compute"):
            self._learner.seed_dropout(step)
            self._device_totals.add_(self._learner.step(batch, values), alpha=fraction)
            if (step + 1) % _STEPS_BETWEEN_CONSTRAINTS == 0:
                self._learner.network.constrain()
        state.step += 1
        state.tally.steps += 1
        state.tally.frames += size * batch.levels.shape[1]

    def _read_losses(self) -> None:
        totals = self.state.tally
        with totals.timing("compute"):
            loss, accuracy = self._ranks.sum(self._device_totals.tolist())
        if not math.isfinite(loss):
            raise self._diverged()
        self._device_totals.zero_()
        totals.loss += loss
        totals.accuracy += accuracy

    def _status(self) -> str:
        totals = self.state.tally
        return (
            f"epoch {self._schedule.epoch(self.state.step - 1)}/{self._schedule.epochs}  "
            f"loss {totals.loss / totals.steps:.2f}  accuracy {totals.accuracy / totals.steps:.0%}"
        )

    def _end_epoch(self) -> None:
        state, schedule, last = self.state, self._schedule, self.state.step - 1
        if state.step == schedule.steps and schedule.settings.average:
            with state.tally.timing("compute"):
                steps = range(state.step)[-_BATCH_NORM_STEPS:]
                self._learner.load_average(self._read(step, augmented=False) for step in steps)
        with state.tally.timing("validation"):
            train_subset, heldout = map(self._validator.evaluate, (TRAIN_SUBSET, HELD_OUT))
            if not all(math.isfinite(loss or 0) for loss, _ in (train_subset, heldout)):
                raise self._diverged()
            dev_eer = self._validator.dev_eer()
        rate, size = schedule.learning_rate(last), schedule.batch_sizes.at(last)
        row = summarise_epoch(
            schedule.epoch(last), state.tally, train_subset, heldout, rate, size, dev_eer
        )
        logger.info("%s", row)
        state.history.append(row)
        state.tally = EpochTotals()

    def _checkpoint_is_due(self) -> bool:
        minutes = (time.monotonic() - self._saved_at) / 60
        return self._ranks.is_main and minutes >= self._schedule.settings.checkpoint_minutes

    def _save(self) -> None:
        with self.state.tally.timing("checkpoint"):
            if not self._learner.is_finite():
                raise self._diverged()
            tensors, scaler = self._learner.state()
            description = {"position": self.state.model_dump(), "scaler": scaler}
            self._checkpoints.save(self.state.step, tensors, description)
        self._saved_at = time.monotonic()

    def _diverged(self) -> InputError:
        return InputError(
            f"Training diverged: the loss or a weight is not finite at step {self.state.step}. "
            f"Lower train.lr (now {self._schedule.settings.lr:g}). "
            f"Earlier checkpoints are kept in {self._checkpoints.folder}."
        )
