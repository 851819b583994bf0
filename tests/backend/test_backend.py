import tracemalloc

import numpy as np
import pytest
from backend.speaker_world import make_world, score_all, train
from hypothesis import given
from hypothesis import strategies as st

from xvecflow.backend import products
from xvecflow.backend.backend import Backend, train_backend
from xvecflow.config.backends import BackendSettings
from xvecflow.errors import InputError
from xvecflow.formats.arrays import read_arrays, write_arrays
from xvecflow.formats.versioned import Format

WORLD = make_world(8)
TRAINING = WORLD.draw([1, 4, 9] * 10)
TEST = WORLD.draw([2] * 4)[0]


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", ["plda", "cosine"])
@pytest.mark.parametrize("rows", [1, 12, None], ids=["one", "scarce", "plenty"])
def test_a_saved_back_end_scores_the_same(tmp_path, kind, rows):
    backend = train(TRAINING[0][:rows], TRAINING[1][:rows], kind=kind, lda_dim=200)
    backend.save(tmp_path / "backend")
    loaded = Backend.load(tmp_path / "backend")
    assert loaded.notes == backend.notes != ()
    np.testing.assert_allclose(
        score_all(loaded, TEST, TEST), score_all(backend, TEST, TEST), atol=1e-12
    )


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (["subtract", "whiten", "cosine"], "step 'whiten'.*Upgrade"),
        (["subtract", "plda"], "damaged"),
        (["cosine", "cosine"], "damaged"),
        (["subtract"], "damaged"),
        ([], "damaged"),
    ],
)
def test_a_file_with_other_parts_is_refused(tmp_path, parts, message):
    path, file_format = tmp_path / "backend", Format("backend", 1)
    train(*TRAINING, kind="cosine").save(path)
    arrays, description = read_arrays(path, file_format)
    write_arrays(path, file_format, arrays, {**description, "parts": parts})
    with pytest.raises(InputError, match=message):
        Backend.load(path)


def test_order_and_batch_size_do_not_matter():
    vectors, speakers = TRAINING
    np.testing.assert_allclose(
        score_all(train(vectors[::-1], speakers[::-1], batch=3), TEST, TEST),
        score_all(train(vectors, speakers, batch=1000), TEST, TEST),
        atol=1e-8,
    )


def test_center_undoes_a_shift_of_domain():
    center = TRAINING[0].mean(axis=0) + 5
    np.testing.assert_allclose(
        score_all(train(*TRAINING, center), TEST + 5, TEST + 5),
        score_all(train(*TRAINING), TEST, TEST),
        atol=1e-3,
    )


def test_only_plain_cosine_takes_unlabelled_data():
    vectors, speakers = TRAINING
    unlabelled = train(vectors, [""] * len(vectors), kind="cosine")
    centred = TEST - vectors.mean(axis=0)
    centred /= np.linalg.norm(centred, axis=1, keepdims=True)
    assert unlabelled.notes == ()
    np.testing.assert_allclose(score_all(unlabelled, TEST, TEST), centred @ centred.T, atol=1e-5)
    for options in ({"kind": "plda"}, {"kind": "cosine", "lda_dim": 4}):
        with pytest.raises(InputError, match="need a speaker"):
            train(vectors, [*speakers[:-1], ""], **options)


@pytest.mark.parametrize("kind", ["plda", "cosine"])
def test_bad_vectors_are_refused(kind):
    with pytest.raises(InputError, match="no x-vectors"):
        train(TEST[:0], [], kind=kind)
    with pytest.raises(InputError, match="NaN"):
        train(TEST * np.nan, list("aabbccdd"), kind=kind)
    with pytest.raises(InputError, match="size 8, and was given size 5"):
        train(*TRAINING, np.zeros(5), kind=kind)
    backend = train(*TRAINING, kind=kind)
    with pytest.raises(InputError, match="NaN"):
        score_all(backend, TEST, TEST * np.inf)
    with pytest.raises(InputError, match="size 8, and was given size 5"):
        score_all(backend, TEST, TEST[:, :5])
    with pytest.raises(ValueError, match="outside"):
        backend.score(TEST, [1] * 8, TEST, [0], [-1])


def test_rows_that_no_trial_names_are_ignored():
    backend = train(*TRAINING)
    holes = TEST.copy()
    holes[[0, 3]] = np.nan
    counts = np.array([0, 2, 1, 0, 5, 1, 1, 1])
    enroll, test = [4, 1, 4, 2], [7, 7, 1, 2]
    expected = score_all(backend, TEST, TEST, counts.clip(1))[enroll, test]
    np.testing.assert_allclose(backend.score(holes, counts, holes, enroll, test), expected)
    assert backend.score(holes, counts, holes, [], []).shape == (0,)


@given(
    st.integers(1, 400), st.integers(1, 60), st.integers(1, 900), st.sampled_from([1, 500, 9999])
)
def test_pair_products_in_any_blocks(lefts, rights, pairs, cells):
    random = np.random.default_rng(pairs)
    left, right = random.normal(size=(lefts, 3)), random.normal(size=(rights, 3))
    i, j = random.integers(lefts, size=pairs), random.integers(rights, size=pairs)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(products, "_ROWS_PER_BAND", cells)
        patch.setattr(products, "_COLUMNS_PER_TILE", 1 + cells % 7)
        found = products.pair_products(left, right, i, j)
    np.testing.assert_allclose(found, (left @ right.T)[i, j], atol=1e-12)


def test_scoring_never_holds_the_whole_matrix():
    backend = train(*TRAINING)
    vectors = np.tile(TEST, (2500, 1))
    index, counts = np.arange(len(vectors)), np.ones(len(vectors))
    assert peak_bytes(lambda: backend.score(vectors, counts, vectors, index, index)) < 50e6


def test_training_memory_does_not_grow_with_the_data():
    vectors, speakers = make_world(32).draw([10] * 50)

    def peak(repeats):
        settings = BackendSettings(kind="plda", lda_dim=16)
        return peak_bytes(
            lambda: train_backend(
                settings, lambda: ((vectors + n, speakers) for n in range(repeats))
            )
        )

    assert peak(40) < 1.5 * peak(4)


def test_a_score_does_not_depend_on_the_rest_of_a_long_list():
    backend = train(*TRAINING)
    vectors, _ = make_world(8).draw([100] * 50)
    index = np.arange(len(vectors))
    counts = 1 + index // 900
    scores = backend.score(vectors, counts, vectors, index, index[::-1])
    for row in (0, 4095, 4096, 4999):
        alone = backend.score(vectors[[row]], counts[[row]], vectors[[-1 - row]], [0], [0])
        assert scores[row] == pytest.approx(alone[0])
