"""A new kind of back end needs only a subclass of `Scorer` and an entry in `KINDS`."""

import sys
from dataclasses import dataclass, replace

import numpy as np
import pytest
from export.model_folders import our_model
from models.example_networks import TANGLED

from xvecflow.backend.backend import Backend, train_backend
from xvecflow.backend.scorer import Scorer
from xvecflow.backend.statistics import gather
from xvecflow.backend.steps import apply_steps
from xvecflow.config.backends import KINDS, BackendSettings, Kind
from xvecflow.errors import InputError
from xvecflow.export.kaldi import export_kaldi

RANDOM = np.random.default_rng(0)
VECTORS = RANDOM.normal(size=(30, 6)).repeat(8, axis=0) + RANDOM.normal(size=(240, 6)) / 3
SPEAKERS = [str(row // 8) for row in range(240)]


@dataclass(frozen=True, eq=False)
class Weighted(Scorer):
    """A dot product in which each dimension is divided by its within-speaker variance."""

    variances: np.ndarray

    @classmethod
    def train(cls, settings, batches):
        statistics = gather(batches)
        return cls(np.diag(statistics.within_scatter()) / statistics.utterances)

    def enroll_factors(self, vectors, counts, all_counts):
        return vectors / self.variances

    def test_factors(self, vectors, all_counts):
        return vectors


@pytest.fixture(autouse=True)
def _register(monkeypatch):
    monkeypatch.setitem(sys.modules, "xvecflow.backend.weighted", sys.modules[__name__])
    monkeypatch.setitem(KINDS, "weighted", Kind("weighted:Weighted", needs_speakers=True))


def batches():
    return [(VECTORS, SPEAKERS)]


def trained(settings, **datasets):
    # The config's list of kinds was fixed when it was imported.
    settings = BackendSettings(kind="cosine", **settings).model_copy(update={"kind": "weighted"})
    return train_backend(settings, batches, **datasets)


@pytest.mark.parametrize("settings", [{}, {"lda_dim": 4}, {"whiten": True}], ids=str)
def test_it_is_trained_on_the_vectors_that_it_scores(settings):
    backend = trained(settings)
    prepared = apply_steps(backend.steps, VECTORS)
    variances = prepared.reshape(30, 8, -1).var(axis=1).mean(axis=0)
    assert len(variances) == settings.get("lda_dim", 6)
    scores = backend.score_matrix(VECTORS, np.ones(240), VECTORS)
    np.testing.assert_allclose(scores, prepared / variances @ prepared.T, atol=1e-8)


def test_it_is_adapted_normalised_and_stored(tmp_path):
    backend = trained({}, adapt=lambda: [(2 * VECTORS + 1, SPEAKERS)], cohort=batches)
    backend.save(tmp_path / "backend")
    loaded = Backend.load(tmp_path / "backend")
    assert isinstance(loaded.scorer, Weighted)
    assert loaded.cohort
    scores = (each.score_matrix(VECTORS, np.ones(240), VECTORS) for each in (backend, loaded))
    np.testing.assert_array_equal(*scores)


def test_the_export_to_kaldi_refuses_it(tmp_path):
    system = our_model(tmp_path / "system", TANGLED)
    replace(trained({}), steps=()).save(system / "backend.safetensors")
    with pytest.raises(InputError, match="Kaldi has no weighted back end"):
        export_kaldi(system, tmp_path / "kaldi")
