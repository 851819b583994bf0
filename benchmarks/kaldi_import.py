"""Import a Kaldi model, score a list from audio with its own back end, and compare with Kaldi's."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch

from xvecflow.audio.loader import AudioLoader
from xvecflow.audio.source import AudioSource
from xvecflow.backend.backend import Backend
from xvecflow.exchange.importing import import_system
from xvecflow.extraction.extractor import Extractor
from xvecflow.features.front_end import FrontEnd
from xvecflow.formats.scores import read_scores
from xvecflow.metrics.detection import equal_error_rate, min_dcf
from xvecflow.network.weights import load_network


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="Kaldi's folder")
    parser.add_argument("audio", type=Path, help="the folder in which the list's paths start")
    parser.add_argument("trials", type=Path, help="lines of: 1 or 0, a file, another file")
    parser.add_argument("scores", type=Path, help="Kaldi's scores, in the list's order")
    given = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        described = import_system(given.model, Path(scratch))
        network = load_network(Path(scratch))
        backend = Backend.load(Path(scratch) / "backend.safetensors")
    card, layer = described.card, described.layer
    cpu = torch.device("cpu")
    extractor = Extractor(network, [layer], cpu, card.min_chunk_size, card.max_chunk_size)
    loader, front_end = AudioLoader(described.features.sample_rate), FrontEnd(described.features)

    trials = np.loadtxt(given.trials, dtype=str)
    names, rows = np.unique(trials[:, 1:], return_inverse=True)
    audio = (loader.load(AudioSource(str(given.audio / name))) for name in names)
    extracted = extractor.extract(front_end(each.samples).values for each in audio)
    xvectors = np.array([each[layer] for each in extracted])
    ours = backend.score(xvectors, np.ones(len(names)), xvectors, rows[:, 0], rows[:, 1])
    theirs, labels = read_scores(given.scores), trials[:, 0] == "1"
    for name, scores in (("Kaldi", theirs), ("imported", ours)):
        eer = 100 * equal_error_rate(scores, labels)
        print(f"{name}: EER {eer:.2f}%, minDCF {min_dcf(scores, labels):.3f}")
    print(f"{len(ours):,} trials; correlation of scores {np.corrcoef(ours, theirs)[0, 1]:.5f}")


if __name__ == "__main__":
    main()
