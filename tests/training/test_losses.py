import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

from xvecflow.config.training import TrainSettings
from xvecflow.training.losses import add_angular_margin, classify
from xvecflow.training.schedule import Schedule


@given(st.integers(0, 999), st.sampled_from(["softmax", "aam"]), st.floats(0, 0.5))
def test_losses_follow_their_formulas(seed, loss, margin):
    torch.manual_seed(seed)
    hidden, classifier = torch.randn(6, 32), torch.nn.Linear(32, 5)
    speakers = torch.randint(5, (6,))
    x, w, b = (each.detach().double().numpy() for each in (hidden, *classifier.parameters()))
    own = (np.arange(6), speakers.numpy())
    scores = logits = x @ w.T + b
    if loss == "aam":
        scores = x @ w.T / np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(w, axis=1))
        angles = np.arccos(scores)
        angles[own] += margin
        logits = 30 * np.cos(angles)
    got, accuracy = classify(hidden, classifier, speakers, TrainSettings(loss=loss), margin)
    assert got.item() == pytest.approx(np.mean(logsumexp(logits, axis=1) - logits[own]), rel=1e-4)
    assert accuracy.item() == pytest.approx(np.mean(scores.argmax(axis=1) == own[1]))


def test_the_margin_never_rewards_a_wider_angle_and_has_finite_gradients():
    cosines = torch.linspace(-1, 1, 2001, dtype=torch.float64)[:, None].requires_grad_()
    widened = add_angular_margin(cosines, torch.zeros(2001, dtype=torch.long), 0.3)
    widened.sum().backward()
    assert (widened[:, 0].diff() > 0).all()
    assert cosines.grad.isfinite().all()


def test_the_schedule_warms_up_and_decays():
    schedule = Schedule(TrainSettings(epochs=2.5, lr=0.01, lr_warmup=0.1, margin_warmup=0.5), 400)
    assert (schedule.steps, schedule.epochs) == (1000, 3)
    assert [step for step in range(1, 1001) if schedule.ends_epoch(step)] == [400, 800, 1000]
    rates = [schedule.learning_rate(step) for step in (49, 100, 325, 999)]
    assert rates == pytest.approx([0.005, 0.01, 0.005 * (1 + math.sqrt(0.5)), 0], abs=1e-4)
    assert [schedule.margin(step) for step in (250, 700)] == pytest.approx([0.1, 0.2], abs=1e-3)
