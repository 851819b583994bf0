"""A published model as it is, with our back ends, and fine-tuned, beside its toolkit's own code.

The corpus has the folders train, dev, test, accent, noise, music and rirs, and a list in trials/
for each of dev, test and accent. An earlier run in the folder is resumed.
"""

import argparse
import sys
from importlib import import_module
from pathlib import Path

import kaldi_native_io
import numpy as np
import soundfile
import torch
from measure import print_beside_target, run_workflow
from numpy.typing import NDArray

from xvecflow.config.yaml_files import merge, read_yaml
from xvecflow.formats.tsv import read_tsv
from xvecflow.metrics.detection import equal_error_rate, min_dcf

ROOT = Path(__file__).resolve().parents[1]
LISTS = ("dev", "test", "accent")

Vectors = dict[str, NDArray[np.float32]]


def run(folder: Path, corpus: Path, model: Path, cores: int) -> None:
    config = {
        "datasets": {name: str(corpus / name) for name in ("train", *LISTS)},
        "trials": {name: str(corpus / "trials" / f"{name}.txt") for name in LISTS},
        "augment": {name: str(corpus / name) for name in ("noise", "music", "rirs")},
        "train": {"device": "cpu"},
        "models": {"peer": {"import": str(model)}},
    }
    run_workflow(folder, merge(read_yaml(ROOT / "config/finetune.yaml"), config), cores)


def xvectors(folder: Path, model: str, dataset: str) -> Vectors:
    table = folder / "results/xvectors" / model / "embedding" / dataset / "xvector.scp"
    reader = kaldi_native_io.SequentialFloatVectorReader(f"scp:{table}")
    return {name: vector / np.linalg.norm(vector) for name, vector in reader}


def plain_cosine(vectors: Vectors, trials: Path) -> tuple[float, float]:
    rows = np.loadtxt(trials, dtype=str)
    scores, labels = [vectors[a] @ vectors[b] for _, a, b in rows], rows[:, 0] == "1"
    return 100 * equal_error_rate(scores, labels), min_dcf(scores, labels)


def print_table(folder: Path, corpus: Path) -> None:
    figures = {
        (model, "plain cosine"): {
            name: plain_cosine(xvectors(folder, model, name), corpus / "trials" / f"{name}.txt")
            for name in LISTS
        }
        for model in ("peer", "tuned")
    }
    for row in read_tsv(folder / "results/metrics.tsv"):
        rates = float(row["eer"]), float(row["min_dcf"])
        figures.setdefault((row["model"], row["backend"]), {})[row["trials"]] = rates
    print("| EER % (minDCF) |", " | ".join(LISTS), "|")
    for system, rates in sorted(figures.items()):
        cells = ("{:.2f} ({:.3f})".format(*rates[name]) for name in LISTS)
        print(f"| {', '.join(system)} |", " | ".join(cells), "|")
    # As the workflow chooses: by EER, and then by minDCF.
    best = min(figures, key=lambda system: [round(rate, 3) for rate in figures[system]["dev"]])
    print(f"Best on dev: {', '.join(best)}")
    for name in LISTS:
        share = figures[best][name][0] / figures["peer", "plain cosine"][name][0]
        print_beside_target(f"its {name} EER, as a share of plain cosine's", share, 0.8)


@torch.no_grad()
def compare_with_3d_speaker(folder: Path, corpus: Path, model: Path) -> None:
    sys.path.append(str(ROOT / ".oracles/packages"))
    fbank = import_module("torchaudio.compliance.kaldi").fbank
    network = import_module("speakerlab.models.campplus.DTDNN").CAMPPlus(80, 192).eval()
    network.load_state_dict(torch.load(model, weights_only=True))
    ours, theirs = xvectors(folder, "peer", "dev"), {}
    for name in ours:
        samples, _ = soundfile.read(corpus / "dev" / name, dtype="float32")
        frames = fbank(torch.from_numpy(samples)[None], num_mel_bins=80, dither=0)
        theirs[name] = torch.nn.functional.normalize(network((frames - frames.mean(0))[None]))[0]
    theirs = {name: vector.numpy() for name, vector in theirs.items()}
    print(f"3D-Speaker's own dev EER: {plain_cosine(theirs, corpus / 'trials/dev.txt')[0]:.2f}%")
    furthest = max(1 - ours[name] @ theirs[name] for name in ours)
    print_beside_target("largest cosine distance to its embeddings", furthest, 1e-3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the working directory")
    parser.add_argument("--corpus", type=Path, required=True)
    parser.add_argument("--model", type=Path, required=True, help="a checkpoint, or its folder")
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument(
        "--3d-speaker",
        dest="compare",
        action="store_true",
        help="the model is 3D-Speaker's CAM++: run that toolkit too, after `make oracles`",
    )
    asked = parser.parse_args()
    paths = asked.folder.absolute(), asked.corpus.absolute(), asked.model.absolute()
    run(*paths, asked.cores)
    print_table(*paths[:2])
    if asked.compare:
        compare_with_3d_speaker(*paths)
