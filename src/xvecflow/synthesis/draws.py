"""The random numbers behind each voice, session and recording."""

import numpy as np

DRIFT_WITHIN_SESSION = 0.4


def generator(seed: int, *numbers: int) -> np.random.Generator:
    # In a plain list of seeds, a trailing zero would change nothing.
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=numbers))
