"""What changes from step to step, as functions of the step's number alone."""

import math
from dataclasses import dataclass

from xvecflow.config.training import TrainSettings


@dataclass(frozen=True)
class Schedule:
    settings: TrainSettings
    steps_per_epoch: int

    @property
    def steps(self) -> int:
        return math.ceil(self.settings.epochs * self.steps_per_epoch)

    @property
    def epochs(self) -> int:
        return math.ceil(self.steps / self.steps_per_epoch)

    def ends_epoch(self, steps_done: int) -> bool:
        return steps_done % self.steps_per_epoch == 0 or steps_done == self.steps

    def learning_rate(self, step: int) -> float:
        done, warmup = self._share_done(step), self.settings.lr_warmup
        if done < warmup:
            return self.settings.lr * done / warmup
        return self.settings.lr * (1 + math.cos(math.pi * (done - warmup) / (1 - warmup))) / 2

    def margin(self, step: int) -> float:
        done, warmup = self._share_done(step), self.settings.margin_warmup
        return self.settings.margin * (done / warmup if done < warmup else 1)

    def _share_done(self, step: int) -> float:
        # The middle of the step, so that neither the first nor the last has a rate of zero.
        return (step + 0.5) / self.steps
