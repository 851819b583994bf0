"""Whitening and S-norm, against their formulas."""

import tracemalloc

import numpy as np
import pytest
from backend.speaker_world import eer_of, make_world, score_all, train
from scipy.linalg import fractional_matrix_power
from sklearn.metrics.pairwise import cosine_similarity

from xvecflow.backend.backend import Backend

WORLD = make_world(12, "channels")
TRAINING, COHORT = WORLD.draw([6] * 30), WORLD.draw([1, 2, 5] * 10)
ENROLL, TEST = WORLD.draw([1] * 5)[0], WORLD.draw([1] * 7)[0]
COUNTS = np.array([2, 3, 2, 7, 4])


def speaker_means(vectors, speakers):
    return {name: vectors[np.equal(speakers, name)].mean(axis=0) for name in set(speakers)}


@pytest.mark.parametrize("shrinkage", [0, 0.3, 1])
def test_whitened_cosine(shrinkage):
    vectors, speakers = TRAINING
    means = speaker_means(*TRAINING)
    within = np.cov((vectors - [means[name] for name in speakers]).T)
    shrunk = (1 - shrinkage) * within + shrinkage * np.trace(within) / 12 * np.eye(12)
    root = fractional_matrix_power(shrunk, -0.5)
    expected = cosine_similarity(*((side - vectors.mean(axis=0)) @ root for side in (ENROLL, TEST)))
    backend = train(*TRAINING, kind="cosine", whiten=True, whiten_shrinkage=shrinkage)
    np.testing.assert_allclose(score_all(backend, ENROLL, TEST), expected, atol=1e-4)


def test_whitened_plda_is_plda_of_whitened_unit_vectors():
    whitener = train(*TRAINING, kind="cosine", whiten=True)

    def prepared(vectors):
        for step in whitener.steps:
            vectors = step.apply(vectors)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    by_hand = train(prepared(TRAINING[0]), TRAINING[1], lda_dim=8)
    expected = score_all(by_hand, prepared(ENROLL), prepared(TEST))
    found = score_all(train(*TRAINING, whiten=True, lda_dim=8), ENROLL, TEST)
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "sizes", "most"),
    [
        ("channels", [8] * 60, 0.7),
        ("channels", [1] * 100 + [4] * 3, 1.02),
        ("margin", [1] * 100 + [4] * 3, 1.1),
        ("round", [1] * 100 + [2], 1.1),
        ("channels", [1] * 100, 1.0),
        ("channels", [40], 1.0),
    ],
)
def test_default_whitening_gains_where_it_can_and_loses_little_on_scarce_data(shape, sizes, most):
    world = make_world(64, shape)
    training, test = world.draw(sizes), world.draw([6] * 50)
    plain, whitened = (train(*training, kind="cosine", whiten=flag) for flag in (False, True))
    assert eer_of(whitened, *test) <= most * eer_of(plain, *test)


@pytest.mark.parametrize("kind", ["plda", "cosine"])
@pytest.mark.parametrize(("top", "of"), [(0, "speakers"), (8, "speakers"), (300, "utterances")])
def test_s_norm_from_a_stored_back_end(tmp_path, kind, top, of):
    members = np.array([*speaker_means(*COHORT).values()]) if of == "speakers" else COHORT[0]
    plain = train(*TRAINING, kind=kind)
    raw = score_all(plain, ENROLL, TEST, COUNTS)
    of_enroll = np.sort(score_all(plain, ENROLL, members, COUNTS), axis=1)[:, -top:]
    of_test = np.sort(score_all(plain, members, TEST), axis=0)[-top:]
    expected = (
        (raw - of_enroll.mean(axis=1, keepdims=True)) / of_enroll.std(axis=1, keepdims=True)
        + (raw - of_test.mean(axis=0)) / of_test.std(axis=0)
    ) / 2

    train(*TRAINING, kind=kind, cohort=COHORT, cohort_top=top, cohort_of=of).save(tmp_path / "b")
    backend = Backend.load(tmp_path / "b")
    np.testing.assert_allclose(score_all(backend, ENROLL, TEST, COUNTS), expected, atol=1e-4)
    np.testing.assert_allclose(backend.score_matrix(ENROLL, COUNTS, TEST), expected, atol=1e-4)
    np.testing.assert_allclose(backend.without_cohort().score_matrix(ENROLL, COUNTS, TEST), raw)


def test_cohorts_that_are_unlabelled_small_large_or_all_alike():
    vectors = COHORT[0]

    def trained(vectors, speakers, **settings):
        return train(*TRAINING, kind="cosine", cohort=(vectors, speakers), **settings)

    np.testing.assert_array_equal(trained(vectors, [""] * 80).cohort.vectors, vectors)
    thinned = trained(vectors, [""] * 80, cohort_size=20)
    np.testing.assert_array_equal(thinned.cohort.vectors, vectors[::4])
    two_speakers = trained(vectors, ["a", "b"] * 40)
    assert two_speakers.cohort is None
    assert "only 2 speakers" in two_speakers.notes[0]
    assert len(trained(vectors, ["a", "b"] * 40, cohort_of="utterances").cohort.vectors) == 80
    tiny = trained(vectors[:3], [""] * 3)
    assert tiny.cohort is None
    assert "only 3 utterances, so scores are not normalised" in tiny.notes[0]
    alike = trained(vectors[[0] * 20], [""] * 20)
    assert np.isfinite(score_all(alike, ENROLL, TEST)).all()


@pytest.mark.parametrize("speakers", [2, 4])
def test_a_few_training_speakers_as_the_cohort_cost_no_accuracy(speakers):
    world = make_world(64, "channels")
    training, test = world.draw([20] * speakers), world.draw([5] * 30)
    plain = train(*training, kind="cosine", whiten=True)
    preset = train(*training, kind="cosine", whiten=True, cohort=training, cohort_top=100)
    assert eer_of(preset, *test) <= 1.1 * eer_of(plain, *test)


def test_normalising_never_holds_every_score_against_the_cohort():
    vectors, _ = WORLD.draw([1] * 4000)
    backend = train(*TRAINING, kind="cosine", cohort=(vectors, [""] * 4000))
    index = np.arange(4000)
    tracemalloc.start()
    backend.score(vectors, np.ones(4000), vectors, index, index)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 4000**2 / 2
