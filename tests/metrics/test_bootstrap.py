import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xvecflow.formats.scores import UNSCORED
from xvecflow.metrics import bootstrap
from xvecflow.metrics.bootstrap import SpeakerTrials, speaker_intervals
from xvecflow.metrics.detection import crossing, equal_error_rate, lowest_cost, min_dcf, rank_trials


def speaker_trials(speakers, seed, each=40):
    """Some speakers are hard to recognise and some are easily mistaken for others."""
    random = np.random.default_rng(seed)
    enroll = np.repeat(np.arange(speakers), 2 * each)
    labels = np.arange(len(enroll)) % 2 == 0
    test = (enroll + ~labels * random.integers(1, speakers, size=len(enroll))) % speakers
    easy, common = random.normal(size=(2, speakers))
    means = np.where(labels, 3 + easy[enroll], 0.5 * (common[enroll] + common[test]))
    return means + random.normal(size=len(enroll)), labels, enroll, test


@given(st.integers(0, 999), st.lists(st.integers(0, 3), min_size=4, max_size=4), st.booleans())
def test_weighting_equals_repeating_the_trials(seed, draws, test_is_labelled):
    scores, labels, enroll, test = speaker_trials(4, seed, each=6)
    scores = np.where(np.arange(len(scores)) % 11, scores.round(), UNSCORED)
    draws = np.array(draws)
    repeats = draws[enroll] * np.where(labels | (not test_is_labelled), 1, draws[test])
    trials = SpeakerTrials(rank_trials(scores, labels), enroll, test if test_is_labelled else None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bootstrap, "_TRIALS_PER_BLOCK", 5)
        rates = trials.error_rates(draws)

    repeated = scores.repeat(repeats), labels.repeat(repeats)
    if len(set(repeated[1])) < 2:
        assert rates is None
    else:
        assert crossing(*rates) == pytest.approx(equal_error_rate(*repeated))
        assert lowest_cost(*rates, 0.01) == pytest.approx(min_dcf(*repeated))


def test_intervals_cover_the_population_value():
    truth = equal_error_rate(*speaker_trials(20000, seed=999, each=5)[:2])
    samples = [speaker_trials(30, seed) for seed in range(80)]
    low, high = np.array([speaker_intervals(*trials, resamples=150).eer for trials in samples]).T
    assert np.mean((low <= truth) & (truth <= high)) >= 0.88
    spread = np.std([equal_error_rate(*trials[:2]) for trials in samples])
    assert np.mean(high - low) == pytest.approx(2 * 1.96 * spread, rel=0.3)


def test_cost_intervals_allow_for_the_optimism_of_a_minimum():
    truth = min_dcf(*speaker_trials(50000, seed=999, each=5)[:2])
    samples = [speaker_trials(20, seed, each=200) for seed in range(40)]
    low, high = np.array(
        [speaker_intervals(*trials, resamples=100).min_dcf for trials in samples]
    ).T
    assert np.mean((low <= truth) & (truth <= high)) >= 0.85
    assert np.mean(high - low) < 0.5
    assert high.max() <= 1


def test_repeating_trials_adds_no_confidence():
    trials = speaker_trials(12, seed=0)
    once = speaker_intervals(*trials, resamples=100)
    assert speaker_intervals(*(np.tile(column, 5) for column in trials), resamples=100) == once
    assert once.eer[0] < equal_error_rate(*trials[:2]) < once.eer[1]
    assert once.min_dcf[0] < min_dcf(*trials[:2]) < once.min_dcf[1]


def test_only_the_seed_changes_the_result():
    scores, labels, enroll, test = speaker_trials(12, seed=0)
    first = speaker_intervals(scores, labels, enroll, test, resamples=50)
    reordered = scores[::-1], labels[::-1], 7 * enroll[::-1], 7 * test[::-1]
    assert speaker_intervals(*reordered, resamples=50) == first
    assert speaker_intervals(scores, labels, enroll, test, resamples=50, seed=1) != first


def test_too_few_speakers_give_no_interval():
    assert speaker_intervals(*speaker_trials(4, seed=0)) is None
    assert speaker_intervals(*speaker_trials(5, seed=0), resamples=50) is not None
    scores, labels, enroll, test = speaker_trials(30, seed=0)
    kept = enroll < 2
    assert speaker_intervals(scores[kept], labels[kept], enroll[kept], test[kept]) is None
