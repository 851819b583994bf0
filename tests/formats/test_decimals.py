import numpy as np
import pytest

from xvecflow.formats.decimals import shortest_decimals

RANDOM = np.random.default_rng(0)
COUNT = 20_000
ROUND = np.concatenate([10.0 ** np.arange(-6, 18), 2.0 ** np.arange(-20, 20), [0, 9999.5, 1e30]])
KINDS = {
    "scores": RANDOM.normal(size=COUNT) * 30,
    "any size": RANDOM.normal(size=COUNT) * 10 ** RANDOM.uniform(-6, 6, COUNT),
    "any bits": RANDOM.integers(0x7FF << 52, size=COUNT).view(np.float64),
    "few digits": RANDOM.integers(10**6, size=COUNT) / 10.0 ** RANDOM.integers(11, size=COUNT),
    "near ties": RANDOM.integers(1 << 20, size=COUNT) / 2.0 ** RANDOM.integers(30, size=COUNT),
    "float32": RANDOM.normal(size=COUNT).astype(np.float32).astype(np.float64),
    "round": np.concatenate([ROUND, -ROUND, np.nextafter(ROUND, 0), np.nextafter(ROUND, np.inf)]),
}


@pytest.mark.parametrize("kind", KINDS)
def test_decimals_equal_repr(kind):
    found = [text.replace(b"\0", b"").decode() for text in shortest_decimals(KINDS[kind]).tolist()]
    assert found == list(map(repr, KINDS[kind].tolist()))
