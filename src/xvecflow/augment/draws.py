"""Random draws that depend on a key alone, never on what was drawn before."""

import hashlib
import json
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

T = TypeVar("T")


def generator(*key: str | float) -> np.random.Generator:
    return np.random.default_rng(int.from_bytes(hashlib.sha256(json.dumps(key).encode()).digest()))


def choose(options: Sequence[T], random: np.random.Generator) -> T:
    return options[int(random.integers(len(options)))]
