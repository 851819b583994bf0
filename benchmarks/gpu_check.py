"""Everything that needs a GPU: its tests, the whole workflow, and then the benchmark alone.

The tests and the workflow run side by side, while the benchmark's networks are compiled.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import gpu
import torch
import yaml
from measure import snakemake_command

from xvecflow.formats.tsv import read_tsv

_ROOT = Path(__file__).resolve().parents[1]
# With no datasets, the workflow takes the demo's synthetic voices.
WORKFLOW = {
    "preset": "full",
    "train": {"device": "cuda"},
    "models": {
        "default": {},
        "module": {
            "network": "campplus",
            "extract_precision": "bfloat16",
            "train": {"teacher": "default"},
        },
    },
}
# These jobs spend most of their time starting.
_JOBS_PER_GPU = 4
# A loose bound, which only shows that the networks have learnt.
_MAX_EER = 10


def run_logged(command: list[str], folder: Path, log: Path) -> tuple[bool, str]:
    """Return whether the command succeeded, and how long it took in words."""
    started = time.monotonic()
    with log.open("w") as output:
        done = subprocess.run(command, cwd=folder, stdout=output, stderr=output, check=False)
    return done.returncode == 0, f"{time.monotonic() - started:.0f} s"


def run_tests(output: Path) -> tuple[bool, str]:
    log, command = output / "tests.log", [sys.executable, "-m", "pytest", "tests/gpu", "-q", "-n4"]
    passed, _ = run_logged(command, _ROOT, log)
    return passed, f"GPU tests: {log.read_text().splitlines()[-1]}. See {log}."


def run_workflow(output: Path) -> tuple[bool, str]:
    log, folder = output / "workflow.log", Path(tempfile.mkdtemp(prefix="workflow-", dir=output))
    (folder / "benchmark.yaml").write_text(yaml.safe_dump(WORKFLOW))
    command = [
        "env",
        f"XVECFLOW_JOBS_PER_GPU={_JOBS_PER_GPU}",
        *snakemake_command(len(os.sched_getaffinity(0))),
    ]
    passed, took = run_logged([*command, "--resources", f"gpu={_JOBS_PER_GPU}"], folder, log)
    if not passed:
        return False, f"The workflow failed after {took}. See {log}."
    rows = read_tsv(folder / "results" / "metrics.tsv")
    eers = {
        row["model"]: float(row["eer"])
        for row in rows
        if row["trials"] == "test" and row["chosen"] == "yes"
    }
    listed = ", ".join(f"{model} {eer:.1f}%" for model, eer in eers.items())
    return max(
        eers.values()
    ) < _MAX_EER, f"The workflow took {took}. Test EER: {listed}. See {folder}."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the folder for the logs and benchmark.md")
    gpu.add_networks_option(parser)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("torch sees no GPU. `xvecflow doctor` says why.")
    output, started, lines = options.output.absolute(), time.monotonic(), []
    output.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor() as threads:
        checks = [threads.submit(check, output) for check in (run_workflow, run_tests)]
        for check in checks:
            check.add_done_callback(lambda done: print(done.result()[1], flush=True))
        for line in gpu.table(options.networks, until_quiet=lambda: wait(checks)):
            print(line, flush=True)
            lines.append(line)
    (output / "benchmark.md").write_text("\n".join([*lines, ""]))
    passed = all(check.result()[0] for check in checks)
    print(
        f"\n{'Passed' if passed else 'FAILED'} in {(time.monotonic() - started) / 60:.1f} minutes."
    )
    sys.exit(not passed)


if __name__ == "__main__":
    main()
