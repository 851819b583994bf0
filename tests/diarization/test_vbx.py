"""VBx, against its authors' answer and against enumeration."""

import itertools

import h5py
import kaldi_native_io
import numpy as np
import pytest
from conftest import unavailable
from diarization.voices import BACKENDS, confusion, conversation
from hypothesis import given
from hypothesis import strategies as st
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import normalize

from xvecflow.diarization.clustering import cluster_vectors, vbx
from xvecflow.diarization.clustering.labels import SpeakerCount
from xvecflow.diarization.clustering.linkage import link
from xvecflow.formats.kaldi_io import read_plda
from xvecflow.formats.rttm import Turn, read_rttm
from xvecflow.metrics.der import compare


@pytest.fixture(scope="module")
def example(speech):
    folder = speech.parent / "vbx-example"
    if not (folder / "vbx.rttm").exists():
        unavailable("needs VBx's example, in vbx-example beside the real speech")
    return folder


def prepared_xvectors(example):
    reader = kaldi_native_io.SequentialFloatVectorReader(f"ark:{example / 'xvectors.ark'}")
    vectors = np.array([np.array(vector) for _, vector in reader])
    with h5py.File(example / "transform.h5") as file:
        return normalize(normalize(vectors - file["mean1"][:]) @ file["lda"][:] - file["mean2"][:])


def calibrated_threshold(scores):
    """Where two Gaussians of one variance, fitted to the scores, are equally likely."""
    mixture = GaussianMixture(2, covariance_type="tied", tol=1e-6, max_iter=200, random_state=0)
    mixture.fit(scores.reshape(-1, 1)[::7])
    (low, high), odds = mixture.means_.ravel(), np.divide(*mixture.weights_)
    return (low + high) / 2 + mixture.covariances_.item() * np.log(odds) / (high - low)


def turns_of(labels, example):
    starts, ends = np.loadtxt(example / "segments", usecols=(2, 3)).T
    overlap, middles = starts[1:] < ends[:-1], (starts[1:] + ends[:-1]) / 2
    starts[1:][overlap] = ends[:-1][overlap] = middles[overlap]
    return list(map(Turn, starts, ends, map(str, labels)))


def test_their_settings_give_the_authors_answer(example):
    vectors, (mean, transform, psi) = prepared_xvectors(example), read_plda(example / "plda")
    scores = vectors @ vectors.T
    threshold = calibrated_threshold(scores) - 0.015
    tree = link(scores)
    start = tree.labels(tree.count_at(threshold))
    space = vbx.SpeakerSpace(((vectors - mean) @ transform.T).astype(np.float32), psi)
    theirs = vbx.Hyperparameters(0.3, 17, 0.99, initial_leak=np.exp(-5))
    labels = vbx.infer(space, start, theirs, SpeakerCount())
    (answer,) = read_rttm(example / "vbx.rttm").values()
    assert (len(set(start)), len(set(labels))) == (31, 5)
    assert compare(answer, turns_of(labels, example), collar=0).errors.wrong < 1e-3


@given(st.integers(1, 5), st.integers(1, 3), st.sampled_from([0, 0.5, 0.99]), st.integers(0, 99))
def test_forward_backward_sums_over_all_paths(rows, speakers, loop, seed):
    random = np.random.default_rng(seed)
    logs, priors = random.normal(0, 5, (rows, speakers)), random.dirichlet(np.ones(speakers))
    total, posteriors, drawn = 0, np.zeros_like(logs), np.zeros(speakers)
    for path in map(np.array, itertools.product(range(speakers), repeat=rows)):
        anew = np.r_[1, np.full(rows - 1, 1 - loop)] * priors[path]
        steps = anew + loop * np.r_[False, path[1:] == path[:-1]]
        weight = steps.prod() * np.exp(logs[np.arange(rows), path].sum())
        total += weight
        posteriors[np.arange(rows), path] += weight
        np.add.at(drawn, path, weight * anew / steps)
    found = vbx.forward_backward(logs, priors, loop)
    for ours, expected in zip(
        found, (posteriors / total, drawn / total, np.log(total)), strict=True
    ):
        np.testing.assert_allclose(ours, expected, atol=1e-9)


@pytest.mark.parametrize(("backend", "threshold"), [("cosine", 0.55), ("plda", 12.0)])
def test_it_joins_what_too_high_a_threshold_parts(backend, threshold):
    vectors, truth = conversation(300, 3)
    start, refined = (
        cluster_vectors(vectors, BACKENDS[backend], method, SpeakerCount(), threshold)
        for method in ("ahc", "vbx")
    )
    assert confusion(start, truth) > 0.2
    assert confusion(refined, truth) < 0.01
