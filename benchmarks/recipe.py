"""The whole recipe's time, memory and accuracy on two cores, against their targets.

With no corpus it runs the demo. A corpus has the folders train, dev, test, noise, music and rirs,
and the lists trials/dev.txt and trials/test.txt.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from kaldi_backend import find_kaldi, plda_scores
from measure import idle_seconds, print_beside_target, require_new, run_workflow

from xvecflow.corpus.trials.lists import read_trials
from xvecflow.formats.scores import read_scores
from xvecflow.formats.tsv import read_tsv
from xvecflow.metrics.detection import equal_error_rate

CORES = 2
# The default LDA dimension of 200, as limited by the default network's embedding.
_LDA_DIM = 128


def demo(folder: Path) -> None:
    cost = run_workflow(folder, {"train": {"device": "cpu"}}, CORES)
    print_beside_target("minutes", cost.minutes, 3)


def real_speech(folder: Path, corpus: Path, peer_scores: Path | None, seed: int) -> None:
    config: dict[str, object] = {
        "datasets": {name: str(corpus / name) for name in ("train", "dev", "test")},
        "trials": {name: str(corpus / "trials" / f"{name}.txt") for name in ("dev", "test")},
        "augment": {name: str(corpus / name) for name in ("noise", "music", "rirs")},
        "egs": {"seed": seed},
        "train": {"device": "cpu", "seed": seed},
    }
    predicted = _predicted_bytes(folder, config)
    cost = run_workflow(folder, config, CORES)
    results = folder / "results"
    rows = read_tsv(results / "metrics.tsv")
    chosen = next(row for row in rows if row["trials"] == "test" and row["chosen"] == "yes")
    print_beside_target("minutes", cost.minutes, 30)
    importing = 100 * cost.import_seconds / (60 * cost.minutes)
    print_beside_target("all processes' imports, % of that", importing, 10)
    idle, bare = idle_seconds(folder, CORES)
    print_beside_target("seconds of a run with nothing to do", idle, 3)
    print(f"Snakemake takes {bare:.2f} s on a workflow of one empty rule.")
    print_beside_target("peak memory of all processes, GB", cost.all_processes_gb, 4)
    print_beside_target("test EER of the system chosen on dev, %", float(chosen["eer"]), 12)
    used = sum(path.stat().st_size for path in results.rglob("*") if path.is_file())
    print(f"Disk: {used / 1e6:.0f} MB used, {predicted / 1e6:.0f} MB predicted by xvecflow plan")
    print_beside_target("error of the plan, %", 100 * abs(predicted / used - 1), 15)
    if peer_scores:
        labels = read_trials(corpus / "trials" / "test.txt").labels
        print(
            f"The peer's test EER: {100 * equal_error_rate(read_scores(peer_scores), labels):.2f}%"
        )
    _compare_plda(results, chosen["layer"])


def _predicted_bytes(folder: Path, config: dict[str, object]) -> float:
    command = [Path(sys.executable).with_name("xvecflow"), "plan", "--directory", folder]
    command += [f"--config={key}={json.dumps(value)}" for key, value in config.items()]
    printed = subprocess.check_output(command, text=True)
    print(printed)
    size, unit = next(line for line in printed.splitlines() if line.startswith("total")).split()[
        1:3
    ]
    return float(size) * {"MB": 1e6, "GB": 1e9, "TB": 1e12}[unit]


def _compare_plda(results: Path, layer: str) -> None:
    programs = find_kaldi()
    if programs is None:
        print("Kaldi is neither on PATH nor in .kaldi/bin, so PLDA is not compared.")
        return
    scores = results / "scores" / "default" / layer / "plda" / "test.txt"
    xvectors = results / "xvectors" / "default" / layer
    theirs = plda_scores(programs, xvectors, scores, _LDA_DIM)
    difference = abs(read_scores(scores) - theirs).max() / theirs.std()
    print_beside_target("PLDA against Kaldi's, share of the spread", difference, 1e-3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new working directory")
    parser.add_argument("--corpus", type=Path)
    parser.add_argument("--peer-scores", type=Path, help="another system's, of trials/test.txt")
    parser.add_argument("--seed", type=int, default=0, help="of the egs and the training")
    asked = parser.parse_args()
    require_new(asked.folder)
    if asked.corpus:
        real_speech(asked.folder.absolute(), asked.corpus.absolute(), asked.peer_scores, asked.seed)
    else:
        demo(asked.folder)
