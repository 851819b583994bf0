"""Dev scores as they were first stored: eighths from 1/8 to 199/8, and 1 more for 4 recordings."""

from pathlib import Path

import pytest

from xvecflow.backend.dev_scores import DevScores


def test_stored_dev_scores_give_their_thresholds():
    stored = DevScores.load(Path(__file__).parent / "dev-scores-1")
    assert (stored.name, stored.for_enrollment(1).trials) == ("dev", 199)
    assert stored.for_enrollment(1).point(0.05) == pytest.approx((190 / 8, 10, 6))
    assert stored.for_enrollment(3).point(0.05) == pytest.approx((198 / 8, 10, 6))
