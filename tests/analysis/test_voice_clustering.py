import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from sklearn.metrics import adjusted_rand_score, silhouette_score
from voice_worlds import world

from xvecflow.analysis.voices.clustering import cluster_voices, silhouette, tune_threshold
from xvecflow.analysis.voices.search import NONE, cells, nearest_within, sums_of_products


@pytest.mark.parametrize("seed", range(5))
def test_few_rows_are_clustered_as_scipy_does(seed):
    units, _ = world([1, 3, 8, 20, 5], same=0.4, dim=16, seed=seed)
    tree = linkage(units.astype(float), "average", "cosine")
    for threshold in (-1, 0.1, 0.3, 0.5, 1):
        found = cluster_voices(units, threshold=threshold).labels
        assert adjusted_rand_score(found, fcluster(tree, 1 - threshold, "distance")) == 1
    for count in (1, 4, len(units)):
        found = cluster_voices(units, speakers=count).labels
        assert adjusted_rand_score(found, fcluster(tree, count, "maxclust")) == 1


def test_the_silhouette_is_scikit_learns():
    units, labels = world([1, 1, 4, 9], same=0.3)
    assert silhouette(units, labels) == pytest.approx(
        silhouette_score(units, labels, metric="cosine"), abs=1e-5
    )


@pytest.mark.parametrize(("same", "strangers"), [(0.5, 0), (0.75, 0.15), (0.9, 0.45)])
def test_the_threshold_follows_the_system(same, strangers):
    units, speakers = world([1, 2, 30, *[8] * 12], same, strangers)
    estimated = cluster_voices(units)
    assert adjusted_rand_score(speakers, estimated.labels) == 1
    assert not estimated.is_doubtful
    tuned = tune_threshold(*world([6] * 10, same, strangers, seed=1))
    assert strangers < tuned.threshold < same
    assert adjusted_rand_score(speakers, cluster_voices(units, threshold=tuned.threshold)[0]) == 1


@pytest.mark.parametrize(("sizes", "count"), [([1], 1), ([2], 1), ([1, 1], 2), ([30], 1)])
def test_an_estimate_with_nothing_to_compare_is_doubtful(sizes, count):
    found = cluster_voices(world(sizes)[0])
    assert (found.labels.max() + 1, found.is_doubtful) == (count, True)


@pytest.mark.parametrize("sizes", [[600, 500, 400], [12] * 60, [6] * 150 + [1] * 30])
def test_many_rows_are_clustered_in_cells(sizes):
    units, speakers = world(sizes, shuffled=True)
    before = units.copy()
    assert adjusted_rand_score(speakers, cluster_voices(units, most_at_once=100).labels) > 0.95
    assert np.array_equal(units, before)


@pytest.mark.parametrize("count", [1, 20, 120, 300, 600])
def test_a_given_number_of_speakers_is_met_exactly_in_cells(count):
    units, _ = world([4] * 150, shuffled=True)
    assert cluster_voices(units, speakers=count, most_at_once=50).labels.max() + 1 == count


def test_cells_hold_every_row_once_even_among_copies():
    units = np.concatenate([world([10] * 20)[0], np.repeat(world([1])[0], 300, axis=0)])
    found = list(cells(units.__getitem__, len(units), np.random.default_rng(0), 40))
    assert max(map(len, found)) <= 40
    assert sorted(np.concatenate(found)) == list(range(500))


def test_the_nearest_row_in_a_range_is_that_of_the_whole_matrix():
    units, _ = world([7] * 90, shuffled=True)
    rows = np.arange(len(units))
    starts, stops = np.sort(np.random.default_rng(0).integers(len(units), size=(2, 630)), axis=0)
    stops[:5] = starts[:5]
    allowed = (starts[:, None] <= rows) & (rows < stops[:, None]) & (rows != rows[:, None])
    expected = np.where(allowed, units @ units.T, -np.inf).argmax(axis=1)
    found, _ = nearest_within(units, starts, stops)
    assert np.array_equal(found, np.where(allowed.any(axis=1), expected, NONE))


def test_the_search_in_cells_finds_close_copies():
    units, _ = world([20] * 250, shuffled=True)
    units[-100:] = units[:100] + np.random.default_rng(0).normal(0, 0.01, (100, units.shape[1]))
    rows = np.arange(len(units))
    found, _ = nearest_within(units, rows * 0, rows, exact_up_to=0)
    assert np.array_equal(found[-100:], rows[:100])


def test_sums_of_products_leave_out_the_row_itself_and_the_untrusted():
    units, labels = world([1, 4, 9], shuffled=True)
    rows = np.arange(len(units))
    counted = (labels[:, None] == labels) & (rows % 3 > 0) & (rows != rows[:, None])
    totals, counts = sums_of_products(units, labels, rows[rows % 3 > 0])
    np.testing.assert_allclose(totals, (units @ units.T * counted).sum(axis=1), atol=1e-5)
    assert np.array_equal(counts, counted.sum(axis=1))
