"""What each technique adds, from Kaldi's settings to the default, and where the gain holds.

A corpus has the folders train, dev, test, accent, accent-unlabelled, noise, music and rirs, and
the lists dev.txt, test.txt and accent.txt in trials/. Repeating the command resumes the run.
"""

import argparse
import math
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import yaml
from held_out_sounds import split_sounds
from ladder import ACCENT, BACKENDS, IMPORTED, LADDER, LEFT_OUT, NETWORKS, PRESETS, Row, recipes
from measure import snakemake_command

from xvecflow.backend.evaluation import Evaluation, read_evaluation
from xvecflow.config.gpu import gpu_count
from xvecflow.config.yaml_files import merge, read_yaml
from xvecflow.formats.tsv import read_tsv
from xvecflow.models.xconfig.graph import build_graph
from xvecflow.models.xconfig.spec import XconfigSpec
from xvecflow.workflow import paths

ROOT = Path(__file__).resolve().parents[1]
CONDITIONS = ("noise", "rooms", "telephone", "microphone", "short")
DEGRADED = tuple(f"test-{each}" for each in CONDITIONS)


class Table(NamedTuple):
    rows: Sequence[Row]
    lists: tuple[str, ...]
    """Trial lists. The first gives the interval and Cllr. With none, the rows are only trained."""


TABLES = {
    "ladder": Table((IMPORTED, *LADDER), ("test", "dev", *DEGRADED)),
    "accent": Table(ACCENT, ("accent",)),
    "networks": Table(NETWORKS, ()),
    "left-out": Table(LEFT_OUT, ("test", "dev", *DEGRADED)),
}


def write_config(
    folder: Path, corpus: Path, seeds: int, fraction: float, kaldi_model: Path | None = None
) -> None:
    sounds = split_sounds(corpus, folder / "sounds")
    names = ("train", "dev", "test", "accent", "accent-unlabelled")
    datasets = {name.replace("-", "_"): str(corpus / name) for name in names}
    trials = {name: {"list": str(corpus / "trials" / f"{name}.txt")} for name in names[1:4]}
    trials["test"]["conditions"] = list(CONDITIONS)
    config = {
        "preset": "kaldi",
        "datasets": datasets,
        "trials": trials,
        **sounds,
        "train": {"dev_utterances": 0},
        "models": {
            f"{name}-{seed}": _seeded(recipe, seed, fraction)
            for name, recipe in recipes().items()
            for seed in range(seeds)
        },
        "backends": BACKENDS,
    }
    if kaldi_model:
        config["models"][f"{IMPORTED.model}-0"] = {"import": str(kaldi_model.absolute())}
    (folder / "benchmark.yaml").write_text(yaml.safe_dump(config))


def _seeded(recipe: dict[str, Any], seed: int, fraction: float) -> dict[str, Any]:
    train = {"seed": seed, "epochs": recipe["train"]["epochs"] * fraction}
    return merge(recipe, {"train": train, "egs": {"seed": seed}})


def evaluation_of(row: Row, seed: int, trials: str) -> str:
    model, layer = f"{row.model}-{seed}", _embedding_layer(row.model)
    return paths.EVALUATION.format(model=model, layer=layer, backend=row.backend, trials=trials)


@cache
def _embedding_layer(model: str) -> str:
    network = (read_yaml(PRESETS / "kaldi.yaml") | recipes().get(model, {}))["network"]
    text = (ROOT / "config" / "networks" / f"{network}.xconfig").read_text()
    graph = build_graph(text, network, feat_dim=48, num_targets=None)
    return XconfigSpec.of(graph).choose_layers(["auto"], network)[0]


def targets(name: str, seeds: int, imported: bool) -> list[str]:
    rows, lists = TABLES[name]
    if not lists:
        return [_history(row, 0) for row in rows]
    return [
        evaluation_of(row, seed, each)
        for row in rows
        for seed in range(int(imported) if row is IMPORTED else seeds)
        for each in lists
    ]


def _history(row: Row, seed: int) -> str:
    return paths.MODEL.format(model=f"{row.model}-{seed}", file="history.tsv")


def run(folder: Path, wanted: list[str], cores: int, jobs_per_gpu: int) -> int:
    command = [*snakemake_command(cores, *wanted), "--keep-going", "--scheduler", "greedy"]
    if gpu_count():
        command += ["--resources", f"gpu={gpu_count() * jobs_per_gpu}"]
    variables = os.environ | {"XVECFLOW_JOBS_PER_GPU": str(jobs_per_gpu)}
    return subprocess.run(command, cwd=folder, env=variables, check=False).returncode


def learning_table(rows: Sequence[Row], folder: Path) -> Iterator[str]:
    yield f"\n| network | steps | held-out loss | held-out accuracy, % | minutes |\n{'|---' * 5}|"
    for row in rows:
        if (history := folder / _history(row, 0)).exists():
            *_, last = read_tsv(history)
            loss, accuracy = float(last["heldout_loss"]), 100 * float(last["heldout_accuracy"])
            minutes = float(last["compute_seconds"]) / 60
            yield f"| {row.title} | {last['steps']} | {loss:.2f} | {accuracy:.1f} | {minutes:.1f} |"


def table(name: str, folder: Path, timed: Path, seeds: int) -> Iterator[str]:
    if not TABLES[name].lists:
        yield from learning_table(TABLES[name].rows, folder)
        return
    rows, (first, *others) = TABLES[name]
    columns = (name, "seeds", first, "interval", *others, "Cllr", "least", "frames", "minutes")
    yield f"\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|"
    for row in rows:
        files = (
            [folder / evaluation_of(row, seed, each) for each in (first, *others)]
            for seed in range(seeds)
        )
        runs = [list(map(read_evaluation, run)) for run in files if all(map(Path.exists, run))]
        if runs:
            cells = (row.title, str(len(runs)), *_figures(runs), *_work(row, folder, timed, seeds))
            yield f"| {' | '.join(cells)} |"


def _figures(runs: list[list[Evaluation]]) -> list[str]:
    """Means over the seeds."""
    eers = [100 * fmean(each.rates.eer for each in seeds) for seeds in zip(*runs, strict=True)]
    firsts = [run[0] for run in runs]
    bounds = (each.rates.eer_interval or (math.nan, math.nan) for each in firsts)
    low, high = (100 * fmean(bound) for bound in zip(*bounds, strict=True))
    return [
        f"{eers[0]:.2f}",
        f"{low:.1f} to {high:.1f}",
        *(f"{eer:.1f}" for eer in eers[1:]),
        f"{fmean(each.costs.cllr for each in firsts):.3f}",
        f"{fmean(each.costs.min_cllr for each in firsts):.3f}",
    ]


def _work(row: Row, folder: Path, timed: Path, seeds: int) -> list[str]:
    """The frames trained on, and the minutes that they take at the speed of the run in `timed`."""
    histories = (_history(row, seed) for seed in range(seeds))
    history = next((h for h in histories if (folder / h).exists() and (timed / h).exists()), None)
    if history is None or row is IMPORTED:
        return ["", ""]
    frames = sum(int(epoch["frames"]) for epoch in read_tsv(folder / history))
    pace = fmean(
        int(epoch["frames"]) / (float(epoch["compute_seconds"]) + float(epoch["data_wait_seconds"]))
        for epoch in read_tsv(timed / history)
    )
    return [f"{frames / 1e6:.0f} M", f"{frames / pace / 60:.0f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the working directory")
    parser.add_argument("--corpus", type=Path, help="without it, only print what has been run")
    parser.add_argument("--kaldi-model", type=Path, help="a TDNN that Kaldi trained, with its PLDA")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--cores", type=int, default=os.cpu_count())
    parser.add_argument("--jobs-per-gpu", type=int, default=8)
    parser.add_argument("--fraction", type=float, default=1.0, help="of each schedule to train")
    parser.add_argument("--timed", type=Path, help="another run, whose speed gives the minutes")
    asked = parser.parse_args()
    directory, status = asked.folder.absolute(), 0
    if asked.corpus:
        write_config(
            directory, asked.corpus.absolute(), asked.seeds, asked.fraction, asked.kaldi_model
        )
        wanted = [
            path
            for name in asked.tables
            for path in targets(name, asked.seeds, bool(asked.kaldi_model))
        ]
        status = run(directory, wanted, asked.cores, asked.jobs_per_gpu)
    for name in asked.tables:
        print(*table(name, directory, asked.timed or directory, asked.seeds), sep="\n")
    sys.exit(status)
