"""Small feature stores and egs, made without audio."""

import sys
from importlib import import_module

import numpy as np

from xvecflow.config.egs import EgsSettings
from xvecflow.corpus.selection import Selection
from xvecflow.egs.stage import make_egs
from xvecflow.features.store import Entry, write_shard

SOURCE = "source"

# releases/exercise.py is never edited. It imports this file, and then these by their names in 0.1.
for then, now in {
    "network.weights": "models.weights",
    "workflow.surveyor": "workflow.plan",
}.items():
    sys.modules[f"xvecflow.{then}"] = import_module(f"xvecflow.{now}")


def utterances_of(frames_by_speaker, dim=8, seed=0):
    """Return entries with features in which each speaker has a mean of their own."""
    random = np.random.default_rng(seed)
    utterances = []
    for speaker, lengths in frames_by_speaker.items():
        voice = random.normal(size=dim)
        for number, frames in enumerate(lengths):
            values = (voice + random.normal(size=(frames, dim))).astype(np.float32)
            utterances.append((Entry(f"{speaker}/{number}", speaker, frames / 100), values))
    return utterances


def store(folder, utterances, shards=1, name="clean", encoding="byte"):
    paths = [folder / f"{name}-{number}-of-{shards}.feats" for number in range(shards)]
    for number, path in enumerate(paths):
        with write_shard(path, SOURCE, utterances[0][1].shape[1], encoding) as writer:
            for entry, values in utterances[number::shards]:
                writer.add(entry, values)
    return paths


def egs_of(folder, clean, augmented=(), **settings):
    make_egs(clean, list(augmented), folder, Selection(source=SOURCE), EgsSettings(**settings))
    return folder
