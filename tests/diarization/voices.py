"""Windows' x-vectors whose speakers are known, and back ends for them."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from xvecflow.backend.backend import Backend
from xvecflow.backend.cosine import Cosine
from xvecflow.backend.plda import Plda

DIM = 64
BACKENDS = {
    "cosine": Backend(DIM, (), Cosine()),
    "plda": Backend(DIM, (), Plda(np.zeros(DIM), np.eye(DIM), np.ones(DIM))),
}
THRESHOLDS = {"cosine": 0.3, "plda": -2.0}
"""Between the mean scores of one voice and of two."""


def conversation(windows, speakers, seed=0, turn=12):
    """Return x-vectors and their speakers, who all talk early on. Variance is 1 both within a
    speaker and between them."""
    random = np.random.default_rng(seed)
    order = np.r_[np.arange(speakers), random.integers(speakers, size=windows // turn)]
    truth = np.repeat(order, turn)[:windows]
    voices = np.sqrt(DIM) * np.linalg.qr(random.normal(size=(DIM, speakers)))[0].T
    return (voices[truth] + random.normal(size=(windows, DIM))).astype(np.float32), truth


def confusion(labels, truth):
    """The share of windows that are wrong under the best naming."""
    table = np.zeros((labels.max() + 1, truth.max() + 1))
    np.add.at(table, (labels, truth), 1)
    return 1 - table[linear_sum_assignment(table, maximize=True)].sum() / len(truth)
