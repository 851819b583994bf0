"""Stored files of one release, and what they must go on giving in every later one.

`PYTHONPATH=tests python tests/releases/exercise.py tests/releases/VERSION` adds a release's folder.
"""

import json
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import torch
from projects import ROOT
from stored import egs_of, store, utterances_of

from xvecflow.backend.backend import Backend, train_backend
from xvecflow.config.backends import BackendSettings
from xvecflow.config.features import FeatureSettings
from xvecflow.config.presets import pin_preset
from xvecflow.config.resolve import resolve_config
from xvecflow.config.training import TrainSettings
from xvecflow.egs.batches import Batches
from xvecflow.egs.pack_stage import pack_egs
from xvecflow.extraction.extractor import Extractor
from xvecflow.features.store import Shard
from xvecflow.network.weights import load_network
from xvecflow.training.stage import train_network
from xvecflow.workflow.plan import Plan
from xvecflow.workflow.surveyor import Invocation

XCONFIG = """\
input dim=${feat_dim} name=input
relu-batchnorm-layer name=frames input=Append(-1,0,1) dim=6
stats-layer name=stats config=mean+stddev(0:1:1:10000)
batchnorm-layer name=embed dim=4
output-layer name=output dim=${num_targets}
"""
CONFIG = {"preset": "small", "datasets": {"all": {"synthetic": {"speakers": 6}}}}
SHARD = "clean-0-of-1.feats"


def train(files, folder):
    settings = TrainSettings(device="cpu", epochs=2, batch_size=8, loss="aam", optimizer="muon")
    described = ("key", "m", XCONFIG, FeatureSettings(num_mel_bins=4), settings)
    train_network(files / "egs", [files / SHARD], folder / "finished", *described)


def xvectors(files, model):
    shard = Shard(files / SHARD)
    extractor = Extractor(load_network(model), ["embed.affine"], torch.device("cpu"))
    found = extractor.extract(map(shard.values, range(len(shard))))
    return np.array([each["embed.affine"] for each in found])


def make(files):
    shards = store(files, utterances_of({f"s{n}": [30] * 6 for n in range(6)}, dim=4))
    egs_of(files / "egs", shards, min_frames=10, max_frames=10, passes=0.5)
    pack_egs(files / "egs", shards, files / "packed", 1, 1)
    with tempfile.TemporaryDirectory() as scratch:
        train(files, Path(scratch))
        shutil.copytree(Path(scratch, "model"), files / "model")
        shutil.copy(min(Path(scratch, "checkpoints").glob("step-*")), files)
    batch = (xvectors(files, files / "model"), Shard(shards[0]).speakers)
    plda = BackendSettings(kind="plda", lda_dim=3)
    train_backend(plda, lambda: [batch], None).save(files / "backend.safetensors")
    _, preset = resolve_config(CONFIG, "config", ROOT / "config", files / "pinned.yaml")
    pin_preset(preset, files / "pinned.yaml")


def exercise(files, scratch):
    """Return numbers that depend on every stored file, and the names of cached work."""
    vectors, pairs = xvectors(files, files / "model"), (np.zeros(3, int), np.array([1, 7, 20]))
    scores = Backend.load(files / "backend.safetensors").score(
        vectors, np.ones(36), vectors, *pairs
    )
    (scratch / "checkpoints").mkdir()
    shutil.copy(next(files.glob("step-*")), scratch / "checkpoints")
    train(files, scratch)
    resumed = min((scratch / "checkpoints").iterdir()).name
    batches = [
        Batches(files / "egs", [files / SHARD], 8, packed) for packed in ([], [files / "packed"])
    ]
    with chdir(scratch):
        config, _ = resolve_config(CONFIG, "config", ROOT / "config", files / "pinned.yaml")
        plan = Plan(config, ROOT / "config/networks", Invocation())
    numbers = {
        "xvector": vectors[0].tolist(),
        "scores": scores.tolist(),
        # A bias before batch norm has only rounding for a gradient, so it differs among CPUs.
        "resumed difference": np.subtract(*xvectors(files, scratch / "model")[[0, 20]]).tolist(),
        "batches": [int(each.at_step(1).levels.sum()) for each in batches],
    }
    return {
        "numbers": numbers,
        "names": [resumed, *plan.stores, *plan.augmented, *plan.egs, *plan.trainings],
    }


if __name__ == "__main__":
    release = Path(sys.argv[1]).absolute()
    make(release)
    with tempfile.TemporaryDirectory() as temporary:
        expected = exercise(release, Path(temporary))
    (release / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
