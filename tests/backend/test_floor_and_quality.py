"""The floor and the quality terms of a calibration, against the true ratios of simulated scores."""

import json

import numpy as np
import pytest
from scipy.stats import norm

from xvecflow.backend.calibration import Calibration, fit_calibration
from xvecflow.backend.evaluation import Choice, write_choice
from xvecflow.formats.scores import UNSCORED
from xvecflow.system.stage import read_calibration, write_calibration

COUNT, MANY_SPEAKERS = 100_000, 1e4
LABELS = np.arange(COUNT) % 2 == 0


def measures(snr):
    rows = np.tile([1.0, 0, 8000, 2, 0], (len(snr), 1))
    rows[:, 1] = snr
    return rows


def test_odd_targets_flatten_a_line_but_not_a_curve_with_a_floor():
    random = np.random.default_rng(0)
    scores = random.normal(size=COUNT) + 4 * (LABELS & (random.random(COUNT) > 0.05))
    line, curve = (
        fit_calibration(scores, LABELS, "dev", MANY_SPEAKERS, floor=floor) for floor in (0, 1)
    )
    high = np.array([2.5, 3, 4])
    true = np.log(0.05 + 0.95 * norm.pdf(high, 4) / norm.pdf(high))
    np.testing.assert_allclose(curve.llrs(high), true, atol=0.2)
    assert line.llrs(high)[-1] < true[-1] - 3
    assert curve.llrs(-10) == pytest.approx(np.log(0.05 / np.e), abs=0.1)
    assert curve.llrs([UNSCORED]).tolist() == [UNSCORED]


def test_each_condition_gets_its_own_slope_and_offset():
    is_copy = np.arange(COUNT) >= COUNT // 5
    gaps, snr = np.where(is_copy, 1.5, 4), np.where(is_copy, 10, 40)
    scores = np.random.default_rng(0).normal(size=COUNT) + gaps * LABELS
    fitted = fit_calibration(
        scores, LABELS, "dev", MANY_SPEAKERS, quality=measures(snr), is_copy=is_copy
    )
    probes = np.array([1.0, 2, 3])
    # An SNR beyond the fitted range is clipped, and an unknown one is that of the clean list.
    for gap, values in ((1.5, [10, -20]), (4, [40, 90, np.nan])):
        for value in values:
            found = fitted.llrs(probes, quality=measures([value]))
            np.testing.assert_allclose(found, gap * probes - gap**2 / 2, atol=0.25)
    np.testing.assert_array_equal(fitted.llrs(probes), found)
    # The copies, four times as many, count as much as the list itself.
    pooled = fit_calibration(scores, LABELS, "dev", MANY_SPEAKERS, is_copy=is_copy)
    kept = slice(2 * COUNT // 5)
    even = fit_calibration(scores[kept], LABELS[kept], "dev", MANY_SPEAKERS)
    assert pooled.slopes == pytest.approx(even.slopes, rel=0.03)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("gap", [-3, 0, 100])
def test_useless_and_perfect_scores_give_moderate_ratios_in_order(gap):
    random, labels = np.random.default_rng(0), LABELS[:200]
    scores, quality = random.normal(size=200) + gap * labels, measures(random.uniform(0, 50, 200))
    fitted = fit_calibration(scores, labels, "dev", 5, floor=True, quality=quality)
    assert abs(fitted.llrs(scores, quality=quality)).max() < (12 if gap > 0 else 1)
    assert (np.diff(fitted.llrs(np.sort(scores))) >= 0).all()


def test_a_linear_calibration_is_still_stored_for_earlier_releases(tmp_path):
    write_choice(tmp_path, Choice(model="m", layer="l", backend="b", chosen_on="", calibrated=True))
    for floor, version in ((None, 1), (-3, 2)):
        written = Calibration(fitted_on="dev", slopes=(2,), offset=-1, floor=floor)
        write_calibration(tmp_path, written)
        assert json.loads((tmp_path / "calibration.json").read_text())["version"] == version
        assert read_calibration(tmp_path) == written


def test_one_narrowband_recording_gets_no_slope_of_its_own_and_silences_no_warning():
    random, tests = np.random.default_rng(1), np.arange(40_000) // 40
    rows, labels = measures(random.normal(35, 5, 1000)), np.arange(len(tests)) % 10 == 0
    rows[0, 2] = 3400
    # Its few trials happen to be easy.
    scores = random.normal(size=len(tests)) * np.where(tests, 1, 0.3) + 4 * labels
    fitted = fit_calibration(scores, labels, "dev", 40, quality=rows[tests])
    assert fitted.llrs([1, 3], quality=rows[:1]) == pytest.approx([-4, 4], abs=1)
    assert [name for name, _ in fitted.quality.outside(rows[0])] == ["bandwidth"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("constant", [0, 0.1])
def test_a_member_with_one_score_for_all_is_left_out_of_a_fusion_with_a_floor(constant):
    labels = LABELS[:200]
    scores = np.random.default_rng(0).normal(size=200) + 3 * labels
    both = np.column_stack([scores, np.full(200, constant)])
    alone, fused = (fit_calibration(each, labels, "dev", 20, floor=True) for each in (scores, both))
    assert fused.slopes[1] == 0
    np.testing.assert_allclose(fused.llrs(both), alone.llrs(scores), atol=0.01)
