"""Refitting to a shifted domain, judged on new speakers of that domain."""

from dataclasses import replace

import numpy as np
import pytest
from backend.speaker_world import make_world, train

from xvecflow.analysis.cross_validation import cross_validate
from xvecflow.backend.backend import Backend
from xvecflow.backend.calibration import Calibration, DurationTerms
from xvecflow.backend.cosine import Cosine
from xvecflow.backend.refitting import LabelledTrials, Tuned, centre_of, recentred, refit
from xvecflow.backend.steps import Project
from xvecflow.formats.table import Column
from xvecflow.metrics.detection import cllr, min_cllr

DIM = 48
PLAIN = Tuned(Backend(DIM, (), Cosine()), None, None)


def all_trials(world, sizes, shift=0):
    vectors, speakers = world.draw(sizes)
    seconds = world.random.uniform(2, 9, len(vectors))
    pairs = np.triu_indices(len(vectors), 1)
    return LabelledTrials("mine", vectors + shift, seconds, Column.of(speakers).codes, *pairs)


@pytest.mark.parametrize("kind", ["cosine", "plda"])
def test_the_ratios_and_the_thresholds_hold_for_new_speakers(kind):
    world = make_world(DIM, "round")
    old = Tuned(train(*world.draw([5] * 300), kind=kind), None, None)
    new = refit(old, all_trials(world, [5] * 60, shift=1), centre=True)
    unseen = all_trials(world, [4] * 200, shift=1)
    scores, labels = unseen.scores(new.backend), unseen.labels
    np.testing.assert_allclose(centre_of(new.backend), 4, atol=0.4)
    assert cllr(new.calibration.llrs(scores), labels) < min_cllr(scores, labels) + 0.02
    assert min_cllr(scores, labels) < 0.9 * min_cllr(unseen.scores(old.backend), labels)
    threshold = new.dev_scores.for_enrollment(1).point(0.01).threshold
    assert np.mean(scores[~labels] >= threshold) == pytest.approx(0.01, rel=0.25)
    assert list(new.dev_scores.by_recordings) == [1, 2, 4]


def test_centring_on_few_speakers_does_not_let_strangers_in():
    world, rates, naive = make_world(DIM, "round"), [], []
    unseen = all_trials(world, [1] * 200)
    for _ in range(10):
        few = all_trials(world, [6] * 8)
        new = refit(PLAIN, few, centre=True, larger_enrollments=False)
        scores, own = unseen.scores(new.backend), few.scores(new.backend)[~few.labels]
        rates.append(np.mean(scores >= new.dev_scores.for_enrollment(1).point(0.05).threshold))
        naive.append(np.mean(scores >= np.quantile(own, 0.95)))
    assert 0.02 < np.mean(rates) < 0.06
    assert np.mean(naive) > 0.12


def test_the_centre_moves_only_by_what_chance_does_not_explain():
    means = np.array([[1.0, 0], [3, 0]])
    plain = Backend(2, (), Cosine())
    # The shift is 2, and the variance of the mean is 1.
    assert centre_of(recentred(plain, means)).tolist() == [2 * (1 - 1 / 4), 0]
    assert recentred(plain, means - [1.5, 0]) is plain
    projecting = replace(plain, steps=(Project(np.eye(2)),))
    assert recentred(projecting, means) is projecting


def test_kept_centring_keeps_the_scores_and_durations_count_if_they_did():
    data = all_trials(make_world(DIM), [4] * 6)
    terms = DurationTerms(weights=(1, 1), bounds=(1, 2))
    old = PLAIN._replace(
        calibration=Calibration(fitted_on="dev", slopes=[1], offset=0, duration=terms)
    )
    new = refit(old, data, centre=False)
    assert new.backend is old.backend
    assert (
        new.dev_scores.for_enrollment(1).scores[0] == data.scores(old.backend)[~data.labels].max()
    )
    assert new.calibration.duration.bounds == (data.seconds.min(), data.seconds.max())
    assert refit(PLAIN, data, centre=False).calibration.duration is None


def test_cross_validation_never_fits_on_a_speaker_that_it_tests(monkeypatch):
    data, fitted_on = all_trials(make_world(DIM, "round"), [4] * 12), []

    def watched(old, part, *arguments, **options):
        fitted_on.append(np.isin(data.seconds, part.seconds))
        return refit(old, part, *arguments, **options)

    monkeypatch.setattr("xvecflow.analysis.cross_validation.refit", watched)
    found = cross_validate(PLAIN, data, centre=True)
    assert (np.sum(fitted_on, axis=0) == 2).all()
    assert all(not set(data.speakers[kept]) & set(data.speakers[~kept]) for kept in fitted_on)
    assert (found.folds, found.trials) == (3, 3 * 16 * 15 // 2)
    assert (found.before.costs, found.before.errors) == (None, None)
    assert found.after.eer < found.before.eer
    assert found.after.errors.nontargets == found.trials - 12 * 6


@pytest.mark.parametrize("sizes", [[2, 2, 1, 1], [1, 1, 1, 1, 1, 9, 2]])
def test_the_least_data_that_the_command_takes_is_enough(sizes):
    found = cross_validate(PLAIN, all_trials(make_world(DIM), sizes), centre=True)
    assert np.isfinite(found.after.costs.cllr)
