"""Training and extraction on a GPU, beside plain autocast loops of the same networks."""

import argparse
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

import gpu_contenders as loops
import torch
from gpu_workload import Workload

from xvecflow.hardware.device import open_device

NETWORKS = ("tdnn", "ecapa512", "resnet34", "wespeaker-ecapa")
_TINY = {"dim": 8, "speakers": 8, "batch_size": 2, "frames": 36, "lengths": 2, "seconds": 0}
_TINY |= {"utterances": 2, "rounds": 1}
_HEADER = (
    "| Network | Stage | Loop | Million frames a second | Speedup | Spread "
    "| GPU waits for data | Start-up, s |\n|---|---|---|--:|--:|--:|--:|--:|"
)

Key = tuple[str, str]
"""A stage and a loop."""

# The loops of this process that have been warmed up, and the seconds that took.
_ready: dict[tuple[str, Key], tuple[loops.Round, float]] = {}


class Timing(NamedTuple):
    frames_per_second: float
    waiting: float | None
    """At most this share of the time, the device had no work because a batch was late."""


def contenders(work: Workload, name: str, on_gpu: bool) -> dict[Key, Callable[[], loops.Round]]:
    """The first loop of a stage is what the others' speedups are measured against."""
    given = (work, name, torch.device("cuda:0" if on_gpu else "cpu"))
    found = {("training", "plain"): partial(loops.plain_training, *given)}
    for gpu_step in ("eager", "graph", "compiled") if on_gpu else ("eager",):
        found["training", f"`{gpu_step}`"] = partial(loops.our_training, *given, gpu_step)
    for way, batched in (("in batches", True), ("singly", False)):
        found["extraction", f"plain, {way}"] = partial(loops.plain_extraction, *given, batched)
    for precision, bfloat16 in (("float32", False), ("bfloat16", True)):
        found["extraction", f"`{precision}`"] = partial(loops.our_extraction, *given, bfloat16)
    return found


def warm_up(work: Workload, name: str) -> None:
    torch.set_num_threads(1)
    with open_device("auto", gpu=0) as device:
        for key, start in contenders(work, name, device.type == "cuda").items():
            started = time.perf_counter()
            run = start()
            run()
            _ready[name, key] = run, time.perf_counter() - started
            torch.cuda.empty_cache()


def time_round(run: loops.Round) -> Timing:
    finish = torch.cuda.synchronize if torch.cuda.is_available() else lambda: None
    finish()
    started = time.perf_counter()
    frames, waited = run()
    finish()
    seconds = time.perf_counter() - started
    return Timing(frames / seconds, None if waited is None else waited / seconds)


def time_network(work: Workload, name: str) -> list[str]:
    """Time the loops in turns, and return their rows of the table."""
    ready = {key: _ready.pop((name, key)) for of, key in list(_ready) if of == name}
    # The first round allocates the memory that was given back after warming up.
    _, *rounds = ([time_round(run) for run, _ in ready.values()] for _ in range(work.rounds + 1))
    rows, peers = [], {}
    for ((stage, loop), (_, start)), timings in zip(
        ready.items(), zip(*rounds, strict=True), strict=True
    ):
        rates, waits = zip(*timings, strict=True)
        rate = statistics.median(rates)
        cells = [f"`{name}`", stage, loop, f"{rate / 1e6:.3g}"]
        cells += [
            f"{rate / peers.setdefault(stage, rate):.2f}",
            f"{(max(rates) - min(rates)) / rate:.0%}",
        ]
        cells += ["" if None in waits else f"{statistics.median(waits):.1%}", f"{start:.0f}"]
        rows.append(f"| {' | '.join(cells)} |")
    return rows


def table(
    networks: Sequence[str], tiny: bool = False, until_quiet: Callable[[], object] = lambda: None
) -> Iterator[str]:
    """All networks warm up at once. Timing starts after that, when `until_quiet` has returned."""
    spawn, on_gpu = multiprocessing.get_context("spawn"), torch.cuda.is_available()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        work = Workload(folder, **_TINY if tiny else {})
        work.write()
        new_worker = partial(ProcessPoolExecutor, 1, spawn) if on_gpu else ThreadPoolExecutor
        workers = {name: stack.enter_context(new_worker()) for name in networks}
        warming = {name: worker.submit(warm_up, work, name) for name, worker in workers.items()}
        wait(warming.values())
        until_quiet()
        card = torch.cuda.get_device_name(0) if on_gpu else "No GPU"
        yield f"{card}, torch {torch.__version__}\n"
        yield _HEADER
        # A network that failed is reported last, so that the others are still timed.
        for name in sorted(networks, key=lambda name: warming[name].exception() is not None):
            warming[name].result()
            yield from workers[name].submit(time_network, work, name).result()
            workers[name].shutdown()


def add_networks_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--networks",
        nargs="+",
        choices=NETWORKS,
        default=list(NETWORKS),
        help="all at once need a GPU of 80 GB",
    )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_networks_option(parser)
    parser.add_argument("--tiny", action="store_true", help="only show that it runs, as on a CPU")
    options = parser.parse_args(arguments)
    if not (torch.cuda.is_available() or options.tiny):
        parser.error("there is no GPU. Add --tiny to see only that the benchmark runs.")
    for line in table(options.networks, options.tiny):
        print(line, flush=True)


if __name__ == "__main__":
    main()
