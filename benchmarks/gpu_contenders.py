"""The loops that the GPU benchmark times. Each function returns one that runs a timed round."""

import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from gpu_workload import Workload
from plain_networks import PlainNetwork

from xvecflow.config.training import TrainSettings
from xvecflow.extraction.extractor import GPU_BATCH_FRAMES, Extractor
from xvecflow.hardware.device import training_dtype
from xvecflow.training.learner import Learner
from xvecflow.training.loader import HostBatch, prefetch
from xvecflow.training.ranks import Ranks
from xvecflow.training.schedule import StepValues

_VALUES = StepValues(learning_rate=0.001, margin=0.2, averaging_weight=0.0, loss_weight=1.0)
_STEPS_TO_MAP = 300


class RoundResult(NamedTuple):
    frames: int
    seconds_waiting: float | None = None


Round = Callable[[], RoundResult]


def _steps_of_a_round(work: Workload) -> Iterator[int]:
    """Yield whole cycles of the chunk lengths, and at least the two that capturing needs."""
    ends = time.perf_counter() + work.seconds
    for cycle in itertools.count():
        if cycle >= 2 and time.perf_counter() > ends:
            return
        yield from range(work.lengths)


def our_training(work: Workload, name: str, device: torch.device, gpu_step: str) -> Round:
    settings = TrainSettings(loss="aam", batch_size=work.batch_size, gpu_step=gpu_step)
    learner, stored = Learner(work.network(name), settings, device, Ranks()), work.batches()
    # As after the first epoch, when the store's pages have all been mapped.
    for step in range(_STEPS_TO_MAP):
        stored.at_step(step)
    batches = prefetch(lambda n: HostBatch.of(stored.at_step(n), device), itertools.count(), device)

    def run() -> RoundResult:
        frames, waited, total = 0, 0.0, torch.zeros(2, device=device)
        for _ in _steps_of_a_round(work):
            asked = time.perf_counter()
            batch = next(batches)
            # The host runs ahead, so its wait delays the GPU only if that has run out of work.
            if device.type == "cpu" or torch.cuda.current_stream().query():
                waited += time.perf_counter() - asked
            total += learner.step(batch, _VALUES)
            frames += batch.levels.shape[:2].numel()
        if not total.isfinite().all():
            raise ArithmeticError(f"{name} diverged with gpu_step: {gpu_step}")
        return RoundResult(frames, waited)

    return run


def plain_training(work: Workload, name: str, device: torch.device) -> Round:
    """Its batches are on the device already, as if its loader cost nothing."""
    network = PlainNetwork(name, work.dim, work.speakers).to(device)
    optimiser = torch.optim.AdamW(network.parameters(), _VALUES.learning_rate, fused=True)
    stored = map(work.batches().at_step, range(work.lengths))
    batches = [HostBatch.of(batch, device).to_device(device) for batch in stored]

    def run() -> RoundResult:
        frames = 0
        for step in _steps_of_a_round(work):
            features, speakers, _ = batches[step]
            optimiser.zero_grad()
            with _autocast(device):
                loss = network(features, speakers, _VALUES.margin)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 5.0)
            optimiser.step()
            frames += features.shape[:2].numel()
        return RoundResult(frames)

    return run


def our_extraction(work: Workload, name: str, device: torch.device, bfloat16: bool) -> Round:
    network, rounds = work.network(name), work.recordings(any_length=True)
    extractor = Extractor(network, [network.spec.default_layer], device, bfloat16=bfloat16)

    def run() -> RoundResult:
        recordings = next(rounds)
        list(extractor.extract(recordings))
        return RoundResult(sum(map(len, recordings)))

    return run


def plain_extraction(work: Workload, name: str, device: torch.device, batched: bool) -> Round:
    """With no masks, it takes recordings singly, or at best in batches of exactly one length."""
    network = PlainNetwork(name, work.dim, work.speakers).to(device).eval()
    recordings = next(work.recordings(any_length=False))
    # Singly it is slow, and a few of each length are enough.
    batches = _of_one_length(recordings) if batched else [[each] for each in recordings[:68]]

    def run() -> RoundResult:
        with torch.inference_mode(), _autocast(device):
            features = (torch.from_numpy(np.stack(batch)).to(device) for batch in batches)
            torch.cat([network.embed(each) for each in features]).float().cpu()
        return RoundResult(sum(len(batch) * len(batch[0]) for batch in batches))

    return run


def _autocast(device: torch.device) -> torch.autocast:
    on_gpu = device.type == "cuda"
    return torch.autocast(device.type, training_dtype(device) if on_gpu else None, enabled=on_gpu)


def _of_one_length(recordings: list[np.ndarray]) -> list[list[np.ndarray]]:
    """Return a batch of each length, as large as ours."""
    by_length = defaultdict(list)
    for each in recordings:
        by_length[len(each)].append(each)
    return [alike[: GPU_BATCH_FRAMES // length] for length, alike in by_length.items()]
