import numpy as np
from backend.speaker_world import make_world, score_all
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

from xvecflow.backend.backend import Backend
from xvecflow.backend.lda import diagonalize, train_lda
from xvecflow.backend.plda import Plda, train_plda
from xvecflow.backend.statistics import SpeakerStatistics


def statistics_of(vectors, speakers):
    statistics = SpeakerStatistics(vectors.shape[1])
    statistics.add(vectors, speakers)
    return statistics


def one_speaker_density(rows, between, within):
    count = len(rows)
    covariance = np.kron(np.ones((count, count)), between) + np.kron(np.eye(count), within)
    return multivariate_normal(cov=covariance).logpdf(rows.ravel())


def expected_length(vector, covariance):
    return vector * np.sqrt(len(vector) / (vector @ np.linalg.solve(covariance, vector)))


@given(st.integers(0, 999), st.integers(1, 5), st.lists(st.integers(1, 4), min_size=1, max_size=3))
def test_score_is_the_gaussian_likelihood_ratio(seed, dim, counts):
    random = np.random.default_rng(seed)
    between, within = (rows.T @ rows for rows in random.normal(size=(2, dim + 3, dim)))
    mean, test = random.normal(size=(2, dim))
    utterances = [random.normal(size=(count, dim)) for count in counts]
    backend = Backend(dim, (), Plda(mean, *diagonalize(within, between, floor=0)))
    models = np.array([rows.mean(axis=0) for rows in utterances])

    scores = score_all(backend, models, test[None], counts)[:, 0]

    probe = expected_length(test - mean, between + within)[None]
    for score, rows, model in zip(scores, utterances, models, strict=True):
        moved = rows - model + expected_length(model - mean, between + within / len(rows))
        together, enrolled, alone = (
            one_speaker_density(group, between, within)
            for group in (np.vstack([moved, probe]), moved, probe)
        )
        np.testing.assert_allclose(score, together - enrolled - alone, atol=1e-7)


def test_em_reaches_the_closed_form_of_equal_speakers():
    count = 4
    vectors, speakers = make_world(5, "channels").draw([count] * 300)
    groups = np.array([vectors[np.equal(speakers, name)] for name in set(speakers)], dtype=float)
    within = np.mean([np.cov(group.T) for group in groups], axis=0)
    between = np.cov(groups.mean(axis=1).T, bias=True) - within / count

    plda = train_plda(statistics_of(vectors, speakers), iterations=200)

    back = np.linalg.inv(plda.transform)
    np.testing.assert_allclose(back @ back.T, within, atol=1e-6)
    np.testing.assert_allclose(back * plda.psi @ back.T, between, atol=1e-6)


def test_lda_equals_scikit_learns():
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    vectors, speakers = make_world(12, "channels").draw([2, 5, 9] * 10)
    theirs = LinearDiscriminantAnalysis(solver="eigen").fit(vectors.astype(float), speakers)
    ours = train_lda(statistics_of(vectors, speakers), np.eye(12), 6)
    kept = theirs.scalings_[:, :6]
    np.testing.assert_allclose(ours.T @ ours, kept @ kept.T, atol=1e-8)


@given(st.lists(st.sampled_from("abcdefg"), min_size=1, max_size=30), st.integers(1, 9))
def test_statistics_ignore_batching_and_a_large_mean(speakers, batch):
    small = np.random.default_rng(0).normal(size=(len(speakers), 3))
    statistics = SpeakerStatistics(3)
    for start in range(0, len(speakers), batch):
        statistics.add(small[start : start + batch] + 1e7, speakers[start : start + batch])

    means = {name: small[np.equal(speakers, name)].mean(axis=0) for name in speakers}
    within, total = small - [means[name] for name in speakers], small - small.mean(axis=0)
    assert list(statistics.counts) == [speakers.count(name) for name in means]
    np.testing.assert_allclose(statistics.speaker_means() - 1e7, [*means.values()], atol=1e-6)
    np.testing.assert_allclose(statistics.mean() - 1e7, small.mean(axis=0), atol=1e-6)
    np.testing.assert_allclose(statistics.within_scatter(), within.T @ within, atol=1e-6)
    np.testing.assert_allclose(statistics.total_scatter(), total.T @ total, atol=1e-6)
