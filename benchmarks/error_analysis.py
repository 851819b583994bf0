"""The time and memory of the analysis of errors, on a long list with many systems, on one core.

The scores and x-vectors are random. Each model's back ends share one score file, which is
nevertheless read and resampled for each of them.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from measure import cost_of_logs, require_new

from xvecflow.analysis.files import AnalysedLists, DatasetFiles, ListFiles
from xvecflow.analysis.tables import write_metrics
from xvecflow.backend.backend import Backend
from xvecflow.backend.cosine import Cosine
from xvecflow.backend.evaluation import (
    Choice,
    Evaluation,
    error_rates,
    histogram,
    write_choice,
    write_evaluation,
)
from xvecflow.backend.steps import NormalizeLength
from xvecflow.corpus.datasets.stage import SKIPPED_COLUMNS
from xvecflow.corpus.trials.resolved import ResolvedTrials, Side
from xvecflow.corpus.utterances import COLUMNS
from xvecflow.formats.scores import write_scores
from xvecflow.formats.tsv import write_tsv
from xvecflow.formats.xvectors import write_xvector_shard
from xvecflow.workflow.jobs.step import flags

_SCRIPT = Path(__file__).resolve().parents[1] / "scripts" / "analyse_errors.py"
_EACH, _DIM = 40, 192
_RANDOM = np.random.default_rng(0)


def write_list(folder: Path, speakers: int, count: int) -> ResolvedTrials:
    """Write a dataset, its metadata, and a list of which a tenth is targets."""
    people = [f"s{n // _EACH}" for n in range(speakers * _EACH)]
    names = [f"{who}/{n}.wav" for n, who in enumerate(people)]
    rows = (
        (name, who, n % 4, name, "", "", "", "", round(_RANDOM.uniform(1, 30), 3))
        for n, (name, who) in enumerate(zip(names, people, strict=True))
    )
    write_tsv(folder / "utterances.tsv", (*COLUMNS, "seconds"), rows)
    write_tsv(folder / "skipped.tsv", SKIPPED_COLUMNS, [])
    facts = ((f"s{n}", "FM"[n % 2], f"language{n % 9}", 18 + n % 61) for n in range(speakers))
    write_tsv(folder / "people.tsv", ("speaker", "sex", "language", "age"), facts)
    enroll, test = _RANDOM.integers(len(names), size=(2, count))
    test[::10] = enroll[::10] // _EACH * _EACH + test[::10] % _EACH
    one, other = (Side(names, [[name] for name in names], people, each) for each in (enroll, test))
    resolved = ResolvedTrials(one, other, enroll // _EACH == test // _EACH)
    resolved.save(folder / "test.safetensors")
    return resolved


def write_model(folder: Path, model: str, backends: int, resolved: ResolvedTrials) -> None:
    side, labels = resolved.test, resolved.labels
    assert labels is not None
    vectors = _RANDOM.standard_normal((len(side.names), _DIM), np.float32)
    shard = folder / "xvectors" / model / "store" / "1-of-1.safetensors"
    write_xvector_shard(
        shard, "s", side.names, side.speakers, np.ones(len(vectors)), {"l": vectors}
    )
    scores = _RANDOM.normal(size=len(labels)) + 4 * labels
    write_scores(folder / model, resolved.enroll.name_per_trial(), side.name_per_trial(), scores)
    figures = {"count": len(labels), "targets": int(labels.sum()), "unscored": 0, "speakers": None}
    measured = {
        "rates": error_rates(scores, labels, None, None),
        "histogram": histogram(scores, labels),
    }
    for backend in map(str, range(backends)):
        names = {"model": model, "layer": "l", "backend": backend, "trials": "test"}
        evaluation = Evaluation.model_validate(names | figures | measured)
        write_evaluation(folder / "evaluations" / f"{model}-{backend}", evaluation)
        cosine = Backend(_DIM, (NormalizeLength(),), Cosine())
        cosine.save(folder / "backends" / model / "l" / backend)
        (link := folder / "scores" / model / "l" / backend / "test.txt").parent.mkdir(parents=True)
        link.hardlink_to(folder / model)
    choice = Choice(model=model, layer="l", backend="0", chosen_on=None)
    write_choice(folder / "systems" / model, choice)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new working directory")
    sizes = {"trials": 2_000_000, "speakers": 1000, "models": 3, "backends": 8}
    for option, default in sizes.items():
        parser.add_argument(f"--{option}", type=int, default=default)
    options = parser.parse_args()
    require_new(options.folder)
    results = options.folder / "results"
    trials = write_list(results, options.speakers, options.trials)
    for number in range(options.models):
        write_model(results, f"m{number}", options.backends, trials)
    evaluations = list(results.glob("evaluations/*"))
    write_metrics(evaluations, list(results.glob("systems/*")), results / "metrics.tsv", [])
    data = DatasetFiles(table=str(results / "utterances.tsv"), sources=("s",))
    files = ListFiles(resolved=str(results / "test.safetensors"), enroll=data, test=data)
    arguments = flags(
        metrics=results / "metrics.tsv",
        evaluations=evaluations,
        scores=list(results.glob("scores/*/*/*/*")),
        backends=list(results.glob("backends/*/*/*")),
        xvectors=list(results.glob("xvectors/*/*/*")),
        output=results / "analysis",
        lists=AnalysedLists(by_name={"test": files}),
        metadata=results / "people.tsv",
        log=results / "analysis.log",
    )
    # A process's peak memory counts from its parent's size, so a small shell stands between them.
    subprocess.run(
        ["sh", "-c", '"$@"; exit $?', "sh", sys.executable, _SCRIPT, *arguments], check=True
    )
    seconds = os.times().children_user + os.times().children_system
    _, gigabytes = cost_of_logs([results / "analysis.log"])
    size = sum(each.stat().st_size for each in results.glob("analysis/*"))
    print(f"{len(evaluations)} systems: {seconds:.0f} s of CPU time, {gigabytes:.2f} GB of memory")
    print(f"tables: {size / 1e3:.0f} kB")
