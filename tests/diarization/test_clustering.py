"""What every clustering method promises."""

from importlib import import_module
from typing import get_args

import numpy as np
import pytest
from diarization.voices import BACKENDS, DIM, THRESHOLDS, confusion, conversation
from hypothesis import given
from hypothesis import strategies as st

from xvecflow.config.diarization import DiarizationSettings
from xvecflow.diarization.clustering import cluster_vectors
from xvecflow.diarization.clustering.labels import SpeakerCount
from xvecflow.diarization.clustering.registry import METHODS

ANY = SpeakerCount()
each_method = pytest.mark.parametrize("method", METHODS)
each_backend = pytest.mark.parametrize("backend", BACKENDS)


def test_the_settings_offer_every_method():
    offered = get_args(DiarizationSettings.model_fields["clustering"].annotation)
    assert {DiarizationSettings(clustering=name).method for name in offered} == set(METHODS)
    assert DiarizationSettings(clustering="auto").method == "vbx"
    assert DiarizationSettings(clustering="auto", segmentation="model").method == "ahc"


@each_method
@each_backend
@pytest.mark.parametrize("speakers", [1, 2, 5])
def test_each_way_to_count_finds_the_speakers(method, backend, speakers):
    vectors, truth = conversation(200, speakers, seed=speakers)
    for count, threshold in [
        (ANY, None),
        (ANY, THRESHOLDS[backend]),
        (SpeakerCount.of(speakers), None),
        (SpeakerCount(1, 8), None),
    ]:
        labels = cluster_vectors(vectors, BACKENDS[backend], method, count, threshold)
        assert confusion(labels, truth) < 0.02, (count, threshold)


@each_method
@each_backend
def test_too_low_a_bound_joins_whole_speakers(method, backend):
    vectors, truth = conversation(300, 5)
    labels = cluster_vectors(vectors, BACKENDS[backend], method, SpeakerCount(1, 3), None)
    assert labels.max() < 3
    assert sum(np.bincount(labels[truth == each]).max() for each in range(5)) > 0.85 * 300


@each_method
def test_a_low_threshold_leaves_one_speaker(method):
    vectors, _ = conversation(100, 3)
    assert not cluster_vectors(vectors, BACKENDS["cosine"], method, ANY, -1.0).any()


@each_method
def test_rows_in_no_order_are_clustered(method):
    vectors, truth = conversation(150, 3, turn=1)
    labels = cluster_vectors(vectors, BACKENDS["cosine"], method, ANY, 0.3)
    assert confusion(labels, truth) < 0.02


@each_method
@each_backend
@given(
    rows=st.integers(0, 30),
    kind=st.sampled_from(["voices", "identical", "two values", "zero"]),
    least=st.integers(1, 6),
    more=st.sampled_from([0, 1, 3, None]),
    threshold=st.sampled_from([None, -1e6, 0.3, 1e6]),
)
def test_the_count_holds_on_any_input(method, backend, rows, kind, least, more, threshold):
    vectors = conversation(30, 3, turn=5)[0]
    vectors = {
        "voices": vectors,
        "identical": np.ones_like(vectors),
        "two values": np.eye(DIM, dtype="f4")[np.arange(30) % 2],
        "zero": np.zeros_like(vectors),
    }[kind][:rows]
    count = SpeakerCount(least, None if more is None else least + more)
    labels = cluster_vectors(vectors, BACKENDS[backend], method, count, threshold).tolist()
    names = list(dict.fromkeys(labels))
    assert (len(labels), names) == (rows, list(range(len(names))))
    assert min(least, rows) <= len(names) <= (count.most or rows)


@each_method
@each_backend
@pytest.mark.parametrize("rows", [1, 2, 3, 12, 100])
def test_identical_vectors_are_one_speaker(method, backend, rows):
    vectors = np.ones((rows, DIM), np.float32)
    assert not cluster_vectors(vectors, BACKENDS[backend], method, ANY, None).any()


@pytest.mark.parametrize("seed", range(6))
def test_spectral_clustering_is_wespeakers(oracles, seed):
    theirs = import_module("wespeaker.diar.spectral_clusterer").cluster
    vectors, truth = conversation(300 if seed else 1200, 3 + seed, seed)
    # So noisy that both make errors, which must be the same ones.
    vectors += np.random.default_rng(seed).normal(0, 1.6, vectors.shape).astype(np.float32)
    labels = cluster_vectors(vectors, BACKENDS["cosine"], "spectral", ANY, None)
    assert confusion(labels, np.array(theirs(vectors))) < confusion(labels, truth) / 2


def test_vbx_does_not_split_a_speaker_whose_voice_drifts_over_a_long_recording():
    vectors, truth = conversation(3000, 4)
    moods = np.random.default_rng(1).normal(0, 0.75, (4, 3, DIM)).astype(np.float32)
    vectors += moods[truth, np.arange(3000) // 1000]
    labels = cluster_vectors(vectors, BACKENDS["cosine"], "vbx", ANY, None)
    assert (labels.max() + 1, confusion(labels, truth) < 0.01) == (4, True)
    assert cluster_vectors(vectors, BACKENDS["cosine"], "vbx", SpeakerCount(6), None).max() >= 5


def test_vbx_does_not_split_a_lone_speaker_in_two():
    vectors, _ = conversation(2000, 1)
    moods = np.random.default_rng(1).normal(0, 0.5, (2, DIM)).astype(np.float32)
    vectors += moods[np.arange(2000) // 1000]
    assert not cluster_vectors(vectors, BACKENDS["cosine"], "vbx", ANY, None).any()


def test_vbx_tells_voices_apart_that_share_a_room():
    vectors, truth = conversation(300, 4)
    vectors += np.random.default_rng(1).normal(0, 2, DIM).astype(np.float32)
    assert confusion(cluster_vectors(vectors, BACKENDS["cosine"], "vbx", ANY, None), truth) < 0.02
