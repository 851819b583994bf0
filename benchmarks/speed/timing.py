"""Timing each "side" of a stage (ours, Kaldi's or a plain loop) in turn, and comparing them."""

import os
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from .commands import CORES, Cost, run_at_once

TWO_CORES = "two_cores"
# With less work than this share of the start-up, the noise of the start-up would be the result.
_MIN_WORK = 0.5


@dataclass(frozen=True)
class Side:
    name: str
    command: Callable[[Any, Path], str]
    """Takes the input and an empty folder for the output."""
    counted: Callable[[Path], float] | None = field(default=None, kw_only=True)
    """Returns the seconds of a finished run that timed its own work."""
    uncounted: Callable[[Path], float] = lambda _: 0.0
    """Returns the seconds that a finished run spent on work that the other sides do not do."""
    at_once: int = 1
    cores: int = 1


@dataclass
class Timing:
    idle: list[Cost] = field(default_factory=list)
    full: list[Cost] = field(default_factory=list)

    @property
    def startup(self) -> float:
        return median(cost.seconds for cost in self.idle) if self.idle else 0.0

    @property
    def whole(self) -> float:
        return median(cost.seconds for cost in self.full)

    @property
    def peak_bytes(self) -> float:
        return max(cost.peak_bytes for cost in self.full)

    @property
    def outlasts_startup(self) -> bool:
        return bool(self.idle) and self.whole - self.startup >= _MIN_WORK * self.startup

    def seconds(self, subtract_startup: bool) -> float:
        return self.whole - self.startup * subtract_startup

    def spread(self, subtract_startup: bool) -> float:
        """Return the slowest run minus the fastest, as a share of the median."""
        seconds = [cost.seconds for cost in self.full]
        return (max(seconds) - min(seconds)) / self.seconds(subtract_startup)


@dataclass(frozen=True)
class Comparison:
    """Start-up is taken off both sides, or off neither."""

    ours: Timing
    peer: Timing

    @property
    def subtract_startup(self) -> bool:
        return self.ours.outlasts_startup and self.peer.outlasts_startup

    @property
    def speedup(self) -> float:
        return self.peer.seconds(self.subtract_startup) / self.ours.seconds(self.subtract_startup)


class MultiplyAdds(NamedTuple):
    direct: float
    """With plain convolutions."""
    executed: float | None = None
    """With Winograd's method, as we run them, where that is counted."""


@dataclass(frozen=True)
class StageBenchmark:
    """A stage that is ready to be timed."""

    work: str
    """A description of the input, such as "10 min of audio"."""
    sides: Sequence[Side]
    idle: Any
    """A tiny input, whose time is taken as the start-up. With None, no time is taken off."""
    full: Any
    check: Callable[[Mapping[str, Path]], str]
    """Takes each side's output folder, and says how well they agree or raises BenchmarkError."""
    multiply_adds: MultiplyAdds | None = None


@dataclass(frozen=True)
class Outcome:
    benchmark: StageBenchmark
    timings: Mapping[str, Timing]
    agreement: str


def with_two_cores(ours: Side) -> list[Side]:
    """Return the side and, if there are two cores, two such shards at once."""
    return [ours, replace(ours, name=TWO_CORES, at_once=2)][: len(CORES)]


def time_stage(stage: str, benchmark: StageBenchmark, runs: int) -> Outcome:
    timings = {side.name: Timing() for side in benchmark.sides}
    folder, agreement = Path("timed"), ""
    for number in range(runs):
        for side in benchmark.sides:
            timing, startup = timings[side.name], ""
            if benchmark.idle is not None:
                timing.idle.append(_time(side, benchmark.idle, folder / side.name))
                startup = f", of which start-up {_format_cost(timing.idle[-1])}"
            timing.full.append(_time(side, benchmark.full, folder / side.name))
            took = _format_cost(timing.full[-1]) + startup
            print(f"{stage}, run {number + 1}, {side.name}: {took}", file=sys.stderr)
        agreement = agreement or benchmark.check({name: folder / name / "0" for name in timings})
    shutil.rmtree(folder)
    return Outcome(benchmark, timings, agreement)


def _time(side: Side, given: Any, folder: Path) -> Cost:
    shutil.rmtree(folder, ignore_errors=True)
    # Flush what another side wrote, so that this one does not wait for the disk.
    os.sync()
    outs = [folder / str(number) for number in range(side.at_once)]
    cost = run_at_once([(side.command(given, out), out) for out in outs], side.cores)
    seconds = side.counted(outs[0]) if side.counted else cost.seconds - side.uncounted(outs[0])
    return cost._replace(seconds=seconds)


def _format_cost(cost: Cost) -> str:
    return f"{cost.seconds:.2f} s ({cost.cpu_seconds:.2f} s of CPU)"
