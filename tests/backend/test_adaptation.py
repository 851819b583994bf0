"""CORAL against its formula, and both kinds of adaptation on little data."""

import numpy as np
import pytest
from backend.speaker_world import World, eer_of, make_world, score_all, train
from scipy.linalg import fractional_matrix_power as power

METHODS = [{"kind": "plda"}, {"kind": "plda", "adapt_method": "coral"}, {"kind": "cosine"}]


def with_new_channels(world):
    """The same voices, heard through three loud channels that training never met."""
    channels = 0.5 * world.random.normal(size=(3, world.within.shape[1]))
    return World(world.between, np.vstack([world.within, channels]), world.random)


def test_coral_equals_training_on_recoloured_data():
    world = make_world(12, "channels")
    vectors, speakers = world.draw([6] * 40)
    domain, test = (with_new_channels(world).draw([1] * count)[0] + 1 for count in (200, 9))

    def regularised(rows):
        covariance = np.cov(rows.T, bias=True)
        return covariance + 0.2 * np.trace(covariance) / 12 * np.eye(12)

    recoloured = vectors @ power(regularised(vectors), -0.5) @ power(regularised(domain), 0.5)
    expected = score_all(train(recoloured, speakers, domain.mean(axis=0), lda_dim=8), test, test)
    settings = {"lda_dim": 8, "adapt_method": "coral", "coral_regularisation": 0.2}
    found = score_all(train(vectors, speakers, adapt=domain, **settings), test, test)
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize("method", METHODS, ids=str)
@pytest.mark.parametrize("count", [30, 300])
def test_adapting_helps_in_a_new_domain_and_does_little_harm_in_the_old(method, count):
    old = make_world(48, "channels")
    # Hard enough that an EER rests on dozens of errors.
    old.between *= 0.6
    training, new = old.draw([8] * 120), with_new_channels(old)
    for world, most in ((new, 0.9), (old, 1.15)):
        domain, test = world.draw([1] * count)[0], world.draw([6] * 60)
        adapted = train(*training, adapt=domain, **method)
        assert any("few for 48" in note for note in adapted.notes) == (count == 30)
        centred = train(*training, domain.mean(axis=0), kind=method["kind"])
        assert eer_of(adapted, *test) < most * eer_of(centred, *test)


@pytest.mark.parametrize("method", METHODS, ids=str)
@pytest.mark.parametrize("rows", [[0], [0, 1], [0] * 40])
@pytest.mark.parametrize("sizes", [[6] * 30, [2] * 3, [1] * 9])
def test_scores_stay_finite_whatever_the_data(method, rows, sizes):
    world = make_world(8)
    vectors = world.draw([1] * 9)[0]
    backend = train(*world.draw(sizes), adapt=vectors[rows], **method)
    scores = score_all(backend, vectors[2:], vectors[2:])
    assert np.isfinite(scores).all()
    assert np.ptp(scores) > 0
