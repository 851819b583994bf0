"""What the workflow costs beside its work: a run with nothing to do, and the start of each job.

The folder is a finished working directory with its benchmark.yaml, as recipe.py leaves it.
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from measure import cost_of_logs, print_beside_target

_ROOT = Path(__file__).resolve().parents[1]
_CORES = 2


@dataclass(frozen=True)
class Overhead:
    idle_seconds: float
    start_up_share: float
    """Of all the jobs' seconds, start-up included."""


def measure_overhead(folder: Path, repeats: int = 3) -> Overhead:
    """Print both figures beside their targets. Each time is the median of `repeats` runs."""
    if not (folder / "benchmark.yaml").exists():
        sys.exit(f"{folder}: holds no benchmark.yaml. Name a folder in which recipe.py has run.")
    if "Nothing to be done" not in _snakemake(folder, "--dry-run"):
        sys.exit(f"{folder}: still has jobs to run. Finish them first.")
    idle = statistics.median(_idle_seconds(folder) for _ in range(repeats))
    starting = working = 0.0
    print(f"{'script':<28}{'jobs':>5}{'start-up each, s':>18}{'work in all, s':>16}")
    for script in sorted((_ROOT / "scripts").glob("*.py")):
        place = folder / "results" / "logs" / script.stem
        if logs := [*place.parent.glob(f"{place.name}.log"), *place.rglob("*.log")]:
            each = statistics.median(_start_up_seconds(script) for _ in range(repeats))
            work, _ = cost_of_logs(logs)
            starting, working = starting + len(logs) * each, working + work
            print(f"{script.stem:<28}{len(logs):5}{each:18.2f}{work:16.1f}")
    if not working:
        sys.exit(f"{folder}: results/logs holds no finished job's log.")
    overhead = Overhead(idle, starting / (starting + working))
    print_beside_target("seconds of a run with nothing to do", overhead.idle_seconds, 3)
    print_beside_target("start-up, % of the jobs' time", 100 * overhead.start_up_share, 10)
    return overhead


def _snakemake(folder: Path, *options: str) -> str:
    command = [sys.executable, "-m", "snakemake", "-s", str(_ROOT / "Snakefile"), *options]
    command += ["--configfile", "benchmark.yaml", "--cores", str(_CORES)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return done.stdout + done.stderr


def _idle_seconds(folder: Path) -> float:
    started = time.monotonic()
    _snakemake(folder)
    return time.monotonic() - started


def _start_up_seconds(script: Path) -> float:
    """Return the CPU time up to the job's first line. What it imports later counts as work."""
    command = ["sh", str(script.with_name("step.sh")), script.stem, "--help"]
    variables = {"XVECFLOW_PYTHON": sys.executable}
    variables |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, env=os.environ | variables, stdout=subprocess.DEVNULL, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a finished working directory")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    measure_overhead(arguments.folder.absolute(), arguments.repeats)
