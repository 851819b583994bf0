import numpy as np
import pytest
import scipy.fft

from xvecflow.training.colouring import draw_colouring


def test_curves_are_smooth_as_strong_as_asked_and_follow_seed_and_step():
    decibels = draw_colouring(3, 0, 0, 20_000, 48) * 10 / np.log(10)
    weights = scipy.fft.dct(decibels, norm="forward") * np.r_[1, np.full(47, 2)]
    assert weights.std(axis=0)[[0, 1, 10]] == pytest.approx([3, 3, 3 / 10**0.7], rel=0.03)
    assert abs(weights[:, 13:]).max() < 1e-4
    first, again, later, other = (
        draw_colouring(3, seed, step, 2, 48).tobytes()
        for seed, step in ((0, 0), (0, 0), (0, 1), (1, 0))
    )
    assert first == again
    assert len({first, later, other}) == 3
