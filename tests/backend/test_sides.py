import numpy as np
import pytest

from xvecflow.backend.backend import Backend
from xvecflow.backend.plda import Plda
from xvecflow.backend.steps import NormalizeLength
from xvecflow.backend.xvector_set import Xvectors, average_side, side_rows
from xvecflow.corpus.trials.resolved import Side


@pytest.mark.parametrize("most", [1, 4])
def test_a_side_is_the_mean_of_the_audio_that_was_kept(most):
    random = np.random.default_rng(most)
    vectors, seconds = random.normal(size=(50, 3)).astype(np.float32), random.random(50)
    xvectors = Xvectors(list(map(str, range(50))), [""] * 50, vectors, seconds)
    named = [random.integers(70, size=1 + random.integers(most)) for _ in range(600)]
    side = Side([""] * 600, [list(map(str, each)) for each in named], [], np.arange(600))
    averages, found = average_side(side, xvectors), side_rows(side, xvectors)
    for at, each in enumerate(named):
        kept, row = each[each < 50], found.rows[at]
        assert found.seconds[at] == averages.seconds[at] == pytest.approx(seconds[kept].sum())
        assert averages.counts[at] == len(kept) == (found.counts[row] if row >= 0 else 0)
        if len(kept):
            assert np.array_equal(found.vectors[row], averages.vectors[at])
            assert found.vectors[row] == pytest.approx(vectors[kept].mean(axis=0), abs=1e-6)


def test_sides_that_share_their_vectors_score_as_if_apart():
    random = np.random.default_rng(0)
    plda = Plda(random.normal(size=4), random.normal(size=(4, 4)), random.random(4))
    backend, vectors = Backend(4, (NormalizeLength(),), plda), random.normal(size=(1500, 4))
    counts = random.integers(1, 4, size=1500)
    i, j = random.integers(600, 1500, size=900), random.integers(900, size=900)
    vectors[i[0]] = 0
    expected = backend.score_matrix(vectors[i], counts[i], vectors[j]).diagonal()
    assert backend.score(vectors, counts, vectors, i, j) == pytest.approx(expected, abs=1e-10)
