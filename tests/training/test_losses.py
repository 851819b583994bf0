import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

from xvecflow.config.training import TrainSettings
from xvecflow.training.losses import Subcentres, add_angular_margin, classify


@pytest.mark.parametrize("loss", ["softmax", "am", "aam"])
@given(seed=st.integers(0, 999), centres=st.integers(1, 3), margin=st.floats(0, 0.5))
def test_losses_follow_their_formulas(seed, loss, centres, margin):
    torch.manual_seed(seed)
    hidden, classifier = torch.randn(6, 32), torch.nn.Linear(32, 5)
    speakers = torch.randint(5, (6,))
    x, w, b = (each.detach().double().numpy() for each in (hidden, *classifier.parameters()))
    own = (np.arange(6), speakers.numpy())
    scores = logits = x @ w.T + b
    subcentres = Subcentres(classifier.weight, centres, trained=False) if centres > 1 else None
    if loss != "softmax":
        others = subcentres.others.detach().numpy().swapaxes(0, 1) if subcentres else []
        scores = np.max([1 - cdist(x, each, "cosine") for each in (w, *others)], axis=0)
        logits = 30 * (scores - margin * np.eye(5)[own[1]])
    if loss == "aam":
        angles = np.arccos(scores)
        angles[own] += margin
        logits = 30 * np.cos(angles)
    got, accuracy = classify(
        hidden, classifier, speakers, TrainSettings(loss=loss), margin, subcentres
    )
    assert got.item() == pytest.approx(np.mean(logsumexp(logits, axis=1) - logits[own]), rel=1e-4)
    assert accuracy.item() == pytest.approx(np.mean(scores.argmax(axis=1) == own[1]))


def test_the_margin_never_rewards_a_wider_angle_and_has_finite_gradients():
    cosines = torch.linspace(-1, 1, 2001, dtype=torch.float64)[:, None].requires_grad_()
    widened = add_angular_margin(cosines, torch.zeros(2001, dtype=torch.long), 0.3)
    widened.sum().backward()
    assert (widened[:, 0].diff() > 0).all()
    assert cosines.grad.isfinite().all()


def test_the_centre_that_most_chunks_are_near_is_the_one_kept():
    first = torch.eye(6)[:2]
    subcentres = Subcentres(first, 3, trained=False)
    subcentres.others.data = torch.eye(6)[2:].view(2, 2, 6)

    def show(axes, speakers):
        directions = torch.eye(6)[axes]
        subcentres(directions, directions @ first.T, torch.tensor(speakers))

    # Early wins are forgotten, and those of evaluation do not count.
    for _ in range(100):
        show([0, 0, 1], [0, 0, 1])
    for _ in range(80):
        show([3, 3, 2, 1], [0, 0, 0, 1])
    subcentres.eval()
    show([4] * 200, [1] * 200)
    assert subcentres.dominant(first).argmax(1).tolist() == [3, 1]
