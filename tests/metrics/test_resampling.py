"""The bootstrap of many resamples at once, and identification rates."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_curve

from xvecflow.formats.scores import UNSCORED
from xvecflow.metrics.bootstrap import SpeakerTrials, speaker_intervals
from xvecflow.metrics.detection import crossing, lowest_cost, rank_trials
from xvecflow.metrics.identification import Searches
from xvecflow.metrics.resampling import central_interval, draw_speakers, resample_errors

pytestmark = pytest.mark.filterwarnings("error")


def trials(count, speakers, seed=0):
    random = np.random.default_rng(seed)
    enroll, test = np.arange(count) % speakers, random.integers(speakers, size=count)
    labels = np.arange(count) < count // 3
    test[labels] = enroll[labels]
    ease = random.uniform(1, 3, speakers)
    return random.normal(size=count) + ease[enroll] * labels, labels, enroll, test


def test_each_resample_agrees_with_scikit_learn_on_weighted_trials():
    scores, labels, enroll, test = trials(300, 12)
    draws = draw_speakers(12, 5)
    found = resample_errors(scores, labels, enroll, test, draws, 0.7)
    for column, drawn in enumerate(draws.T.astype(int)):
        weights = np.where(enroll == test, drawn[enroll], drawn[enroll] * drawn[test])
        alarm, hit, _ = roc_curve(labels, scores, sample_weight=weights)
        expected = [
            np.interp(1, alarm + hit, alarm),
            (1 - hit + 99 * alarm).min(),
            np.average(scores < 0.7, weights=weights * labels),
            np.average(scores >= 0.7, weights=weights * ~labels),
        ]
        assert [each[column] for each in found] == pytest.approx(expected, abs=1e-6)


@settings(max_examples=25)
@given(st.integers(0, 1000), st.sampled_from([0, 1, 9]), st.sampled_from([0, 0.1, 0.8, 1]))
def test_ties_and_unscored_trials_count_as_in_the_plain_bootstrap(seed, decimals, unscored):
    scores, labels, enroll, test = trials(90, 7, seed)
    scores = np.where(
        np.random.default_rng(seed).random(90) < unscored, UNSCORED, scores.round(decimals)
    )
    draws, plain = draw_speakers(7, 4), SpeakerTrials(rank_trials(scores, labels), enroll, test)
    found = resample_errors(scores, labels, enroll, test, draws, 1.0)
    curves = [plain.error_rates(each.astype(np.int64)) for each in draws.T]
    assert found.eer == pytest.approx([crossing(*each) for each in curves], abs=1e-6)
    assert found.min_dcf == pytest.approx([lowest_cost(*each, 0.01) for each in curves], abs=1e-5)


def test_thinning_a_long_curve_hardly_moves_the_interval(monkeypatch):
    monkeypatch.setattr("xvecflow.metrics.resampling._CELLS_PER_BLOCK", 1)
    long = trials(20_000, 40)
    found = resample_errors(*long, draw_speakers(40, 200), 0)
    exact = speaker_intervals(*long, resamples=200)
    assert len(rank_trials(*long[:2]).corners().targets_accepted) > 3000
    assert central_interval(found.eer) == pytest.approx(exact.eer, abs=3e-4)
    assert central_interval(found.min_dcf)[0] == pytest.approx(exact.min_dcf[0], abs=3e-3)


def test_a_kind_of_trial_with_few_speakers_has_no_interval():
    scores, labels, enroll, test = trials(300, 12)
    rows = ~labels | (enroll < 4)
    found = resample_errors(
        scores[rows], labels[rows], enroll[rows], test[rows], draw_speakers(12), 0
    )
    assert [central_interval(each) is None for each in found] == [True, True, True, False]


@given(st.integers(0, 1000), st.sampled_from([1, 10, 50]))
def test_identification_agrees_with_searching_one_probe_at_a_time(seed, percent):
    random = np.random.default_rng(seed)
    speakers, weights = (
        random.integers(6, size=40),
        random.integers(4, size=(40, 1), dtype=np.uint8),
    )
    scores = (random.normal(size=(6, 40)) + 2 * np.eye(6)[:, speakers]).round(1)
    probes = [(scores[speakers[n], n], np.delete(scores[:, n], speakers[n])) for n in range(40)]
    probes = [probe for probe, (times,) in zip(probes, weights, strict=True) for _ in range(times)]
    searches = Searches.of(scores, speakers)
    for rank in (1, 5):
        expected = np.mean([(others >= own).sum() < rank for own, others in probes])
        assert searches.closed_set_rates(rank, weights) == pytest.approx([expected])
    strangers = np.array([others.max() for _, others in probes])
    threshold = min(t for t in strangers if 100 * (strangers > t).sum() <= percent * len(probes))
    expected = np.mean([own > max(threshold, others.max()) for own, others in probes])
    assert searches.open_set_rates(percent, weights) == pytest.approx([expected])
