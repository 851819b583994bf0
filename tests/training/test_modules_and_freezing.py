"""Training a torch module, and keeping parts of any network as they are."""

import shutil

import numpy as np
import pytest
from own_networks import EXAMPLE
from safetensors.numpy import load_file
from training.jobs import EVERYTHING, XCONFIG, Job, small_corpus

from xvecflow.formats.tsv import read_tsv
from xvecflow.models.modules.definitions import describe_module


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return small_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    folder = tmp_path_factory.mktemp("module")
    (folder / "net.py").write_text(EXAMPLE.replace("nn.ReLU()", "nn.ReLU(), nn.Dropout(0.1)"))
    args = {"width": 16, "embedding_size": 8}
    return describe_module(f"{folder}/net.py:MyNet", args, 8, False, folder).training_flags()


def job_of(folder, corpus, network, init=None, **train):
    job = Job(folder, corpus, **train)
    job.arguments |= network | {"init": init and init.folder / "model"}
    return job


def weights_of(job):
    return load_file(job.folder / "model/weights.safetensors")


@pytest.mark.parametrize(
    ("loss", "optimizer"), [("softmax", "sgd"), ("am", "muon"), ("aam", "adamw")]
)
def test_a_module_learns_with_every_loss(tmp_path, corpus, module, loss, optimizer):
    job = job_of(tmp_path, corpus, module, loss=loss, optimizer=optimizer, epochs=6).run_here()
    *_, last = read_tsv(job.folder / "model/history.tsv")
    assert float(last["heldout_accuracy"]) > 0.8


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_resumed_module_ends_with_the_same_weights(tmp_path, corpus, module, ranks):
    job = job_of(tmp_path, corpus, module, ranks=ranks, **EVERYTHING)
    run = job.run if ranks > 1 else job.run_here
    whole = run().weights
    shutil.rmtree(job.folder / "model")
    earlier, last = sorted(job.folder.glob("checkpoints/step-*"))[-2:]
    last.unlink()
    assert job.saved_step == int(earlier.name.split("-")[1])
    assert run().weights == whole


@pytest.mark.parametrize("kind", ["module", "xconfig"])
def test_frozen_layers_and_statistics_stay_bit_for_bit(tmp_path, corpus, module, kind):
    network = module if kind == "module" else {"xconfig": XCONFIG}
    base = job_of(tmp_path / "base", corpus, network, epochs=1).run_here()
    before = weights_of(base)

    def moved(name, **train):
        usual = {"epochs": 1, "average": 0.5, "optimizer": "muon", "weight_decay": 0.1}
        after = weights_of(
            job_of(tmp_path / name, corpus, network, base, **usual | train).run_here()
        )
        return {key for key in before if not np.array_equal(before[key], after[key])}

    assert moved("all") == set(before)
    assert moved("layers", freeze=["fra*"]) == {key for key in before if "frames" not in key}
    statistics = {key for key in before if "running_" in key or "num_batches" in key}
    assert moved("statistics", freeze_batch_norm=True) == set(before) - statistics
