"""Import a Kaldi model, score a list from audio with its own back end, and compare with Kaldi's."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch

from xvecflow.audio.loader import AudioLoader
from xvecflow.audio.source import AudioSource
from xvecflow.backend.backend import Backend
from xvecflow.extraction.extractor import Extractor, Int8Extractor
from xvecflow.features.front_end import FrontEnd
from xvecflow.formats.scores import read_scores
from xvecflow.metrics.detection import equal_error_rate, min_dcf
from xvecflow.models.weights import load_network
from xvecflow.system.importing import import_system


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
    chunks = card.min_chunk_size, card.max_chunk_size
    extractors = {
        "imported": Extractor(network, [layer], cpu, *chunks),
        "imported, int8": Int8Extractor(network, [layer], *chunks),
    }
    loader, front_end = AudioLoader(described.features.sample_rate), FrontEnd(described.features)

    trials = np.loadtxt(given.trials, dtype=str)
    names, rows = np.unique(trials[:, 1:], return_inverse=True)
    audio = (loader.load(AudioSource(str(given.audio / name))) for name in names)
    features = [front_end(each.samples).values for each in audio]
    scores = {"Kaldi": read_scores(given.scores)}
    for name, extractor in extractors.items():
        xvectors = np.array([each[layer] for each in extractor.extract(features)])
        scores[name] = backend.score(xvectors, np.ones(len(names)), xvectors, *rows.T)
    labels = trials[:, 0] == "1"
    for name, each in scores.items():
        print(
            f"{name}: EER {100 * equal_error_rate(each, labels):.2f}%, "
            f"minDCF {min_dcf(each, labels):.3f}, "
            f"correlation with Kaldi's scores {np.corrcoef(each, scores['Kaldi'])[0, 1]:.5f}"
        )


if __name__ == "__main__":
    main()
