"""A network with its loss and optimiser: one training step, and the state that steps change."""

import logging
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from xvecflow.config.training import TrainSettings
from xvecflow.hardware.device import training_dtype
from xvecflow.models.embedder import Embedder
from xvecflow.training.averaging import WeightAverage, update_batch_norms
from xvecflow.training.checkpoints import add_prefix, with_prefix
from xvecflow.training.distillation import imitate
from xvecflow.training.gpu_step import CompiledObjective, GraphedStep
from xvecflow.training.loader import HostBatch
from xvecflow.training.losses import Subcentres, classify
from xvecflow.training.optimiser import Optimiser
from xvecflow.training.ranks import Ranks
from xvecflow.training.schedule import Scalar, StepValues

logger = logging.getLogger(__name__)

_SUBCENTRES = "subcentres"


class _Objective(nn.Module):
    """The network with its loss: DistributedDataParallel must see every use of a weight."""

    def __init__(
        self, network: Embedder, settings: TrainSettings, dtype: torch.dtype, trained: bool
    ) -> None:
        super().__init__()
        self.network, self._settings, self._dtype = network, settings, dtype
        # Only softmax uses the bias. DDP would synchronise the GPU each step to find it unused.
        network.classifier.bias.requires_grad_(settings.loss == "softmax")
        self.subcentres: Subcentres | None = None
        if settings.loss != "softmax" and settings.subcenters > 1:
            self.subcentres = Subcentres(network.classifier.weight, settings.subcenters, trained)

    def forward(
        self, features: Tensor, speakers: Tensor, targets: Tensor | None, margin: Scalar
    ) -> tuple[Tensor, Tensor]:
        mixed, network, settings = self._dtype != torch.float32, self.network, self._settings
        with torch.autocast(features.device.type, self._dtype, enabled=mixed):
            outputs = network(features) if targets is None else network.with_embedding(features)
        # The losses stay in float32: half precision is too coarse for scaled cosines.
        hidden = outputs[0].float()
        classifying = (hidden, network.classifier, speakers, settings, margin, self.subcentres)
        if targets is None:
            return classify(*classifying)
        distance, accuracy = imitate(outputs[1].float(), targets)
        loss = settings.teacher_weight * distance
        if settings.speaker_weight:
            loss = loss + settings.speaker_weight * classify(*classifying, some_unlabelled=True)[0]
        return loss, accuracy


def resolve_gpu_step(
    settings: TrainSettings, device: torch.device, dtype: torch.dtype, replayable: bool = True
) -> str:
    """Return "eager", "graph" or "compiled": what `train.gpu_step` means on this device."""
    if device.type != "cuda":
        return "eager"
    if settings.gpu_step == "auto":
        return (
            "graph" if replayable and settings.ranks == 1 and dtype == torch.bfloat16 else "eager"
        )
    if settings.ranks > 1 and settings.gpu_step == "graph":
        logger.warning("train.gpu_step: several ranks take eager or compiled steps, not graphs.")
        return "eager"
    return settings.gpu_step


class Learner:
    def __init__(
        self,
        network: Embedder,
        settings: TrainSettings,
        device: torch.device,
        ranks: Ranks,
        trained: bool = False,
    ) -> None:
        """`trained` says that the network comes from an earlier training."""
        self.network = network.to(device)
        self.device = device
        self.dtype = training_dtype(device, settings.cpu_precision)
        self._settings, self._ranks = settings, ranks
        self._objective = _Objective(network, settings, self.dtype, trained).train()
        self.gpu_step = resolve_gpu_step(settings, device, self.dtype, network.replayable)
        objective: nn.Module = self._objective
        if self.gpu_step == "compiled":
            objective = CompiledObjective(objective, network)
        self._training_objective = ranks.replicate(objective, device)
        self._subcentres = self._objective.subcentres
        parameters = dict(network.named_parameters())
        if self._subcentres is not None:
            parameters[_SUBCENTRES] = self._subcentres.others
        scaler = torch.GradScaler(device.type, enabled=self.dtype == torch.float16)
        centres = ("classifier.weight", _SUBCENTRES)
        self._optimiser = Optimiser(parameters, centres, settings, scaler)
        self._average = WeightAverage(parameters if settings.average else {})
        replays = self.gpu_step != "eager" and ranks.world_size == 1
        self.graphed = GraphedStep(self._step, device) if replays else None

    def seed_dropout(self, step: int) -> None:
        """Seed each rank's dropout from the step, so that checkpoints need no per-rank state."""
        if self._ranks.world_size > 1:
            entropy = (self._settings.seed, self._ranks.rank, step)
            seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
            if self.device.type == "cuda":
                torch.cuda.manual_seed(seed)
            else:
                torch.default_generator.manual_seed(seed)

    def step(self, batch: HostBatch, values: StepValues) -> Tensor:
        """Train on a batch. Return [loss, accuracy] on the device, without synchronising it."""
        if not self.network.training:
            self._objective.train()
        return (self.graphed or self._step)(batch, values)

    def _step(self, batch: HostBatch, values: StepValues) -> Tensor:
        """A CUDA graph captures this, so it must not read or branch on a tensor's value."""
        loss, accuracy = self._training_objective(*batch.to_device(self.device), values.margin)
        self._optimiser.step(loss * values.loss_weight, values.learning_rate)
        self._average.update(values.averaging_weight)
        return torch.stack([loss.detach(), accuracy])

    @torch.no_grad()
    def evaluate(self, batch: HostBatch) -> Tensor:
        """Return loss and accuracy with no margin, so that epochs can be compared."""
        self._objective.eval()
        return torch.stack(self._objective(*batch.to_device(self.device), margin=0.0))

    def load_average(self, batches: Iterable[HostBatch]) -> None:
        """Load the averaged weights, and recompute batch-norm statistics on `batches`."""
        self._average.copy_to_network()
        update_batch_norms(self.network, (each.to_device(self.device)[0] for each in batches))

    @torch.no_grad()
    def finished_network(self) -> Embedder:
        """Return the network, keeping only each speaker's dominant sub-centre."""
        if self._subcentres is not None:
            weight = self.network.classifier.weight
            weight.copy_(self._subcentres.dominant(weight))
        return self.network

    def is_finite(self) -> bool:
        return all(bool(each.isfinite().all()) for each in self._objective.state_dict().values())

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Return what a checkpoint stores: the tensors, and the loss scaler's state."""
        tensors, scaler = self._optimiser.state()
        tensors |= add_prefix("network/", self.network.state_dict())
        tensors |= add_prefix("average/", self._average.means)
        if self._subcentres is not None:
            tensors |= add_prefix("subcentres/", self._subcentres.state_dict())
        tensors["random/cpu"] = torch.get_rng_state()
        if self.device.type == "cuda":
            tensors["random/cuda"] = torch.cuda.get_rng_state()
        return tensors, scaler

    def restore(self, tensors: dict[str, Tensor], scaler: dict[str, Any]) -> None:
        """Call before the first step: a CUDA graph would keep using the old optimiser state."""
        self.network.load_state_dict(with_prefix("network/", tensors))
        self._optimiser.restore(tensors, scaler)
        for name, mean in self._average.means.items():
            mean.copy_(tensors[f"average/{name}"])
        if self._subcentres is not None:
            self._subcentres.load_state_dict(with_prefix("subcentres/", tensors))
        torch.set_rng_state(tensors["random/cpu"])
        # The checkpoint may come from another kind of device.
        if self.device.type == "cuda" and "random/cuda" in tensors:
            torch.cuda.set_rng_state(tensors["random/cuda"])
