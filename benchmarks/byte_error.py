"""What storing features at a byte a value costs, for a finished run's system and a trial list."""

import argparse
from pathlib import Path

import numpy as np
import torch

from xvecflow.audio.loader import AudioLoader
from xvecflow.backend.backend import Backend
from xvecflow.backend.evaluation import read_choice
from xvecflow.config.model_card import read_features
from xvecflow.corpus.datasets.listing import list_dataset
from xvecflow.corpus.trials.ids import DatasetIds
from xvecflow.corpus.trials.lists import read_trials
from xvecflow.corpus.trials.resolved import resolve
from xvecflow.extraction.extractor import Extractor
from xvecflow.features.front_end import FrontEnd
from xvecflow.features.store import expand, quantise
from xvecflow.metrics.detection import equal_error_rate
from xvecflow.models.weights import load_network


def compare(system: Path, dataset: Path, trials: Path) -> None:
    settings, layer = read_features(system), read_choice(system).layer
    utterances = list_dataset(dataset).utterances
    loader, front_end = AudioLoader(settings.sample_rate), FrontEnd(settings)
    exact = [front_end(loader.load(each.audio).samples).values for each in utterances]
    rounded = [expand(*quantise(values)) for values in exact]
    error, spread = (np.concatenate(rounded) - np.concatenate(exact)), np.concatenate(exact).std()
    print(f"error: {error.std() / spread:.2%} of the deviation, at most {abs(error).max():.3f}")

    roster = DatasetIds(str(dataset), {each.id: each.speaker for each in utterances})
    listed = resolve(read_trials(trials), roster, roster)
    rows = {each.id: row for row, each in enumerate(utterances)}
    enroll, test = (
        np.array([rows[each] for (each,) in side.utterances])[side.of_trial]
        for side in (listed.enroll, listed.test)
    )
    extractor = Extractor(load_network(system), [layer], torch.device("cpu"))
    backend = Backend.load(system / "backend.safetensors")
    for name, features in (("float32", exact), ("a byte", rounded)):
        vectors = np.array([each[layer] for each in extractor.extract(features)])
        scores = backend.score(vectors, np.ones(len(vectors), int), vectors, enroll, test)
        print(f"EER from {name}: {100 * equal_error_rate(scores, listed.labels):.2f}%")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("system", type=Path, help="a folder in results/systems")
    parser.add_argument("dataset", type=Path)
    parser.add_argument("trials", type=Path)
    compare(**vars(parser.parse_args()))
