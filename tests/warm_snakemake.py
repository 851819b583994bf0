"""Snakemake forked from a process that has imported it, which saves a test seconds on each run."""

import multiprocessing
import os
import runpy
import sys
import tempfile
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        *("snakemake.cli", "snakemake.workflow", "snakemake.report.html_reporter"),
        *("snakemake_executor_plugin_slurm", "xvecflow.workflow.outputs"),
    ]
)


def run(arguments, folder):
    """Return the exit status, and all that was printed."""
    with tempfile.NamedTemporaryFile() as output:
        given = (list(map(str, arguments)), folder, dict(os.environ), output.name)
        process = _CONTEXT.Process(target=_main, args=given)
        process.start()
        process.join()
        return process.exitcode, Path(output.name).read_text()


def _main(arguments, folder, variables, output):
    descriptor = os.open(output, os.O_WRONLY | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(descriptor, stream)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sys.argv[1:] = arguments
    runpy.run_module("snakemake", run_name="__main__", alter_sys=True)
