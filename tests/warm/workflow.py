"""Runs whose Snakemake and jobs are forked, since imports would be most of a test's time.

The tests of the demo, the wheel and Slurm, and runs that are killed, start every process cold.
"""

import atexit
import multiprocessing
import os
import runpy
import shlex
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        *("snakemake.cli", "snakemake.workflow", "snakemake.report.html_reporter"),
        *("snakemake_executor_plugin_slurm", "smart_open"),
        *(
            f"xvecflow.workflow.{name}"
            for name in ("resources.forecast", "resources.requests", "run")
        ),
    ]
)


def run(arguments, folder, variables):
    """Return the exit status, and all that was printed. Every job gets one thread."""
    with tempfile.NamedTemporaryFile() as output:
        given = (list(map(str, arguments)), folder, variables, output.name, _python())
        process = _CONTEXT.Process(target=_main, args=given)
        process.start()
        process.join()
        return process.exitcode, Path(output.name).read_text()


@cache
def _python():
    """Start the job server, and return a stand-in for Python that sends it the rules' scripts."""
    here, folder = Path(__file__).parent, Path(tempfile.mkdtemp(prefix="warm-"))
    atexit.register(shutil.rmtree, folder)
    threads = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL")}
    command = [sys.executable, "-P", here / "job_server.py", folder / "socket"]
    server = subprocess.Popen(command, env=os.environ | threads, stdout=subprocess.PIPE)
    atexit.register(server.terminate)
    assert server.stdout.readline() == b"listening\n"
    client = [sys.executable, "-I", "-S", str(here / "job_client.py"), str(folder / "socket")]
    (folder / "python").write_text(
        f'#!/bin/sh\ncase "$1" in */scripts/*.py) exec {shlex.join(client)} "$@";; esac\n'
        f'exec {shlex.quote(sys.executable)} "$@"\n'
    )
    (folder / "python").chmod(0o755)
    return str(folder / "python")


def _main(arguments, folder, variables, output, python):
    descriptor = os.open(output, os.O_WRONLY | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(descriptor, stream)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sys.executable, sys.argv[1:] = python, arguments
    runpy.run_module("snakemake", run_name="__main__", alter_sys=True)
