import numpy as np
import pytest
import scipy.fft
from training.jobs import Job, small_corpus

from xvecflow.egs.pack_stage import pack_egs
from xvecflow.training.learner import Learner
from xvecflow.training.loader import draw_colouring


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


@pytest.mark.parametrize("packed", [False, True])
def test_each_frame_of_a_chunk_gets_that_steps_curve_once(tmp_path, monkeypatch, packed):
    corpus, seen, step = small_corpus(tmp_path), [], Learner.step
    if packed:
        corpus["packed"] = [tmp_path / "packed"]
        pack_egs(corpus["egs"], corpus["shards"], tmp_path / "packed", 1, 1)

    def watched(learner, batch, values):
        seen.append(batch.to_device(learner.device)[0].numpy())
        return step(learner, batch, values)

    monkeypatch.setattr(Learner, "step", watched)
    # Long enough to read the archives twice, which would show a curve left in them.
    for decibels in (0, 3):
        Job(tmp_path / f"{decibels}", corpus, colouring=decibels, seed=7).run_here()
    plain, coloured = seen[: len(seen) // 2], seen[len(seen) // 2 :]
    assert sum(map(len, plain)) > 3 * 101
    for number, (before, after) in enumerate(zip(plain, coloured, strict=True)):
        curves = draw_colouring(3, 7, number, len(before), 8)
        np.testing.assert_allclose(after, before + curves[:, None], atol=1e-5)
