"""Long recordings, which are clustered in stages."""

import tracemalloc

import numpy as np
import pytest
from diarization.voices import BACKENDS, DIM, THRESHOLDS, confusion, conversation
from hypothesis import given
from hypothesis import strategies as st

from xvecflow.diarization.clustering import cluster_vectors, link_vectors, linkage
from xvecflow.diarization.clustering.labels import SpeakerCount
from xvecflow.diarization.clustering.linkage import pair_scores
from xvecflow.diarization.clustering.registry import METHODS


@pytest.mark.parametrize("backend", BACKENDS)
@given(st.integers(21, 90), st.integers(2, 20), st.integers(0, 99))
def test_a_merge_of_groups_scores_the_mean_of_their_windows_pairs(backend, rows, count, seed):
    vectors, _ = conversation(rows, 4, seed, turn=3)
    vectors[seed % rows] = 0
    groups = np.random.default_rng(seed).permutation(rows).clip(max=2 * count) % count
    tree = linkage.link_groups(BACKENDS[backend], vectors, groups)
    scores = pair_scores(BACKENDS[backend], vectors)
    assert len(tree) == count
    for done, (pair, score) in enumerate(zip(tree.pairs, tree.scores, strict=True)):
        labels = tree.labels(count - done)
        first, second = (labels[groups] == labels[each] for each in pair)
        assert score == pytest.approx(scores[first][:, second].mean(), abs=1e-4)


@given(st.integers(21, 60), st.integers(1, 20), st.integers(0, 99))
def test_a_tree_made_in_stages_can_be_cut_into_any_count(rows, most, seed):
    tree = link_vectors(BACKENDS["cosine"], conversation(rows, 4, seed, turn=3)[0], most)
    assert [tree.labels(n).max() + 1 for n in range(1, rows + 1)] == list(range(1, rows + 1))
    assert all(each.members.any() for each in tree.candidates(5))


@pytest.mark.parametrize("backend", BACKENDS)
def test_several_passes_find_what_one_stage_does(backend, monkeypatch):
    monkeypatch.setattr(linkage, "_ROWS_PER_BLOCK", 250)
    vectors, _ = conversation(1500, 6)
    trees = [link_vectors(BACKENDS[backend], vectors, most) for most in (1500, 40)]
    assert confusion(*(tree.labels(tree.count_at(THRESHOLDS[backend])) for tree in trees)) < 0.01


def test_stray_windows_neither_crowd_out_similar_voices_nor_pass_for_one():
    vectors, truth = conversation(1000, 2)
    vectors += 0.6 * vectors.mean(axis=0)
    stray = np.arange(1000) % 4 == 0
    vectors[stray] = np.random.default_rng(1).normal(size=(250, DIM))
    tree = link_vectors(BACKENDS["cosine"], vectors, 60)
    labels = tree.labels(tree.count_at(0.45))
    assert confusion(labels[~stray], truth[~stray]) < 0.02
    assert np.count_nonzero(np.bincount(labels) >= 4) == 2


def test_identical_vectors_are_grouped():
    groups = linkage.group_similar(BACKENDS["cosine"], np.ones((100, DIM), np.float32), 10)
    assert groups.max() == 9


@pytest.mark.parametrize("method", METHODS)
def test_a_speaker_keeps_one_name_for_hours_in_little_memory(method):
    vectors, truth = conversation(12_000, 8)
    # One person speaks only in the first and the last minute.
    others = np.flatnonzero(truth != 7)
    rows = np.r_[np.flatnonzero(truth == 7)[:80], others, np.flatnonzero(truth == 7)[80:160]]
    tracemalloc.start()
    labels = cluster_vectors(vectors[rows], BACKENDS["cosine"], method, SpeakerCount(), None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert confusion(labels, truth[rows]) < 0.002
    assert peak < 200e6 < 4 * len(rows) ** 2
