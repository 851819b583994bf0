"""A network with its optimiser: one step of learning, and all the state that steps change."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from xvecflow.config.training import TrainSettings
from xvecflow.network.device import training_dtype
from xvecflow.network.network import Network
from xvecflow.training.losses import classify
from xvecflow.training.muon import Muon
from xvecflow.training.prefetch import HostBatch
from xvecflow.training.ranks import Ranks


class _Objective(nn.Module):
    """The network with its loss: DistributedDataParallel must see all that uses a weight."""

    def __init__(self, network: Network, settings: TrainSettings, dtype: torch.dtype) -> None:
        super().__init__()
        self.network, self._settings, self._dtype = network, settings, dtype
        # Only softmax uses the bias, and DDP would wait for the GPU each step to find that out.
        network.classifier.bias.requires_grad_(settings.loss == "softmax")

    def forward(self, features: Tensor, speakers: Tensor, margin: float) -> tuple[Tensor, Tensor]:
        mixed = self._dtype != torch.float32
        with torch.autocast(features.device.type, self._dtype, enabled=mixed):
            (hidden,) = self.network(features)
        # The loss stays in float32: half precision is too coarse for scaled cosines.
        return classify(hidden.float(), self.network.classifier, speakers, self._settings, margin)


class Learner:
    def __init__(
        self, network: Network, settings: TrainSettings, device: torch.device, ranks: Ranks
    ) -> None:
        self.network = network.to(device)
        self.device = device
        self.dtype = training_dtype(device)
        self._settings, self._ranks = settings, ranks
        self._objective = _Objective(network, settings, self.dtype)
        self._shared_objective = ranks.replicate(self._objective, device)
        # Ranks' gradients are averaged, but one with more chunks must count for more.
        self._weight = ranks.share(settings.batch_size) * ranks.count
        # The fused optimiser skips an overflowed fp16 step without asking the host.
        self._optimiser = torch.optim.AdamW(
            network.parameters(), settings.lr, weight_decay=settings.weight_decay, fused=True
        )
        hidden_matrices = {
            name: each
            for name, each in network.named_parameters()
            if settings.optimizer == "muon"
            and each.ndim == 2
            and each is not network.classifier.weight
        }
        self._muon = Muon(hidden_matrices, settings.weight_decay)
        self._scaler = torch.GradScaler(device.type, enabled=self.dtype == torch.float16)

    def seed_dropout(self, step: int) -> None:
        """Give each of several ranks masks of its own, with no state for checkpoints to hold."""
        if self._ranks.count > 1:
            entropy = (self._settings.seed, self._ranks.rank, step)
            seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
            if self.device.type == "cuda":
                torch.cuda.manual_seed(seed)
            else:
                torch.default_generator.manual_seed(seed)

    def step(self, batch: HostBatch, learning_rate: float, margin: float) -> Tensor:
        """Learn from a batch. Its loss and accuracy stay on the device: reading them waits."""
        if not self.network.training:
            self.network.train()
        for group in self._optimiser.param_groups:
            group["lr"] = learning_rate
        loss, accuracy = self._shared_objective(*batch.expand_on(self.device), margin)
        self._optimiser.zero_grad()
        torch.autograd.backward(self._scaler.scale(loss * self._weight))
        self._scaler.unscale_(self._optimiser)
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), self._settings.max_gradient_norm)
        self._muon.step(learning_rate)
        self._scaler.step(self._optimiser)
        self._scaler.update()
        return torch.stack([loss.detach(), accuracy])

    @torch.no_grad()
    def assess(self, batch: HostBatch) -> Tensor:
        """Return loss and accuracy with no margin, so that epochs can be compared."""
        self.network.eval()
        return torch.stack(self._objective(*batch.expand_on(self.device), margin=0.0))

    def is_finite(self) -> bool:
        return all(bool(tensor.isfinite().all()) for tensor in self.network.state_dict().values())

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        tensors = {f"network/{name}": value for name, value in self.network.state_dict().items()}
        for name, parameter in self.network.named_parameters():
            moments = self._optimiser.state.get(parameter, {})
            tensors |= {f"optimiser/{name}/{kind}": value for kind, value in moments.items()}
        tensors |= {f"muon/{name}": value for name, value in self._muon.momenta.items()}
        tensors["random/cpu"] = torch.get_rng_state()
        if self.device.type == "cuda":
            tensors["random/cuda"] = torch.cuda.get_rng_state()
        return tensors, self._scaler.state_dict()

    def restore(self, tensors: dict[str, Tensor], scaler: dict[str, Any]) -> None:
        self.network.load_state_dict(_under("network/", tensors))
        optimiser = self._optimiser.state_dict()
        for number, (name, _) in enumerate(self.network.named_parameters()):
            if moments := _under(f"optimiser/{name}/", tensors):
                optimiser["state"][number] = moments
        self._optimiser.load_state_dict(optimiser)
        for name, momentum in self._muon.momenta.items():
            momentum.copy_(tensors[f"muon/{name}"])
        torch.set_rng_state(tensors["random/cpu"])
        # A run may go on from another kind of device, which saved neither of these.
        if self.device.type == "cuda" and "random/cuda" in tensors:
            torch.cuda.set_rng_state(tensors["random/cuda"])
        if scaler:
            self._scaler.load_state_dict(scaler)


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name[len(prefix) :]: each for name, each in tensors.items() if name.startswith(prefix)}
