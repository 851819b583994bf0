"""Time each stage beside Kaldi's own programs, on one core. Needs about 3 GB in TMPDIR."""

import argparse
import contextlib
import math
import os
import sys
import tempfile
from pathlib import Path

from kaldi_backend import find_kaldi

from xvecflow.errors import InputError

from . import augment, egs, extract, features, machine, score, train
from .commands import BenchmarkError
from .display import contention_warnings, format_results
from .inputs import Inputs
from .results import LIMIT_COLUMNS, STAGES, limit_rows, saved_rows, stage_row, update_table
from .timing import time_stage

_BENCHMARKS = {
    "features": features.prepare,
    "augment": augment.prepare,
    "egs": egs.prepare,
    "train": train.prepare,
    "extract": extract.prepare,
    "score": score.prepare,
}


def benchmark(corpus: Path | None, stages: list[str], runs: int, scale: float, out: Path) -> None:
    if corpus and not (corpus / "train").is_dir():
        raise BenchmarkError(f"{corpus}: has no folder 'train'. Correct CORPUS, or leave it out.")
    kaldi = find_kaldi()
    if kaldi is None:
        raise BenchmarkError("Kaldi is neither on PATH nor in .kaldi/bin. Run: make kaldi")
    os.environ["PATH"] = f"{kaldi.absolute()}{os.pathsep}{os.environ['PATH']}"
    out.mkdir(parents=True, exist_ok=True)
    stages_file = out.absolute() / "benchmark.tsv"
    limits_file = stages_file.with_name("benchmark-limits.tsv")
    for table in (stages_file, limits_file):
        # A damaged table is reported now, and not after minutes of timing.
        saved_rows(table)
    outcomes, rates = {}, []
    with tempfile.TemporaryDirectory(prefix="xvecflow-") as scratch, contextlib.chdir(scratch):
        inputs, described = Inputs(corpus, scale), machine.describe(kaldi)
        for name in dict.fromkeys(STAGES[stage].benchmark for stage in stages):
            benchmark = _BENCHMARKS[name](inputs)
            outcomes[name] = time_stage(name, benchmark, runs)
            if benchmark.multiply_adds:
                rates.append(machine.multiply_adds_a_second())
            # Written as it goes, so that a later failure loses nothing.
            done = [stage for stage in stages if STAGES[stage].benchmark in outcomes]
            rows = [stage_row(stage, outcomes[STAGES[stage].benchmark]) for stage in done]
            limits = list(limit_rows(outcomes, max(rates, default=None)))
            update_table(stages_file, list(rows[0]), rows, order=list(STAGES))
            update_table(limits_file, LIMIT_COLUMNS, limits)
    method = f"{corpus or 'Synthetic voices'}; one core and one thread a side; medians of {runs}"
    print("", *described, method, "", format_results(rows, limits), "", sep="\n")
    print(*contention_warnings(outcomes), f"Written to {out / 'benchmark.tsv'}", sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m speed", description=__doc__)
    parser.add_argument(
        "--corpus",
        type=Path,
        help="holds train, and perhaps noise, music and rirs; by default all is simulated",
    )
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES, metavar="STAGE")
    parser.add_argument("--runs", type=int, default=3, help="of each side (default: 3)")
    parser.add_argument("--scale", type=float, default=1, help="of the work (default: 1)")
    parser.add_argument("--output", type=Path, default=Path("results"), help="a folder")
    given = parser.parse_args()
    if given.runs < 1 or not 0 < given.scale < math.inf:
        parser.error("--runs and --scale must be above 0")
    stages = [stage for stage in STAGES if stage in given.stages]
    corpus = given.corpus and given.corpus.expanduser().absolute()
    try:
        benchmark(corpus, stages, given.runs, given.scale, given.output)
    except (BenchmarkError, InputError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
