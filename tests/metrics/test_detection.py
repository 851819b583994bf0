import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri
from sklearn.metrics import roc_curve

from xvecflow.errors import InputError
from xvecflow.formats.scores import UNSCORED, write_scores
from xvecflow.metrics.detection import det_points, equal_error_rate, min_dcf


@st.composite
def tied_trials(draw):
    targets, nontargets = (
        draw(st.lists(st.integers(-6, 6), min_size=1, max_size=25)) for _ in range(2)
    )
    return np.array(targets + nontargets, float), np.repeat([1, 0], [len(targets), len(nontargets)])


def gaussian_trials(targets, nontargets):
    labels = np.repeat([True, False], [targets, nontargets])
    return np.random.default_rng(0).normal(size=len(labels)) + 3 * labels, labels


@given(tied_trials())
def test_eer_is_where_scikit_learns_curve_meets_the_diagonal(trials):
    scores, labels = trials
    false_alarm, hit, _ = roc_curve(labels, scores)
    points = np.arange(len(hit))
    at = brentq(lambda t: np.interp(t, points, false_alarm + hit - 1), 0, points[-1])
    assert equal_error_rate(scores, labels) == pytest.approx(
        np.interp(at, points, false_alarm), abs=1e-9
    )


@given(tied_trials(), st.sampled_from([0.001, 0.01, 0.5, 0.9]))
def test_min_dcf_is_the_best_of_all_thresholds(trials, prior):
    scores, labels = trials
    costs = [
        prior * np.mean(scores[labels == 1] < t) + (1 - prior) * np.mean(scores[labels == 0] >= t)
        for t in range(-6, 8)
    ]
    assert min_dcf(scores, labels, prior) == pytest.approx(min(costs) / min(prior, 1 - prior))


@given(tied_trials())
def test_a_short_curve_is_scikit_learns(trials):
    scores, labels = trials
    false_alarm, hit, _ = roc_curve(labels, scores, drop_intermediate=False)
    np.testing.assert_allclose(det_points(scores, labels), (false_alarm, 1 - hit), atol=1e-12)


@pytest.mark.parametrize(
    ("scores", "eer", "cost"),
    [([1, 1, 1, 1], 0.5, 1), ([4, 3, 2, 1], 0, 0), ([1, 2, 3, 4], 1, 1), ([3, 2, 2, 1], 0.25, 0.5)],
)
def test_extremes_and_ties(scores, eer, cost):
    assert equal_error_rate(scores, [1, 1, 0, 0]) == eer
    assert min_dcf(scores, [1, 1, 0, 0]) == cost


def test_eer_of_two_gaussians():
    assert equal_error_rate(*gaussian_trials(50000, 50000)) == pytest.approx(ndtr(-1.5), abs=0.002)


def test_unscored_trials_are_rejected_at_every_threshold():
    scores, labels = [UNSCORED, UNSCORED, UNSCORED, 5, 1, UNSCORED], [1, 1, 1, 1, 0, 0]
    false_alarm, miss = det_points(scores, labels)
    assert (list(false_alarm), list(miss)) == ([0, 0, 0.5], [1, 0.75, 0.75])
    assert equal_error_rate(scores, labels) == min_dcf(scores, labels) == 0.75
    assert equal_error_rate([UNSCORED] * 2, [1, 0]) == min_dcf([UNSCORED] * 2, [1, 0]) == 1


def test_a_long_curve_is_thinned_evenly_on_probit_axes():
    scores, labels = gaussian_trials(20000, 80000)
    false_alarm, miss = det_points(scores, labels, most=100)
    whole = set(zip(*det_points(scores, labels, most=10**6), strict=True))
    assert 80 < len(miss) <= 100
    assert set(zip(false_alarm, miss, strict=True)) <= whole
    assert (false_alarm[0], miss[0], false_alarm[-1], miss[-1]) == (0, 1, 1, 0)
    inner = (np.minimum(false_alarm, miss) > 0.002) & (np.maximum(false_alarm, miss) < 0.998)
    gaps = np.hypot(np.diff(ndtri(false_alarm[inner])), np.diff(ndtri(miss[inner])))
    assert gaps.max() < 1.5 * gaps.min()


def test_trials_that_cannot_be_judged_are_refused():
    with pytest.raises(InputError, match="no non-target trials"):
        equal_error_rate([1, 2], [1, 1])
    with pytest.raises(InputError, match="no target trials"):
        min_dcf([], [])
    with pytest.raises(ValueError, match="NaN"):
        equal_error_rate([1, np.nan], [1, 0])


def test_eer_agrees_with_kaldi_to_one_target_trial(kaldi, tmp_path):
    scores, labels = gaussian_trials(2000, 9000)
    scores[::50] = UNSCORED
    write_scores(tmp_path / "scores", ["a"] * len(scores), ["b"] * len(scores), scores)
    written = (tmp_path / "scores").read_text().split()[2::3]
    words = np.where(labels, "target", "nontarget")
    lines = (f"{score} {word}\n" for score, word in zip(written, words, strict=True))
    (tmp_path / "labelled").write_text("".join(lines))
    theirs = float(kaldi("compute-eer", tmp_path / "labelled")) / 100
    assert equal_error_rate(scores, labels) == pytest.approx(theirs, abs=1 / 2000)
