"""Running the workflow while watching its time and memory."""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import psutil
import yaml

from xvecflow.analysis.usage import read_timing

_SNAKEFILE = Path(__file__).resolve().parents[1] / "Snakefile"
_SECONDS_BETWEEN_SAMPLES = 0.2


@dataclass(frozen=True)
class Cost:
    minutes: float
    all_processes_gb: float
    largest_process_gb: float
    import_seconds: float
    """Summed over Snakemake and all its jobs."""


def run_workflow(folder: Path, config: dict[str, object], cores: int, *targets: str) -> Cost:
    """Run in `folder`. Memory is sampled five times a second, and shared pages count once."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "benchmark.yaml").write_text(yaml.safe_dump(config))
    command = snakemake_command(cores, *targets)
    started, together, largest = time.monotonic(), 0, 0
    variables = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    with (
        subprocess.Popen(command, cwd=folder, env=variables, stderr=subprocess.PIPE) as process,
        ThreadPoolExecutor(1) as reader,
    ):
        imports = reader.submit(_import_seconds, process.stderr)
        while process.poll() is None:
            sizes = _resident_sizes(process.pid)
            together = max(together, sum(each.pss for each in sizes))
            largest = max([largest, *(each.rss for each in sizes)])
            time.sleep(_SECONDS_BETWEEN_SAMPLES)
    if process.returncode:
        sys.exit(process.returncode)
    return Cost((time.monotonic() - started) / 60, together / 1e9, largest / 1e9, imports.result())


def _import_seconds(messages: Iterable[bytes]) -> float:
    """Add up the times that Python reports, and pass the other lines on."""
    microseconds = 0
    for line in messages:
        if b"import time:" in line:
            microseconds += sum(map(int, re.findall(rb"import time: +(\d+)", line)))
        else:
            sys.stderr.buffer.write(line)
            sys.stderr.flush()
    return microseconds / 1e6


def idle_seconds(folder: Path, cores: int) -> tuple[float, float]:
    """Return the median times of runs with nothing to do: ours, and an empty workflow's.

    `folder` must hold a finished run.
    """

    def timed(command: list[str], where: Path | str) -> float:
        started = time.monotonic()
        subprocess.run(command, cwd=where, capture_output=True, check=True)
        return time.monotonic() - started

    bare = [sys.executable, "-m", "snakemake", "--cores", str(cores)]
    with tempfile.TemporaryDirectory() as empty:
        Path(empty, "Snakefile").write_text('rule all:\n    input: "Snakefile"\n')
        pairs = [(timed(snakemake_command(cores), folder), timed(bare, empty)) for _ in range(5)]
    ours, theirs = map(median, zip(*pairs, strict=True))
    return ours, theirs


def snakemake_command(cores: int, *targets: str) -> list[str]:
    command = [sys.executable, "-m", "snakemake", *targets, "-s", str(_SNAKEFILE)]
    return [*command, "--configfile", "benchmark.yaml", "--cores", str(cores), "--quiet", "rules"]


def cost_of_logs(logs: Iterable[Path]) -> tuple[float, float]:
    """Return the jobs' total seconds without start-up, and the largest job's gigabytes."""
    costs = list(filter(None, map(read_timing, logs)))
    return sum(seconds for seconds, _ in costs), max((size for _, size in costs), default=0)


def print_beside_target(name: str, value: float, most: float) -> None:
    print(f"{name:<44}{value:10.3g}   at most {most:<6g}{'met' if value <= most else 'MISSED'}")


def require_new(folder: Path) -> None:
    if (folder / "results").exists():
        sys.exit(f"{folder}: already holds results, which would be reused. Name a new folder.")


def _resident_sizes(root: int) -> list[Any]:
    sizes = []
    with contextlib.suppress(psutil.Error):
        parent = psutil.Process(root)
        for process in (parent, *parent.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                sizes.append(process.memory_full_info())
    return sizes
