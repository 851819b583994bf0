"""Running shell commands, ours and Kaldi's alike: one core, one thread, and a log."""

import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from xvecflow.workflow.jobs.step import flags

ROOT = Path(__file__).resolve().parents[2]
LOG = "command.log"
CORES = sorted(os.sched_getaffinity(0), reverse=True)

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class BenchmarkError(Exception):
    """The benchmark cannot give true figures."""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: float
    """Of the largest process."""


def job(script: str, out: Path, **values: object) -> str:
    """Return the command with which a rule runs one of our scripts."""
    step = ["sh", str(ROOT / "scripts" / "step.sh"), script]
    return shlex.join([*step, *flags(log=out / "job.log", **values)])


def module(name: str, *arguments: object) -> str:
    """Return the command that runs a module of this package."""
    command = [sys.executable, "-m", f"{__package__}.{name}", *map(str, arguments)]
    return f"PYTHONPATH={shlex.quote(str(ROOT / 'benchmarks'))} {shlex.join(command)}"


def run(command: str, out: Path) -> str:
    """Run a command that is not timed, and return what it printed."""
    run_at_once([(command, out)])
    return (out / LOG).read_text()


def run_at_once(commands: Sequence[tuple[str, Path]]) -> Cost:
    """Give each a core, and a folder for its log. Return the largest of each cost."""
    environment = os.environ | _ONE_THREAD | {"XVECFLOW_PYTHON": sys.executable, "LC_ALL": "C"}
    stopwatch = [sys.executable, "-I", "-S", str(Path(__file__).with_name("stopwatch.py"))]
    processes = []
    for core, (command, out) in zip(CORES[: len(commands)], commands, strict=True):
        out.mkdir(parents=True, exist_ok=True)
        arguments = [*stopwatch, str(core), str(out / LOG), command]
        processes.append(subprocess.Popen(arguments, stdout=subprocess.PIPE, env=environment))
    printed = [process.communicate()[0] for process in processes]
    for process, (command, out) in zip(processes, commands, strict=True):
        if process.returncode:
            ending = (out / LOG).read_text(errors="replace")[-2000:]
            raise BenchmarkError(f"This command failed:\n{command}\n\n{ending}")
    return Cost(*map(max, zip(*(map(float, each.split()) for each in printed), strict=True)))
