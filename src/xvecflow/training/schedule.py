"""Batch size, learning rate, margin and averaging weight, as functions of the step number."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from torch import Tensor

from xvecflow.config.training import TrainSettings
from xvecflow.egs.batches import BatchSizes

Scalar = float | Tensor
"""A CUDA graph needs a 0-d tensor, which it can refill. Eager steps use a cheaper float."""

# The fraction of an exponentially growing margin that is still missing when its warm-up ends.
_MARGIN_RESIDUAL = 1e-3


class StepValues(NamedTuple):
    """The values that change from one step to the next."""

    learning_rate: Scalar
    margin: Scalar
    averaging_weight: Scalar
    loss_weight: Scalar
    """Gradients are averaged over ranks, so a rank with more chunks scales its loss up."""


@dataclass(frozen=True)
class Schedule:
    """Progress is counted in chunks, so a growing batch size does not shift the schedules."""

    settings: TrainSettings
    steps_per_epoch: int
    """At the first batch size."""

    @cached_property
    def batch_sizes(self) -> BatchSizes:
        first, final = self.settings.batch_size, self.settings.largest_batch_size
        doublings = math.ceil(math.log2(final / first))
        sizes = BatchSizes(first)
        for number in range(1, doublings + 1):
            chunks = self._wanted_chunks * self.settings.batch_warmup * number / doublings
            change = (_steps_to_reach(chunks, sizes), min(first << number, final))
            sizes = BatchSizes(first, (*sizes.changes, change))
        return sizes

    @cached_property
    def steps(self) -> int:
        return _steps_to_reach(self._wanted_chunks, self.batch_sizes)

    @property
    def epochs(self) -> int:
        return math.ceil(self._wanted_chunks / self._epoch_chunks)

    def epoch(self, step: int) -> int:
        """Return the epoch, counted from 1, in which a step begins."""
        return self.batch_sizes.chunks_before(step) // self._epoch_chunks + 1

    def ends_epoch(self, steps_done: int) -> bool:
        return self.epoch(steps_done) > self.epoch(steps_done - 1) or steps_done == self.steps

    def learning_rate(self, step: int) -> float:
        done, warmup = self._fraction_done(step), self.settings.lr_warmup
        peak, final = self.settings.lr, self.settings.final_lr
        if done < warmup:
            return peak * done / warmup
        match self.settings.lr_decay:
            case "cosine":
                angle = math.pi * (done - warmup) / (1 - warmup)
                return final + (peak - final) * (1 + math.cos(angle)) / 2
            case "linear":
                return final + (peak - final) * (1 - done) / (1 - warmup)
            case "exponential":
                return peak * math.pow(final / peak, (done - warmup) / (1 - warmup))
            case "constant":
                return peak

    def margin(self, step: int) -> float:
        since = self._fraction_done(step) - self.settings.margin_delay
        if since < 0:
            return 0.0
        if since >= self.settings.margin_warmup:
            return self.settings.margin
        grown = since / self.settings.margin_warmup
        if self.settings.margin_growth == "exponential":
            grown = 1 - math.pow(_MARGIN_RESIDUAL, grown)
        return self.settings.margin * grown

    def averaging_weight(self, step: int) -> float:
        """Return how far a running mean moves towards the weights that this step gives."""
        if not self.settings.average or step < self._first_averaged:
            return 0.0
        return 1 / (step - self._first_averaged + 1)

    @cached_property
    def _first_averaged(self) -> int:
        before = (1 - self.settings.average) * self.batch_sizes.chunks_before(self.steps)
        return min(_steps_to_reach(round(before), self.batch_sizes), self.steps - 1)

    @property
    def _epoch_chunks(self) -> int:
        return self.steps_per_epoch * self.settings.batch_size

    @property
    def _wanted_chunks(self) -> int:
        return math.ceil(self.settings.epochs * self.steps_per_epoch) * self.settings.batch_size

    def _fraction_done(self, step: int) -> float:
        # The middle of the step, so that neither the first nor the last has a rate of zero.
        sizes = self.batch_sizes
        return (sizes.chunks_before(step) + sizes.at(step) / 2) / sizes.chunks_before(self.steps)


def _steps_to_reach(chunks: float, sizes: BatchSizes) -> int:
    stages = [(0, sizes.first), *sizes.changes]
    start, size = next(
        (stage for stage in stages[::-1] if sizes.chunks_before(stage[0]) < chunks), stages[0]
    )
    return start + math.ceil((chunks - sizes.chunks_before(start)) / size)
