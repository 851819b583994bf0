"""A user's working directory, driven through Snakemake itself."""

import multiprocessing
import os
import re
import runpy
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import yaml

from xvecflow.config.datasets import SynthesisSettings
from xvecflow.formats.tsv import read_tsv
from xvecflow.synthesis.corpus import synthesise_corpus
from xvecflow.workflow.jobs.fork_server import ADDRESS, start_server

ROOT = Path(__file__).resolve().parents[1]

QUICK = {"preset": "demo", "shards": 1, "train": {"epochs": 1, "batch_size": 16, "device": "cpu"}}

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        *("snakemake.cli", "snakemake.workflow", "snakemake.report.html_reporter"),
        *("snakemake_executor_plugin_slurm", "smart_open"),
        *(
            f"xvecflow.workflow.{name}"
            for name in ("resources.forecast", "resources.requests", "run")
        ),
    ]
)


def forked_snakemake(arguments, folder, variables):
    """Return the exit status, and all that was printed.

    Imports would be most of a test's time, so Snakemake is forked too, and all the runs that have
    the same environment share a job server.
    """
    variables = {name: value for name, value in variables.items() if name != "PYTEST_CURRENT_TEST"}
    if "-n" not in arguments and ADDRESS not in variables:
        variables[ADDRESS] = _job_server(frozenset(variables.items()))
    with tempfile.NamedTemporaryFile() as output:
        given = (list(map(str, arguments)), folder, variables, output.name)
        process = _FORKS.Process(target=_snakemake, args=given)
        process.start()
        process.join()
        return process.exitcode, Path(output.name).read_text()


@cache
def _job_server(variables):
    return start_server(ROOT / "scripts", dict(variables))


def _snakemake(arguments, folder, variables, output):
    descriptor = os.open(output, os.O_WRONLY | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(descriptor, stream)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sys.argv[1:] = arguments
    runpy.run_module("snakemake", run_name="__main__", alter_sys=True)


def voices(folder, speakers, first=0):
    """Write a corpus, and return its ids."""
    settings = SynthesisSettings(speakers=speakers, sessions=2, seconds=1.5, first_speaker=first)
    synthesise_corpus(settings, folder)
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.wav"))


def all_pairs(ids):
    return [
        (a.split("/")[0] == b.split("/")[0], a, b) for n, a in enumerate(ids) for b in ids[n + 1 :]
    ]


def voxceleb_list(pairs):
    return "".join(f"{label:d} {a} {b}\n" for label, a, b in pairs)


@dataclass
class Project:
    folder: Path
    config: dict
    snakefile: Path = ROOT / "Snakefile"

    @property
    def results(self):
        return self.folder / "results"

    def command(self, *arguments, cores=1):
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "my.yaml").write_text(yaml.safe_dump(self.config, sort_keys=False))
        return [
            *(sys.executable, "-m", "snakemake", *arguments, "-s", self.snakefile),
            *("--configfile", "my.yaml"),
            *(("--cores", str(cores)) if cores else ()),
        ]

    def run(self, *arguments, cores=1, succeeds=True, env=None, cold=False, **options):
        """With `cold`, Snakemake starts as a new process, as it does for users.

        So it does with subprocess's `options` or a PYTHONPATH, which a fork could not honour.
        """
        command = self.command(*arguments, cores=cores)
        variables = os.environ | (env or {})
        if cold or options or "PYTHONPATH" in (env or {}):
            options |= {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            done = subprocess.run(command, cwd=self.folder, env=variables, check=False, **options)
            status, output = done.returncode, done.stdout
        else:
            status, output = forked_snakemake(command[3:], self.folder, variables)
        assert (status == 0) == succeeds, output[-6000:]
        assert "Traceback" not in output, output[-6000:]
        return output

    def would_run(self, target="all", **options):
        return jobs_in(self.run(target, "-n", **options))

    def table(self, name):
        return list(read_tsv(self.results / name))

    def scores(self):
        files = sorted((self.results / "scores").rglob("*.txt"))
        assert files
        return {path.relative_to(self.results): path.read_text() for path in files}


def jobs_in(output):
    """Return how many jobs of each rule Snakemake announced."""
    if "Nothing to be done" in output:
        return {}
    if "Job stats:" not in output:
        # A real run keeps the table in Snakemake's log.
        output = Path(re.search(r"^Complete log\(s\): (.*)$", output, re.M)[1]).read_text()
    table = output.partition("Job stats:")[2].partition("\ntotal")[0]
    counts = {rule: int(count) for rule, count in re.findall(r"^(\w+) +(\d+)$", table, re.M)}
    assert counts, output
    counts.pop("all", None)
    return counts
