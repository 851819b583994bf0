"""Test signals for the front end."""

import numpy as np


def bursts(count, rate=16000, seed=0):
    """Loud and faint stretches of coloured noise and a tone, with an offset, in 16 bits."""
    random = np.random.default_rng(seed)
    hiss = random.standard_normal(count + 1)
    sound = hiss[1:] + 0.5 * hiss[:-1] + np.sin(2 * np.pi * 440 * np.arange(count) / rate)
    levels = random.choice([2, 10, 60, 3000], count // 1500 + 1).repeat(1500)[:count]
    return (np.round(sound * levels + 25) / 32768).astype(np.float32)
