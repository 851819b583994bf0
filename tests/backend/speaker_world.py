"""Simulated x-vectors, and short ways to train and judge back ends on them."""

from dataclasses import dataclass

import numpy as np

from xvecflow.backend.backend import train_backend
from xvecflow.config.backends import BackendSettings
from xvecflow.metrics.detection import equal_error_rate


@dataclass
class World:
    """Rows of `between` and `within` are the directions in which speakers and sessions vary."""

    between: np.ndarray
    within: np.ndarray
    random: np.random.Generator

    def draw(self, sizes):
        """Return shuffled float32 x-vectors and their speakers, given each speaker's count."""
        numbers = self.random.permutation(np.repeat(np.arange(len(sizes)), sizes))
        voices = self.random.normal(size=(len(sizes), len(self.between))) @ self.between
        sessions = self.random.normal(size=(len(numbers), len(self.within))) @ self.within
        return (3 + voices[numbers] + sessions).astype(np.float32), [f"s{n}" for n in numbers]


def make_world(dim, shape="decaying", seed=0):
    random = np.random.default_rng(seed)
    axes, other_axes = (np.linalg.qr(random.normal(size=(dim, dim)))[0] for _ in range(2))
    rank = np.arange(1.0, dim + 1)[:, None]
    between, within = {
        # Cosine is the best there is.
        "round": (1.6 * dim**-0.25 * axes, axes),
        # A few loud directions hide many faint but useful ones.
        "decaying": (1.4 * rank**-0.6 * axes, rank**-0.5 * axes),
        # Speakers fill a few directions and the rest is faint noise, as after a margin loss.
        "margin": (axes[:40], np.where(rank <= 40, 1, 0.15) * axes),
        # Speakers and channels have directions of their own.
        "channels": (1.6 * rank**-0.4 * axes, 2.5 * rank**-0.6 * other_axes),
    }[shape]
    return World(between, within, random)


def train(vectors, speakers, center=None, batch=97, adapt=None, cohort=None, **settings):
    """`adapt` holds vectors, and `cohort` vectors and speakers."""

    def in_batches(vectors, speakers):
        starts = range(0, len(vectors), batch)
        return lambda: ((vectors[n : n + batch], speakers[n : n + batch]) for n in starts)

    if adapt is not None:
        settings["adapt"], adapt = "domain", in_batches(adapt, [""] * len(adapt))
    return train_backend(
        BackendSettings(**{"kind": "plda", **settings}),
        in_batches(vectors, speakers),
        center,
        adapt=adapt,
        cohort=cohort and in_batches(*cohort),
    )


def score_all(backend, enroll, test, counts=None):
    """Return the matrix of every enrolled vector against every test vector."""
    rows, columns = np.indices((len(enroll), len(test)))
    counts = np.ones(len(enroll), dtype=int) if counts is None else counts
    return backend.score(enroll, counts, test, rows.ravel(), columns.ravel()).reshape(rows.shape)


def eer_of(backend, vectors, speakers):
    pairs = np.triu_indices(len(vectors), 1)
    labels = np.equal.outer(speakers, speakers)
    return equal_error_rate(score_all(backend, vectors, vectors)[pairs], labels[pairs])
