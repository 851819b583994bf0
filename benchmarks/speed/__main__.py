"""Time each stage beside Kaldi's programs or other toolkits. Needs about 3 GB in TMPDIR."""

import argparse
import contextlib
import math
import os
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from xvecflow.config.cpu import why_slow
from xvecflow.errors import InputError

from . import diarize, embed, feeding, machine, steps
from .commands import BenchmarkError
from .display import contention_warnings, format_results
from .inputs import Inputs
from .results import (
    GROUPS,
    KALDI_STAGES,
    LIMIT_COLUMNS,
    STAGES,
    limit_rows,
    saved_rows,
    stage_row,
    update_table,
)
from .timing import StageBenchmark, time_stage


def prepare(name: str, inputs: Inputs, stages: list[str]) -> StageBenchmark:
    """Prepare a benchmark, with only the peers that these stages compare with."""
    if name in KALDI_STAGES:
        # Imported only now, since the other stages run without Kaldi's packages.
        return import_module(f"{__package__}.{name}").prepare(inputs)
    if name == "diarize":
        return diarize.prepare(inputs)
    if name == "feeding":
        return feeding.prepare(inputs)
    if name.startswith("step_"):
        return steps.prepare(inputs, name.removeprefix("step_"))
    rows = [STAGES[stage] for stage in stages if STAGES[stage].benchmark == name]
    peers = {side for row in rows for side in (row.side, row.ours)} - {"ours"}
    return embed.prepare_verify(inputs) if name == "verify" else embed.prepare(inputs, name, peers)


def _add_kaldi_to_path() -> Path:
    from kaldi_backend import find_kaldi

    kaldi = find_kaldi()
    if kaldi is None:
        raise BenchmarkError("Kaldi is neither on PATH nor in .kaldi/bin. Run: make kaldi")
    os.environ["PATH"] = f"{kaldi.absolute()}{os.pathsep}{os.environ['PATH']}"
    return kaldi


def benchmark(corpus: Path | None, stages: list[str], runs: int, scale: float, out: Path) -> None:
    if corpus and not (corpus / "train").is_dir():
        raise BenchmarkError(f"{corpus}: has no folder 'train'. Correct CORPUS, or leave it out.")
    kaldi = _add_kaldi_to_path() if set(stages) & set(KALDI_STAGES) else None
    if set(stages) - set(KALDI_STAGES):
        embed.require_peers(any(STAGES[stage].side == "onnx" for stage in stages))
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
            benchmark = prepare(name, inputs, stages)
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
    parser.add_argument(
        "--stages",
        nargs="+",
        choices=[*STAGES, *GROUPS],
        default=["kaldi", "peers", "training", "diarize", *["int8"] * (not why_slow("int8"))],
        metavar="STAGE",
        help=f"of {', '.join(STAGES)}; or all of one kind: {', '.join(GROUPS)}",
    )
    parser.add_argument("--runs", type=int, default=3, help="of each side (default: 3)")
    parser.add_argument("--scale", type=float, default=1, help="of the work (default: 1)")
    parser.add_argument("--output", type=Path, default=Path("results"), help="a folder")
    given = parser.parse_args()
    if given.runs < 1 or not 0 < given.scale < math.inf:
        parser.error("--runs and --scale must be above 0")
    named = {stage for name in given.stages for stage in GROUPS.get(name, [name])}
    stages = [stage for stage in STAGES if stage in named]
    corpus = given.corpus and given.corpus.expanduser().absolute()
    try:
        benchmark(corpus, stages, given.runs, given.scale, given.output)
    except (BenchmarkError, InputError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
