"""What is measured after each epoch."""

import torch

from xvecflow.egs.batches import Batches
from xvecflow.training.dev_trials import DevTrials
from xvecflow.training.history import Assessment
from xvecflow.training.learner import Learner
from xvecflow.training.prefetch import HostBatch


class Diagnostics:
    def __init__(
        self, learner: Learner, batches: Batches, chunks_at_once: int, dev: DevTrials | None
    ) -> None:
        self._learner, self._batches = learner, batches
        self._chunks_at_once, self._dev = chunks_at_once, dev

    def assess(self, archive: str) -> Assessment:
        examples = self._batches.folder.examples(archive)
        if not len(examples):
            return None, None
        sums = torch.zeros(2, device=self._learner.device)
        for start in range(0, len(examples), self._chunks_at_once):
            batch = self._batches.gather(examples[start : start + self._chunks_at_once])
            host_batch = HostBatch.of(batch, self._learner.device)
            sums += self._learner.assess(host_batch) * len(batch.speakers)
        loss, accuracy = (sums / len(examples)).tolist()
        return loss, accuracy

    def dev_eer(self) -> float | None:
        return self._dev.eer(self._learner.network, self._learner.device) if self._dev else None
