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

_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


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
    path = shlex.quote(str(ROOT / "benchmarks")) + '"${PYTHONPATH:+:$PYTHONPATH}"'
    return f"PYTHONPATH={path} {shlex.join(command)}"


def run(command: str, out: Path) -> str:
    """Run a command that is not timed, and return what it printed."""
    run_at_once([(command, out)])
    return (out / LOG).read_text()


def run_at_once(commands: Sequence[tuple[str, Path]], cores_each: int = 1) -> Cost:
    """Give each its cores, and a folder for its log. Return the largest of each cost."""
    environment = {key: each for key, each in os.environ.items() if key not in _THREAD_LIMITS}
    # With several cores, a command chooses its threads as it would for a user.
    environment |= dict.fromkeys(_THREAD_LIMITS, "1") if cores_each == 1 else {}
    environment |= {"XVECFLOW_PYTHON": sys.executable, "LC_ALL": "C"}
    stopwatch = [sys.executable, "-I", "-S", str(Path(__file__).with_name("stopwatch.py"))]
    processes = []
    for number, (command, out) in enumerate(commands):
        cores = ",".join(str(CORES[number * cores_each + n]) for n in range(cores_each))
        out.mkdir(parents=True, exist_ok=True)
        arguments = [*stopwatch, cores, str(out / LOG), command]
        processes.append(subprocess.Popen(arguments, stdout=subprocess.PIPE, env=environment))
    printed = [process.communicate()[0] for process in processes]
    for process, (command, out) in zip(processes, commands, strict=True):
        if process.returncode:
            ending = (out / LOG).read_text(errors="replace")[-2000:]
            raise BenchmarkError(f"This command failed:\n{command}\n\n{ending}")
    return Cost(*map(max, zip(*(map(float, each.split()) for each in printed), strict=True)))
