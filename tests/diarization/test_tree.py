"""Clustering, against Kaldi's agglomerative-cluster and scipy."""

import tracemalloc

import numpy as np
import pytest
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform

from xvecflow.backend.backend import Backend
from xvecflow.backend.cosine import Cosine
from xvecflow.backend.plda import Plda
from xvecflow.diarization.clustering.linkage import link, pair_scores

PLDA = Backend(8, (), Plda(np.zeros(8), np.eye(8), np.linspace(4, 0.5, 8)))


def voices(size, seed=0):
    random = np.random.default_rng(seed)
    centres = 1.5 * random.standard_normal((4, 8))
    return (centres[random.integers(4, size=size)] + random.standard_normal((size, 8))).astype("f4")


def partition(labels):
    return {frozenset(np.flatnonzero(labels == label).tolist()) for label in set(labels)}


@pytest.mark.parametrize("stop", [{"threshold": -1.5}, {"threshold": 1.0}, {"count": 4}])
def test_clusters_are_kaldis(kaldi, tmp_path, stop):
    matrices = {f"r{size:03}": pair_scores(PLDA, voices(size, size)) for size in (4, 9, 60, 150)}
    files = {"scores": "", "windows": "", "counts": ""}
    for name, scores in matrices.items():
        rows = "\n".join(" ".join(map(repr, row)) for row in scores.tolist())
        files["scores"] += f"{name} [\n{rows} ]\n"
        files["windows"] += f"{name} {' '.join(f'{name}-{n:03}' for n in range(len(scores)))}\n"
        files["counts"] += f"{name} {stop.get('count')}\n"
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    option = "--reco2num-spk-rspecifier=ark,t:counts"
    if "threshold" in stop:
        option = f"--threshold={stop['threshold']}"
    printed = kaldi(
        "agglomerative-cluster", option, "ark,t:scores", "ark,t:windows", "ark,t:-", cwd=tmp_path
    )
    theirs = dict(map(str.split, printed.splitlines()))
    for name, scores in matrices.items():
        expected = np.array([theirs[f"{name}-{n:03}"] for n in range(len(scores))])
        tree = link(scores)
        count = stop.get("count") or tree.count_at(stop["threshold"])
        assert partition(tree.labels(count)) == partition(expected)
    assert 1 < count < 50


def test_scores_span_blocks_and_merge_at_scipys_heights():
    vectors = voices(1100)
    scores = pair_scores(PLDA, vectors)
    assert (scores == scores.T).all()
    np.testing.assert_allclose(scores, PLDA.score_matrix(vectors, [1] * 1100, vectors), atol=1e-5)
    heights = 100 - linkage(squareform(100 - scores.astype(float), checks=False), "average")[:, 2]
    np.testing.assert_allclose(link(scores).scores, heights, atol=1e-4)


def test_clustering_needs_no_second_matrix():
    scores = pair_scores(Backend(8, (), Cosine()), voices(1000))
    tracemalloc.start()
    link(scores)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < scores.nbytes / 10 == 400_000


@pytest.mark.parametrize("size", [1, 2, 4, 5, 40])
@pytest.mark.parametrize("tied", [False, True])
def test_candidates_are_the_distinct_clusters_of_every_cut(size, tied):
    scores = pair_scores(PLDA, voices(size))
    tree = link(np.sign(scores) if tied else scores)
    candidates = tree.candidates(5)
    found = [frozenset(np.flatnonzero(each.members).tolist()) for each in candidates]
    assert len(found) == 2 * min(5, size) - 1
    assert set(found) == set().union(*(partition(tree.labels(count)) for count in range(1, 6)))
    for threshold in [-1e9, *tree.scores[-6:], 1e9]:
        left = {
            x for x, c in zip(found, candidates, strict=True) if c.absorbed < threshold <= c.formed
        }
        assert left == partition(tree.labels(min(5, tree.count_at(threshold))))
