import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xvecflow.backend.dev_scores import ImpostorScores, score_larger_enrollments, speaker_pairs
from xvecflow.formats.scores import UNSCORED


def ranked(scores):
    return ImpostorScores.of(np.array(scores, dtype=float), np.arange(len(scores)))


@given(st.lists(st.integers(-9, 9), min_size=1, max_size=99), st.floats(0.001, 0.999))
def test_the_threshold_is_just_above_the_order_statistic_even_with_ties(scores, rate):
    point, rank = ranked(scores).point(rate), int(round(rate * (len(scores) + 1), 9))
    if not rank:
        assert point is None
        return
    assert 0 < point.threshold - sorted(scores)[-min(rank, len(scores))] < 1e-12
    assert np.mean(np.array(scores) >= point.threshold) <= rate


def test_new_trials_are_accepted_at_the_rate_on_average_however_small_the_list():
    random = np.random.default_rng(0)
    # For uniform scores, a threshold's true rate is 1 less the threshold.
    rates = [1 - ranked(random.random(199)).point(0.01).threshold for _ in range(2000)]
    assert np.mean(rates) == pytest.approx(0.01, abs=0.0005)


def test_a_long_list_is_thinned_by_a_hundredth_of_the_rate_at_most():
    scores = np.random.default_rng(0).normal(size=200_000)
    kept = ranked(scores)
    assert (len(kept.scores) < 1000, kept.trials) == (True, 200_000)
    for rate in (0.3, 0.05, 0.01, 0.002):
        assert 0.985 * rate <= np.mean(scores >= kept.point(rate).threshold) <= rate


def test_unscored_trials_are_left_out_and_pairs_count_once_in_either_order():
    pairs = speaker_pairs(np.array([0, 1, 0, 2, 3]), np.array([1, 0, 2, 0, 4]), 5)
    kept = ImpostorScores.of(np.array([9, 8, 7, 6, UNSCORED]), pairs)
    assert (kept.trials, kept.pairs.tolist()) == (4, [1, 1, 2, 2])
    assert ranked([UNSCORED]) is None


def test_errors_from_one_pair_of_speakers_make_a_rough_threshold():
    scores = np.arange(10_000.0)
    assert not ranked(scores).point(0.01).is_rough
    assert ranked(scores).point(0.001).is_rough
    assert ImpostorScores.of(scores, np.arange(10_000) // 200).point(0.01).is_rough


def test_a_larger_enrollment_adds_distinct_utterances_of_its_own_speaker():
    speakers, seen = [*"abababababc", "", ""], []

    def score(means, counts):
        seen.append((means, counts))
        return np.zeros(1)

    found = score_larger_enrollments(np.eye(13, dtype="f4"), speakers, score, np.arange(1))
    assert list(found) == [2, 4]
    for size, (means, counts) in zip(found, seen, strict=True):
        assert counts.tolist() == [size] * 10 + [1] * 3
        members = means * counts[:, None]
        assert np.isin(members, (0, 1)).all()
        assert members.diagonal().all()
        assert (members.sum(axis=1) == counts).all()
        assert not members[~np.equal.outer(speakers, speakers)].any()
