"""The table of config/compare.yaml: every way to a speaker model, on clean and degraded speech.

The corpus has the folders train, dev, test, accent, noise, music and rirs, and a list in trials/
for each of dev, test and accent. An earlier run in the folder is resumed.
"""

import argparse
import statistics
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import torch
from held_out_sounds import split_sounds
from measure import run_workflow

from xvecflow import System
from xvecflow.config.model_card import HISTORY, read_card
from xvecflow.config.yaml_files import merge, read_yaml
from xvecflow.corpus.datasets.folder import audio_files
from xvecflow.egs.batches import Batch
from xvecflow.formats.tsv import read_tsv
from xvecflow.hardware.device import LARGEST_ACTIVATION, open_device
from xvecflow.hardware.heap import keep_freed_memory
from xvecflow.models.encoders.embedder import EncoderEmbedder
from xvecflow.models.weights import load_network
from xvecflow.training.fine_tuning import freeze
from xvecflow.training.learner import Learner
from xvecflow.training.loader import HostBatch
from xvecflow.training.ranks import Ranks
from xvecflow.training.schedule import StepValues

SHIPPED = Path(__file__).resolve().parents[1] / "config" / "compare.yaml"
LISTS = ("dev", "test", "accent")
CONDITIONS = ("noise", "rooms", "telephone", "short")
_COLUMNS = (*LISTS, *(f"test-{each}" for each in CONDITIONS))
_TIMED_STEPS, _TIMED_FILES = 3, 12

Rows = dict[str, dict[str, str]]
"""A system's rows of metrics.tsv, by trial list."""


def make_config(folder: Path, corpus: Path, peer: Path) -> dict[str, Any]:
    lists = {name: {"list": str(corpus / "trials" / f"{name}.txt")} for name in LISTS}
    own = {
        "datasets": {name: str(corpus / name) for name in ("train", *LISTS)},
        "trials": merge(lists, {"test": {"conditions": list(CONDITIONS)}}),
        "models": {"peer": {"import": str(peer)}},
    }
    return merge(read_yaml(SHIPPED), own | split_sounds(corpus, folder / "sounds"))


def accuracy_cells(rows: Rows) -> list[str]:
    test = rows["test"]
    gap = max(
        float(rows[name]["cllr"]) - float(rows[name]["min_cllr"])
        for name in _COLUMNS[1:]
        if name != "accent"
    )
    cells = [f"{float(rows[name]['eer']):.1f}" for name in _COLUMNS]
    dcfs = f"{float(test['act_dcf']):.2f} ({float(test['min_dcf']):.2f})"
    return [*cells, f"{float(test['cllr']):.2f}", f"{gap:.2f}", dcfs]


def training_minutes(model: Path) -> float:
    """By arithmetic: the steps that were taken, times a step on two of this machine's cores."""
    history = list(read_tsv(model / HISTORY))
    if not history:
        return 0
    train, network = read_card(model).train, load_network(model)
    steps, frames = (sum(int(row[key]) for row in history) for key in ("steps", "frames"))
    # A frozen encoder's outputs are cached.
    on_encoder = isinstance(network, EncoderEmbedder)
    width = network.spec.encoder.width if on_encoder else network.spec.feature_dim
    shape = (train.batch_size, frames // steps // train.batch_size, width)
    levels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    scales, speakers = np.full((shape[0], 2, width), 0.01, np.float32), np.zeros(shape[0], np.int64)
    freeze(network, train)
    torch.set_num_threads(2)
    with open_device("cpu") as cpu:
        keep_freed_memory(LARGEST_ACTIVATION, max_total=None)
        learner, times = Learner(network, train, cpu, Ranks()), [time.perf_counter()]
        for _ in range(_TIMED_STEPS + 1):
            learner.step(HostBatch.of(Batch(levels, scales, speakers), cpu), StepValues(0, 0, 0, 1))
            times.append(time.perf_counter())
    return statistics.median(np.diff(times)[1:]) * steps / 60


def times_real_time(system: Path, corpus: Path) -> float:
    """From audio files to embeddings, on one core."""
    torch.set_num_threads(1)
    loaded, files = System(system, device="cpu"), audio_files(corpus / "dev")[: _TIMED_FILES + 1]
    loaded.embed(files.pop())
    started = time.process_time()
    for file in files:
        loaded.embed(file)
    return sum(soundfile.info(file).duration for file in files) / (time.process_time() - started)


def print_table(results: Path, corpus: Path, config: dict[str, Any]) -> None:
    chosen: dict[str, Rows] = defaultdict(dict)
    for row in read_tsv(results / "metrics.tsv"):
        if row["chosen"] == "yes" or row["backend"] == "fusion":
            chosen[row["model"]][row["trials"]] = row
    costs = {
        name: (
            training_minutes(results / "models" / name),
            1 / times_real_time(results / "systems" / name, corpus),
        )
        for name in config["models"]
    }
    for name, members in config.get("fusions", {}).items():
        costs[name] = tuple(map(sum, zip(*(costs[each] for each in members), strict=True)))
    header = ["", "back end", *LISTS, *CONDITIONS, "Cllr", "largest Cllr gap", "actDCF (minDCF)"]
    print("|", " | ".join([*header, "minutes", "times real time"]), "|")
    for name, (minutes, slowness) in costs.items():
        cells = [f"`{name}`", chosen[name]["test"]["backend"], *accuracy_cells(chosen[name])]
        print("|", " | ".join([*cells, f"{minutes:.0f}", f"{1 / slowness:.0f}"]), "|")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the working directory")
    parser.add_argument("--corpus", type=Path, required=True)
    parser.add_argument("--peer", type=Path, required=True, help="a published model's checkpoint")
    parser.add_argument("--models", nargs="+", help="only these, and the fusions among them")
    parser.add_argument("--seed", type=int, default=0, help="of the egs and the training")
    parser.add_argument("--cores", type=int, default=2)
    asked = parser.parse_args()
    folder, corpus = asked.folder.absolute(), asked.corpus.absolute()
    config = make_config(folder, corpus, asked.peer.absolute())
    if asked.models:
        config["models"] = {name: config["models"][name] for name in asked.models}
        fusions = config["fusions"].items()
        config["fusions"] = {name: of for name, of in fusions if set(of) <= set(asked.models)}
    config |= {"egs": {"seed": asked.seed}, "train": {"seed": asked.seed}}
    run_workflow(folder, config, asked.cores)
    print_table(folder / "results", corpus, config)
