"""The training loop: steps, epochs, diagnostics and when to checkpoint."""

import logging
import math
import time
from contextlib import closing, nullcontext
from pathlib import Path

import torch
from pydantic import BaseModel, Field

from xvecflow.egs.batches import Batches
from xvecflow.egs.folder import HELD_OUT, TRAIN_SUBSET
from xvecflow.errors import InputError
from xvecflow.progress import showing_progress
from xvecflow.training.checkpoints import Checkpoints
from xvecflow.training.colouring import draw_colouring
from xvecflow.training.diagnostics import Diagnostics
from xvecflow.training.history import EpochRow, EpochTally, close_epoch, write_history
from xvecflow.training.interrupts import deferred_interrupts
from xvecflow.training.learner import Learner
from xvecflow.training.prefetch import HostBatch, prefetch
from xvecflow.training.ranks import Ranks
from xvecflow.training.schedule import Schedule
from xvecflow.training.spec_augment import draw_masks
from xvecflow.training.step_values import StepValues

logger = logging.getLogger(__name__)

# Reading the loss makes the host wait for a GPU, so there it is read only now and then.
_STEPS_BETWEEN_READINGS = {"cpu": 1, "cuda": 100}
# Ranks vote on whether to save or stop. Their hosts wait for one another then, though not for GPUs.
_STEPS_BETWEEN_VOTES = {"cpu": 1, "cuda": 10}
_STEPS_BETWEEN_CONSTRAINTS = 4
# The batches on which the averaged weights' batch norms are measured.
_MEASURING_STEPS = 50


class Position(BaseModel):
    """How far training has come."""

    step: int = 0
    tally: EpochTally = Field(default_factory=EpochTally)
    history: list[EpochRow] = Field(default_factory=list)


class Trainer:
    def __init__(
        self,
        learner: Learner,
        batches: Batches,
        schedule: Schedule,
        checkpoints: Checkpoints,
        diagnostics: Diagnostics,
        ranks: Ranks,
    ) -> None:
        self._learner, self._batches, self._ranks = learner, batches, ranks
        self._schedule, self._checkpoints, self._diagnostics = schedule, checkpoints, diagnostics
        self._unread = torch.zeros(2, device=learner.device)
        self._saved_at = time.monotonic()
        self.position = Position()
        if latest := checkpoints.latest():
            tensors, description = latest
            learner.restore(tensors, description["scaler"])
            self.position = Position(**description["position"])
            logger.warning("Resuming from step %d of %d.", self.position.step, schedule.steps)

    def run(self, name: str, history: Path) -> None:
        """Train to the end, or raise KeyboardInterrupt after a checkpoint if asked to stop."""
        schedule, position, device = self._schedule, self.position, self._learner.device
        steps = range(position.step, schedule.steps)
        with (
            deferred_interrupts() as interrupt,
            showing_progress(name, job=True) if self._ranks.leads else nullcontext() as progress,
            closing(prefetch(self._read, steps, device)) as batches,
        ):
            for _ in steps:
                with position.tally.timing("data_wait"):
                    batch = next(batches)
                self._learn(batch)
                stopping, due = self._vote(interrupt.is_set(), self._checkpoint_is_due())
                ends_epoch = schedule.ends_epoch(position.step)
                saving = stopping or ends_epoch or due
                if saving or position.step % _STEPS_BETWEEN_READINGS[device.type] == 0:
                    self._read_losses()
                    if progress:
                        progress(position.step, schedule.steps, self._status())
                if ends_epoch and self._ranks.leads:
                    self._end_epoch()
                    write_history(history, position.history)
                if saving and self._ranks.leads:
                    self._save()
                if stopping:
                    # A rank that left before the checkpoint was whole could get the others killed.
                    self._ranks.wait_for_all()
                    raise KeyboardInterrupt

    def _vote(self, stopping: bool, due: bool) -> list[bool]:
        """Signals and clocks differ from rank to rank, and all must act at the same step."""
        between = _STEPS_BETWEEN_VOTES[self._learner.device.type] if self._ranks.count > 1 else 1
        if self.position.step % between:
            return [False, False]
        with self.position.tally.timing("compute"):
            return self._ranks.on_any(stopping, due)

    def _read(self, step: int, augmented: bool = True) -> HostBatch:
        """Return this rank's share of a step's batch."""
        settings, size = self._schedule.settings, self._schedule.batch_sizes.at(step)
        rows = self._ranks.rows(size)
        batch, masks = self._batches.at_step(step, rows), None
        _, frames, bins = batch.levels.shape
        if augmented and settings.colouring:
            curves = draw_colouring(settings.colouring, settings.seed, step, size, bins)
            # Each bin's lowest value, to which the device adds the bytes.
            batch.scales[:, 0] += curves[rows.start : rows.stop]
        if augmented and settings.spec_augment.enabled:
            masks = draw_masks(settings.spec_augment, settings.seed, step, (size, frames, bins))
            masks = masks[rows.start : rows.stop]
        return HostBatch.of(batch, self._learner.device, masks)

    def _learn(self, batch: HostBatch) -> None:
        position, schedule, step = self.position, self._schedule, self.position.step
        size = schedule.batch_sizes.at(step)
        share = self._ranks.share(size)
        values = StepValues(
            schedule.learning_rate(step),
            schedule.margin(step),
            schedule.averaging_weight(step),
            loss_weight=share * self._ranks.count,
        )
        with position.tally.timing("compute"):
            self._learner.seed_dropout(step)
            self._unread.add_(self._learner.step(batch, values), alpha=share)
            if (step + 1) % _STEPS_BETWEEN_CONSTRAINTS == 0:
                self._learner.network.constrain()
        position.step += 1
        position.tally.steps += 1
        position.tally.frames += size * batch.levels.shape[1]

    def _read_losses(self) -> None:
        tally = self.position.tally
        with tally.timing("compute"):
            loss, accuracy = self._ranks.total(self._unread.tolist())
        if not math.isfinite(loss):
            raise self._diverged()
        self._unread.zero_()
        tally.loss += loss
        tally.accuracy += accuracy

    def _status(self) -> str:
        tally = self.position.tally
        return (
            f"epoch {self._schedule.epoch(self.position.step - 1)}/{self._schedule.epochs}  "
            f"loss {tally.loss / tally.steps:.2f}  accuracy {tally.accuracy / tally.steps:.0%}"
        )

    def _end_epoch(self) -> None:
        position, schedule, last = self.position, self._schedule, self.position.step - 1
        if position.step == schedule.steps and schedule.settings.average:
            with position.tally.timing("compute"):
                steps = range(position.step)[-_MEASURING_STEPS:]
                self._learner.adopt_average(self._read(step, augmented=False) for step in steps)
        with position.tally.timing("validation"):
            train_subset, heldout = map(self._diagnostics.assess, (TRAIN_SUBSET, HELD_OUT))
            if not all(math.isfinite(loss or 0) for loss, _ in (train_subset, heldout)):
                raise self._diverged()
            dev_eer = self._diagnostics.dev_eer()
        rate, size = schedule.learning_rate(last), schedule.batch_sizes.at(last)
        row = close_epoch(
            schedule.epoch(last), position.tally, train_subset, heldout, rate, size, dev_eer
        )
        logger.info("%s", row)
        position.history.append(row)
        position.tally = EpochTally()

    def _checkpoint_is_due(self) -> bool:
        minutes = (time.monotonic() - self._saved_at) / 60
        return self._ranks.leads and minutes >= self._schedule.settings.checkpoint_minutes

    def _save(self) -> None:
        with self.position.tally.timing("checkpoint"):
            if not self._learner.is_finite():
                raise self._diverged()
            tensors, scaler = self._learner.state()
            description = {"position": self.position.model_dump(), "scaler": scaler}
            self._checkpoints.save(self.position.step, tensors, description)
        self._saved_at = time.monotonic()

    def _diverged(self) -> InputError:
        return InputError(
            f"Training diverged: the loss or a weight is not finite at step {self.position.step}. "
            f"Lower train.lr (now {self._schedule.settings.lr:g}). "
            f"Earlier checkpoints are kept in {self._checkpoints.folder}."
        )
