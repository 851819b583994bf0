"""Trials of candidates, against scoring every pair one by one."""

from itertools import product

import numpy as np
import pytest

from xvecflow.backend.backend import Backend
from xvecflow.backend.cohort import Cohort
from xvecflow.backend.cosine import Cosine
from xvecflow.backend.plda import Plda
from xvecflow.config.features import FeatureSettings
from xvecflow.corpus.trials.resolved import Side
from xvecflow.diarization import trials
from xvecflow.diarization.shards import Candidates
from xvecflow.diarization.turns import Segment, Spacing
from xvecflow.features.speech_times import SpeechTimes
from xvecflow.formats.scores import UNSCORED


def test_a_trial_takes_its_best_normalised_pair_and_that_pairs_durations(monkeypatch):
    monkeypatch.setattr(trials, "_PAIRS_PER_BLOCK", 20)
    random = np.random.default_rng(0)
    cohort = Cohort(random.normal(size=(30, 6)).astype("f4"), np.array([10]))
    backend = Backend(6, (), Plda(np.zeros(6), np.eye(6), np.linspace(3, 1, 6)), cohort=cohort)
    models, tests = (
        [
            [(random.normal(size=6).astype("f4"), count, random.uniform()) for _ in range(size)]
            for size in sizes
        ]
        for count, sizes in ((2, (3, 0, 1, 5)), (1, (9, 1, 0, 3)))
    )
    pairs = random.permutation(list(product(range(4), range(4))))
    found = trials.best_scores(
        backend, *(trials.SideCandidates.of(x, 6) for x in (models, tests)), *pairs.T
    )
    for (model, test), row in zip(pairs, zip(*found, strict=True), strict=True):
        every = [
            (backend.score_matrix(a[None], [count], b[None]).item(), a_seconds, b_seconds)
            for (a, count, a_seconds), (b, _, b_seconds) in product(models[model], tests[test])
        ]
        assert row == pytest.approx(max(every, default=(UNSCORED, 0, 0)))


def test_a_mark_enrolls_the_candidate_who_speaks_in_it():
    ann, bob = np.eye(2, dtype="f4")
    speech = np.r_[np.ones(300), np.zeros(500), np.ones(300)].astype(bool)
    windows = np.array([ann, ann, ann, (ann + bob) / 2, bob, bob, bob])
    segment = Segment(windows, SpeechTimes.of(speech, FeatureSettings(), 20), Spacing(150, 75))
    candidates = Candidates(
        np.array([ann, bob, ann + bob]),
        np.array([0.4, 0.6, 1]),
        formed=np.array([np.inf, np.inf, 0.2]),
        absorbed=np.array([0.2, 0.2, -np.inf]),
    )
    spans = [(21, 22), (28.5, np.inf), (24, 27), (21, 22), (29, 30)]
    marked = [trials.marked_vector(segment, *span) for span in spans]
    side = Side(list("abcd"), [["r"], ["r"], ["r"], ["r", "r"]], [], np.arange(4))
    arguments = side, {"r": (candidates, 10.0)}, marked, Backend(2, (), Cosine())
    found = trials.marked_candidates(*arguments, None)
    assert found.sizes.tolist() == [1, 1, 0, 1]
    np.testing.assert_allclose(found.vectors, [ann, bob, (ann + bob) / 2])
    assert (found.counts.tolist(), found.seconds.tolist()) == ([1, 1, 2], [4, 6, 10])
    np.testing.assert_allclose(trials.marked_candidates(*arguments, 0.1).vectors, np.ones((3, 2)))
