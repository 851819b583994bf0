"""Data that Kaldi's programs refuse, or fit to noise."""

import numpy as np
import pytest
from backend.speaker_world import eer_of, make_world, score_all, train
from hypothesis import given, settings
from hypothesis import strategies as st

EVALUATION = [5] * 60
SHAPES = ["round", "decaying", "margin", "channels"]


def assert_about_as_good_as_cosine(training, evaluation, note, **options):
    backend = train(*training, **options)
    assert note in " ".join(backend.notes)
    cosine = eer_of(train(*training, kind="cosine"), *evaluation)
    assert cosine < 0.25
    assert eer_of(backend, *evaluation) < 1.2 * cosine + 0.01


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("dim", "sizes", "note"),
    [
        (512, [6] * 20, "120 utterances of 20 speakers are too few"),
        (128, [4] * 50, "too few"),
        (128, [3, 3], "too few"),
        (128, [2] + [1] * 300, "too few"),
        (128, [200] * 3, "3 speakers are too few"),
        (128, [30] * 20, "20 speakers are too few"),
        (128, [5] * 70, "70 speakers are too few"),
    ],
    ids=["20x6", "barely full rank", "2x3", "one pair", "3x200", "20x30", "70x5"],
)
def test_scarce_data(shape, dim, sizes, note):
    world = make_world(dim, shape)
    assert_about_as_good_as_cosine(world.draw(sizes), world.draw(EVALUATION), note)


@pytest.mark.parametrize("options", [{"lda_dim": 0}, {"kind": "cosine", "lda_dim": 64}], ids=str)
def test_scarce_data_with_other_settings(options):
    world = make_world(128, "margin")
    training, evaluation = world.draw([6] * 20), world.draw(EVALUATION)
    assert_about_as_good_as_cosine(training, evaluation, "shrinkage", **options)


def test_scarce_data_still_teaches_what_a_channel_is():
    world = make_world(128, "channels")
    training, evaluation = world.draw([6] * 20), world.draw(EVALUATION)
    cosine = eer_of(train(*training, kind="cosine"), *evaluation)
    assert eer_of(train(*training), *evaluation) < cosine / 3


def test_repeated_utterances_do_not_pass_for_plenty():
    world = make_world(128, "round")
    vectors, speakers = world.draw([2] * 100)
    training = np.tile(vectors, (5, 1)), speakers * 5
    assert_about_as_good_as_cosine(training, world.draw(EVALUATION), "singular")


def test_a_dimension_that_is_constant_within_speakers():
    world = make_world(32, "round")
    world.within = world.within[1:]
    assert_about_as_good_as_cosine(world.draw([8] * 80), world.draw(EVALUATION), "singular")


@pytest.mark.parametrize(
    ("sizes", "copies", "note"),
    [
        ([1] * 50, 1, "only one utterance"),
        ([50], 1, "only one speaker"),
        ([1], 1, "only one speaker"),
        ([1] * 50, 3, "identical"),
    ],
)
def test_without_a_speaker_model_scores_are_cosines(sizes, copies, note, caplog):
    world = make_world(16)
    vectors, speakers = world.draw(sizes)
    backend = train(np.tile(vectors, (copies, 1)), speakers * copies)
    test, _ = world.draw([2] * 4)

    centred = test - vectors.mean(axis=0)
    centred /= np.linalg.norm(centred, axis=1, keepdims=True)
    np.testing.assert_allclose(score_all(backend, test, test), centred @ centred.T, atol=1e-5)
    assert len(backend.notes) == 1
    assert note in backend.notes[0]
    assert caplog.messages == list(backend.notes)


@pytest.mark.parametrize(
    ("speakers", "size", "because"), [(25, 24, "25 training speakers"), (60, 32, "32 dimensions")]
)
def test_lda_is_reduced(speakers, size, because):
    world = make_world(32)
    training, evaluation = world.draw([20] * speakers), world.draw(EVALUATION)
    assert_about_as_good_as_cosine(training, evaluation, f"reduced from 200 to {size}")
    reduced, asked = train(*training), train(*training, lda_dim=size)
    assert because in reduced.notes[0]
    assert asked.notes == ()
    test = evaluation[0][:9]
    np.testing.assert_array_equal(score_all(reduced, test, test), score_all(asked, test, test))


@pytest.mark.parametrize("lda_dim", [10, 200])
def test_dead_and_duplicated_dimensions_change_nothing(lda_dim):
    def widen(vectors):
        return np.hstack([vectors, np.full((len(vectors), 3), 7.1), vectors[:, :4]])

    world = make_world(16)
    (vectors, speakers), (test, _) = world.draw([6] * 40), world.draw([2] * 5)
    wide = train(widen(vectors), speakers, lda_dim=lda_dim)
    plain = train(vectors, speakers, lda_dim=lda_dim)
    assert "only 16 of their 23 dimensions" in wide.notes[0]
    np.testing.assert_allclose(
        score_all(wide, widen(test), widen(test)), score_all(plain, test, test), atol=1e-6
    )


@pytest.mark.parametrize("kind", ["plda", "cosine"])
def test_vectors_without_a_direction_score_zero(kind, caplog):
    world = make_world(8)
    center = np.full(8, 3.0)
    backend = train(*world.draw([6] * 20), center, kind=kind, lda_dim=4)
    vectors = np.vstack([np.zeros(8), center, world.draw([2])[0]])
    scores = score_all(backend, vectors, vectors)
    assert not scores[:2].any()
    assert not scores[:, :2].any()
    assert scores[2:, 2:].all()
    assert "12 trials" in caplog.text


@settings(max_examples=300)
@given(
    dim=st.integers(1, 5),
    sizes=st.lists(st.integers(1, 12), min_size=1, max_size=8),
    levels=st.sampled_from([1, 2, 1000]),
    apart=st.sampled_from([0, 1, 1e4]),
    scale=st.sampled_from([1e-30, 1.0, 1e30]),
    kind=st.sampled_from(["plda", "cosine"]),
    lda_dim=st.sampled_from([None, 0, 1, 2]),
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_any_data_gives_finite_symmetric_scores(dim, sizes, levels, apart, scale, kind, lda_dim):
    random = np.random.default_rng(sum(sizes))
    numbers = np.repeat(np.arange(len(sizes)), sizes)
    voices = apart * random.normal(size=(len(sizes), dim))
    vectors = scale * (voices[numbers] + random.integers(levels, size=(len(numbers), dim)))
    backend = train(vectors.astype(np.float32), list(map(str, numbers)), kind=kind, lda_dim=lda_dim)
    test = np.vstack([vectors[:3], np.zeros(dim), scale * random.normal(size=(2, dim))])
    scores = score_all(backend, test, test)
    assert np.isfinite(scores).all()
    np.testing.assert_allclose(scores, scores.T, atol=1e-4 * (1 + np.abs(scores).max()))


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_em_survives_speakers_that_normalise_to_one_point():
    vectors = np.array([[-5], [-4], [-6], [4], [5], [6]], dtype=np.float32)
    backend = train(vectors, list("aaabbb"), plda_iterations=1000)
    assert eer_of(backend, vectors, list("aaabbb")) == 0
