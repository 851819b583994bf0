"""The loops that the GPU benchmark times. Each function returns one that runs a timed round."""

import itertools
import time
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from gpu_workload import Workload
from plain_networks import PlainNetwork

from xvecflow.config.training import TrainSettings
from xvecflow.extraction.extractor import GPU_BATCH_FRAMES, Extractor
from xvecflow.models.xconfig.interpreter.network import Network
from xvecflow.models.xconfig.spec import XconfigSpec
from xvecflow.training.learner import Learner
from xvecflow.training.loader import HostBatch, prefetch
from xvecflow.training.ranks import Ranks
from xvecflow.training.schedule import StepValues

_VALUES = StepValues(learning_rate=0.001, margin=0.2, averaging_weight=0.0, loss_weight=1.0)


class RoundResult(NamedTuple):
    frames: int
    seconds_waiting: float | None = None


Round = Callable[[], RoundResult]


def our_training(work: Workload, name: str, device: torch.device, gpu_step: str) -> Round:
    settings = TrainSettings(loss="aam", batch_size=work.batch_size, gpu_step=gpu_step)
    learner, stored = Learner(Network(work.graph(name)), settings, device, Ranks()), work.batches()
    # As after the first epoch, when the store's pages have all been mapped.
    for step in range(10 * work.steps):
        stored.at_step(step)
    batches = prefetch(lambda n: HostBatch.of(stored.at_step(n), device), itertools.count(), device)

    def run() -> RoundResult:
        frames, waited, total = 0, 0.0, torch.zeros(2, device=device)
        for _ in range(work.steps):
            asked = time.perf_counter()
            batch = next(batches)
            waited += time.perf_counter() - asked
            total += learner.step(batch, _VALUES)
            frames += batch.levels.shape[:2].numel()
        if not total.isfinite().all():
            raise ArithmeticError(f"{name} diverged with gpu_step: {gpu_step}")
        return RoundResult(frames, waited)

    return run


def plain_training(work: Workload, name: str, device: torch.device, autocast: bool) -> Round:
    """Its batches are on the device already, as if its loader cost nothing."""
    network = PlainNetwork(name, work.dim, work.speakers).to(device)
    optimiser = torch.optim.AdamW(network.parameters(), _VALUES.learning_rate, fused=True)
    stored = work.batches()
    steps = range(2 * work.lengths)
    batches = [HostBatch.of(stored.at_step(step), device).to_device(device) for step in steps]

    def run() -> RoundResult:
        for features, speakers, _ in batches:
            optimiser.zero_grad()
            with torch.autocast(device.type, torch.bfloat16, enabled=autocast):
                loss = network(features, speakers, _VALUES.margin)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 5.0)
            optimiser.step()
        return RoundResult(sum(features.shape[:2].numel() for features, *_ in batches))

    return run


def our_extraction(work: Workload, name: str, device: torch.device) -> Round:
    graph, recordings = work.graph(name), work.recordings()
    extractor = Extractor(
        Network(graph), XconfigSpec.of(graph).choose_layers(["auto"], name), device
    )

    def run() -> RoundResult:
        list(extractor.extract(recordings))
        return RoundResult(sum(map(len, recordings)))

    return run


def plain_extraction(
    work: Workload, name: str, device: torch.device, autocast: bool, batched: bool
) -> Round:
    """With no masks, it takes recordings singly, or at best in batches of exactly one length."""
    network = PlainNetwork(name, work.dim, work.speakers).to(device).eval()
    recordings = work.recordings()
    # Singly it is slow, and a few of each length are enough.
    batches = _of_one_length(recordings) if batched else [[each] for each in recordings[:68]]

    def run() -> RoundResult:
        with torch.inference_mode(), torch.autocast(device.type, torch.bfloat16, enabled=autocast):
            features = (torch.from_numpy(np.stack(batch)).to(device) for batch in batches)
            torch.cat([network.embed(each) for each in features]).float().cpu()
        return RoundResult(sum(len(batch) * len(batch[0]) for batch in batches))

    return run


def _of_one_length(recordings: list[np.ndarray]) -> list[list[np.ndarray]]:
    """Return a batch of each length, as large as ours."""
    by_length = defaultdict(list)
    for each in recordings:
        by_length[len(each)].append(each)
    return [alike[: GPU_BATCH_FRAMES // length] for length, alike in by_length.items()]


def loading(work: Workload, mapped: bool) -> Round:
    """The reader thread's work, except pinning. Unless `mapped`, it opens the store anew."""
    stored, steps = work.batches(), range(work.steps * (5 if mapped else 1))

    def run() -> RoundResult:
        batches = map((stored if mapped else work.batches()).at_step, steps)
        return RoundResult(sum(batch.levels.shape[0] * batch.levels.shape[1] for batch in batches))

    return run
