"""steps_sides ours|wespeaker NETWORK STEPS BATCH_SIZE FOLDER EGS SHARD takes training steps.

It prints the CPU seconds of those after the first, and each step's loss. Our side leaves its
initial weights in FOLDER, for the other. The learning rate is so low that the losses must agree.
"""

import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional

from xvecflow.egs.batches import Batches

from .toolkits import expose_wespeaker, last

RATE, DECAY, SCALE, MARGIN = 1e-9, 1e-4, 32, 0.2
WEIGHTS = "initial.safetensors"


def ours(name: str, steps: int, folder: Path, batches: Batches) -> Iterator[float]:
    """As `trainer.fit` does, without validation and checkpoints."""
    from xvecflow.config.training import TrainSettings
    from xvecflow.hardware.device import LARGEST_ACTIVATION, open_device
    from xvecflow.hardware.heap import keep_freed_memory
    from xvecflow.models.registry import spec_from_flags
    from xvecflow.models.weights import build_network
    from xvecflow.training.learner import Learner
    from xvecflow.training.loader import HostBatch, prefetch
    from xvecflow.training.ranks import Ranks
    from xvecflow.training.schedule import StepValues

    keep_freed_memory(LARGEST_ACTIVATION, max_total=None)
    torch.manual_seed(0)
    network = build_network(spec_from_flags("", folder, name, 80, len(batches.summary.speakers)))
    save_file(network.state_dict(), folder / WEIGHTS)
    settings = TrainSettings(loss="aam", scale=SCALE, optimizer="sgd", weight_decay=DECAY)
    with open_device("cpu") as cpu:
        learner = Learner(network, settings, cpu, Ranks())
        for batch in prefetch(lambda n: HostBatch.of(batches.at_step(n), cpu), range(steps), cpu):
            yield learner.step(batch, StepValues(RATE, MARGIN, 0, 1))[0].item()


def wespeaker(name: str, steps: int, folder: Path, batches: Batches) -> Iterator[float]:
    expose_wespeaker()
    from wespeaker.models import campplus, ecapa_tdnn, projections, resnet

    build = {
        "campplus": campplus.CAMPPlus,
        "ecapa": ecapa_tdnn.ECAPA_TDNN_GLOB_c512,
        "resnet": resnet.ResNet34,
    }[name]
    weights = load_file(folder / WEIGHTS)
    classes, size = weights["classifier.weight"].shape
    network, head = build(80, size), projections.ArcMarginProduct(size, classes, SCALE, MARGIN)
    network.load_state_dict({key: weights.pop(f"module.{key}") for key in network.state_dict()})
    head.load_state_dict({"weight": weights["classifier.weight"]})
    parameters = [*network.parameters(), *head.parameters()]
    optimiser = torch.optim.SGD(parameters, RATE, 0.9, weight_decay=DECAY, nesterov=True)
    for step in range(steps):
        levels, scales, labels = map(torch.from_numpy, batches.at_step(step))
        embeddings = last(network(scales[:, :1] + levels * scales[:, 1:]))
        loss = functional.cross_entropy(head(embeddings, labels), labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        yield loss.item()


if __name__ == "__main__":
    side, name, count, batch_size, folder, egs, shard = sys.argv[1:]
    stored = Batches(Path(egs), [Path(shard)], int(batch_size))
    train = {"ours": ours, "wespeaker": wespeaker}[side]
    steps = train(name, 1 + int(count), Path(folder), stored)
    losses, started = [next(steps)], time.process_time()
    losses += [next(steps) for _ in range(int(count))]
    print(json.dumps({"seconds": time.process_time() - started, "result": losses}))
