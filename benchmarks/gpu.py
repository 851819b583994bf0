"""Training and extraction on a GPU, beside plain Conv1d loops of the same networks.

Needs no corpus, and of other packages only torch, numpy, pydantic and safetensors.
"""

import argparse
import itertools
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

import gpu_contenders as loops
import torch
from gpu_workload import Workload

from xvecflow.hardware.device import open_device

NETWORKS = ("tdnn", "etdnn", "ecapa512")
_TINY = {"dim": 8, "speakers": 8, "batch_size": 2, "frames": 36, "lengths": 2, "steps": 2}
_TINY |= {"utterances": 2, "rounds": 1}
# What each stage's speedups are measured against.
_PEERS = {"train": "plain autocast", "extract": "plain autocast, singly"}
_COMPILED = ("train", "ours, compiled")

Key = tuple[str, str]
"""A stage and a loop."""

# The loops of this process that have been warmed up, and the seconds that took.
_ready: dict[tuple[str, Key], tuple[loops.Round, float]] = {}


class Timing(NamedTuple):
    frames_per_second: float
    spread: float
    """From the slowest round to the fastest, as a share of the median."""
    waiting: float | None
    """The share of the time that the CPU spent waiting for a batch."""


Timings = dict[Key, tuple[Timing, float]]
"""With the seconds that each loop took to start."""


def contenders(work: Workload, name: str, device: str) -> dict[Key, Callable[[], loops.Round]]:
    on_gpu = device == "cuda"
    given = (work, name, torch.device("cuda:0" if on_gpu else "cpu"))
    found = {}
    # Most CPUs only emulate bf16.
    for label, autocast in (("plain fp32", False), ("plain autocast", True))[: 1 + on_gpu]:
        found["train", label] = partial(loops.plain_training, *given, autocast)
        for way, batched in (("singly", False), ("batched", True)):
            extraction = partial(loops.plain_extraction, *given, autocast, batched)
            found["extract", f"{label}, {way}"] = extraction
    for gpu_step in ("eager", "graph", "compiled") if on_gpu else ("eager",):
        found["train", f"ours, {gpu_step}"] = partial(loops.our_training, *given, gpu_step)
    found["extract", "ours"] = partial(loops.our_extraction, *given)
    return found


def warm_up(work: Workload, name: str, keys: list[Key]) -> None:
    torch.set_num_threads(1)
    with open_device("auto", gpu=0) as device:
        for key in keys:
            started = time.perf_counter()
            run = contenders(work, name, device.type)[key]()
            run()
            _ready[name, key] = run, time.perf_counter() - started


def time_rounds(run: loops.Round, rounds: int, on_gpu: bool = False) -> Timing:
    rates, waits = [], []
    finish = torch.cuda.synchronize if on_gpu else lambda: None
    for _ in range(rounds):
        finish()
        started = time.perf_counter()
        done = run()
        finish()
        seconds = time.perf_counter() - started
        rates.append(done.frames / seconds)
        if done.seconds_waiting is not None:
            waits.append(done.seconds_waiting / seconds)
    rate, waiting = statistics.median(rates), statistics.median(waits) if waits else None
    return Timing(rate, (max(rates) - min(rates)) / rate, waiting)


def time_ready(work: Workload, name: str, keys: list[Key]) -> Timings:
    ready = {key: _ready.pop((name, key)) for key in keys}
    timed = partial(time_rounds, rounds=work.rounds, on_gpu=torch.cuda.is_available())
    return {key: (timed(run), start) for key, (run, start) in ready.items()}


def measure(work: Workload, networks: list[str], device: str) -> Iterator[str]:
    """All warm up at once. Then one loop is timed at a time, and the compiled ones last."""
    spawn, on_gpu = multiprocessing.get_context("spawn"), device == "cuda"
    timings: dict[str, Timings] = {name: {} for name in networks}
    with ExitStack() as stack:
        parts = []
        for compiled, name in itertools.product((False, True), networks):
            keys = [key for key in contenders(work, name, device) if compiled == (key == _COMPILED)]
            worker = ProcessPoolExecutor(1, spawn) if on_gpu else ThreadPoolExecutor(1)
            warm = stack.enter_context(worker).submit(warm_up, work, name, keys)
            parts.append((compiled, name, keys, worker, warm))
        wait([warm for compiled, *_, warm in parts if not compiled])
        for compiled, name, keys, worker, warm in parts:
            warm.result()
            timings[name] |= worker.submit(time_ready, work, name, keys).result()
            if compiled:
                yield from rows(name, timings[name])


def rows(name: str, timings: Timings) -> Iterator[str]:
    for stage, peer in _PEERS.items():
        found = {loop: each for (of, loop), each in timings.items() if of == stage}
        for loop, (timing, start) in found.items():
            rate = timing.frames_per_second
            speedup = f"{rate / found[peer][0].frames_per_second:.2f}" if peer in found else ""
            waiting = "" if timing.waiting is None else f"{timing.waiting:.1%}"
            cells = (f"{rate:.0f}", speedup, f"{timing.spread:.0%}", waiting, f"{start:.1f}")
            yield "\t".join((name, stage, loop, *cells))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--networks",
        nargs="*",
        choices=NETWORKS,
        default=list(NETWORKS),
        help="all at once need a GPU of 80 GB",
    )
    parser.add_argument("--tiny", action="store_true", help="only show that it runs, as on a CPU")
    options = parser.parse_args(arguments)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cpu" and options.networks and not options.tiny:
        parser.error("there is no GPU. Add --tiny, or --networks with no name for only the loader.")
    card = torch.cuda.get_device_name(0) if device == "cuda" else "no GPU"
    print(f"# {card}, torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as folder:
        work = Workload(Path(folder), **_TINY if options.tiny else {})
        work.write()
        for mapped, store in ((False, "newly opened"), (True, "mapped")):
            rate = time_rounds(loops.loading(work, mapped), work.rounds).frames_per_second
            print(f"# loader, {store} store: {rate / work.frames:,.0f} chunks a second on one core")
        print("network\tstage\tloop\tframes_per_second\tspeedup\tspread\tdata_wait\tstart_seconds")
        for row in measure(work, options.networks, device):
            print(row, flush=True)


if __name__ == "__main__":
    main()
