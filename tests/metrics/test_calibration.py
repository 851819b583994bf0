"""Calibration, fusion and their costs, against scikit-learn and closed forms."""

import subprocess
import sys

import numpy as np
import pytest
from scipy.special import expit
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import log_loss

from xvecflow.backend.calibration import (
    Durations,
    average_standardised,
    fit_calibration,
    fit_logistic,
)
from xvecflow.backend.evaluation import Choice, costs, write_choice
from xvecflow.errors import InputError
from xvecflow.formats.scores import UNSCORED
from xvecflow.metrics.detection import actual_dcf, cllr, min_cllr
from xvecflow.system.stage import read_calibration, write_calibration


def trials(seed, count, gap, share=0.2):
    random = np.random.default_rng(seed)
    labels = np.arange(count) < share * count
    return random.normal(size=count) + gap * labels, labels


def balanced(labels, prior=0.5):
    return np.where(labels, prior / labels.sum(), (1 - prior) / (~labels).sum())


@pytest.mark.parametrize("seed", range(8))
def test_cllr_and_its_minimum(seed):
    scores, labels = trials(seed, 300, gap=seed)
    scores = scores.round(seed % 3)
    weights = balanced(labels)
    best = IsotonicRegression().fit_transform(scores, labels, sample_weight=weights)
    for found, posteriors in ((cllr, expit(scores)), (min_cllr, best)):
        expected = log_loss(labels, posteriors, sample_weight=weights) / np.log(2)
        assert found(scores, labels) == pytest.approx(expected, abs=1e-9)


def test_actual_dcf_and_unscored_trials():
    llrs = np.array([9, 4.7, 4.5, UNSCORED, 4.7, 0, 0, -1, UNSCORED])
    labels = np.arange(9) < 4
    assert actual_dcf(llrs, labels, p_target=0.5) == pytest.approx(1 / 4 + 1 / 5)
    found = costs(llrs, labels)
    assert found.act_dcf == pytest.approx(2 / 4 + 99 / 5)
    assert found.cllr == cllr(np.delete(llrs, [3, 8]), np.delete(labels, [3, 8]))
    assert costs(np.where(labels, UNSCORED, llrs), labels) is None


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("prior", [0.5, 0.01, 0.9])
@pytest.mark.parametrize("gap", [1, 12, 100])
def test_the_regression_minimises_its_cost_even_on_separable_scores(prior, gap):
    (first, labels), (second, _) = trials(0, 500, gap), trials(1, 500, gap / 2)
    columns, penalties = np.column_stack([first, second]), np.array([0.002, 0.03])
    weights, offset = fit_logistic(columns, labels, prior, penalties)
    entropy = log_loss([1, 0], [prior] * 2, sample_weight=[prior, 1 - prior])
    posteriors = expit(columns @ weights + offset + np.log(prior / (1 - prior)))
    residuals = balanced(labels, prior) * (posteriors - labels) / entropy
    gradient = [*(residuals @ columns + penalties * weights), residuals.sum()]
    np.testing.assert_allclose(gradient, 0, atol=1e-9)


def test_applying_a_calibration_does_not_import_scikit_learn():
    code = (
        "import sys; from xvecflow.backend.calibration import Calibration; "
        "Calibration(fitted_on='dev', slopes=[2], offset=1).llrs([0.5]); "
        "sys.exit('sklearn' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(("scale", "prior"), [(1e-3, 0.5), (300, 0.05)])
def test_a_large_list_gives_the_true_ratios_at_any_scale(scale, prior):
    scores, labels = trials(0, 40_000, gap=2)
    fitted = fit_calibration(scale * (scores + 50), labels, "dev", speakers=1000, prior=prior)
    probes = np.array([-1, 1, 3])
    np.testing.assert_allclose(fitted.llrs(scale * (probes + 50)), 2 * probes - 2, atol=0.15)


@pytest.mark.parametrize("seed", range(5))
def test_a_small_list_without_errors_does_not_make_the_ratios_overconfident(seed):
    scores, labels = trials(seed, 2000, gap=8)
    assert scores[labels].min() > scores[~labels].max()
    fitted = fit_calibration(scores, labels, "dev", speakers=20)
    # The test list has a few hard trials of a kind that dev never met.
    scores, labels = trials(100 + seed, 8000, gap=8)
    scores[:1600:40] -= 4
    llrs = fitted.llrs(scores)
    assert cllr(llrs, labels) < min_cllr(llrs, labels) + 0.05
    assert actual_dcf(llrs, labels) < 0.1


def test_durations_remove_a_shift_that_they_explain():
    def draw(seed):
        scores, labels = trials(seed, 6000, gap=3)
        seconds = np.exp(np.random.default_rng(seed + 9).uniform(0, 3, (2, 6000)))
        return scores + np.log(seconds.min(axis=0)), labels, Durations(*seconds)

    (*dev, known), (scores, labels, durations) = draw(0), draw(1)
    plain, aware = (fit_calibration(*dev, "dev", 200, durations=each) for each in (None, known))
    assert cllr(aware.llrs(scores, durations), labels) < 0.8 * cllr(plain.llrs(scores), labels)
    assert aware.llrs(2, Durations(3, 9)) == aware.llrs(2, Durations(9, 3))
    assert aware.llrs(2, Durations(0, 1e5)) == aware.llrs(2, Durations(0.5, 30))
    with pytest.raises(ValueError, match="needs the durations"):
        aware.llrs(scores)


def test_fusion_weighs_by_merit_and_never_against_a_score():
    (good, labels), (fair, _), (backward, _) = (
        trials(n, 20_000, g) for n, g in enumerate([2, 1, -1])
    )
    columns = np.column_stack([good, 10 * fair, backward, np.ones(20_000)])
    columns[::100, 1] = UNSCORED
    fitted = fit_calibration(columns, labels, "dev", speakers=1000)
    np.testing.assert_allclose(fitted.slopes, [2, 0.1, 0, 0], rtol=0.08)
    for fused in (fitted.llrs(columns), average_standardised(columns)):
        np.testing.assert_array_equal(fused == UNSCORED, np.arange(20_000) % 100 == 0)


def test_lists_that_teach_little():
    labels = np.array([True, False])
    assert fit_calibration(np.array([UNSCORED, 1]), labels, "dev", 2) is None
    for scores in ([1.0, 1.0], [0.0, 1.0]):
        fitted = fit_calibration(
            np.array(scores), labels, "dev", 2, durations=Durations([2, 2], [2, 2])
        )
        assert fitted.llrs([5, UNSCORED], Durations(1, 9)).tolist() == [0, UNSCORED]
    assert 0 < fit_calibration(np.array([1.0, 0.0]), labels, "dev", 2).llrs(1) < 10


def test_a_system_folder_says_whether_it_is_calibrated(tmp_path):
    (tmp_path / "system.json").write_text(
        '{"format": "xvecflow-system", "version": 1,'
        ' "model": "m", "layer": "l", "backend": "b", "chosen_on": "dev"}'
    )
    assert read_calibration(tmp_path) is None
    write_choice(
        tmp_path, Choice(model="m", layer="l", backend="b", chosen_on="dev", calibrated=True)
    )
    with pytest.raises(InputError, match=r"calibration\.json: cannot be read"):
        read_calibration(tmp_path)
    fitted = fit_calibration(*trials(0, 100, 2), "dev", 10)
    write_calibration(tmp_path, fitted)
    assert read_calibration(tmp_path) == fitted
    write_calibration(tmp_path, fitted.model_copy(update={"slopes": ()}))
    with pytest.raises(InputError, match="damaged"):
        read_calibration(tmp_path)
