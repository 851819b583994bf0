"""Whose each trial is, for resampling speakers."""

import numpy as np
from numpy.typing import NDArray

from xvecflow.corpus.trials.resolved import Side


def number_speakers(side: Side, numbers: dict[str, int]) -> NDArray[np.int64] | None:
    """Return each trial's speaker, or None for a side that is mostly unlabelled."""
    if 2 * side.speakers.count("") > len(side.speakers):
        return None
    numbered = [numbers.setdefault(speaker, len(numbers)) for speaker in side.speakers]
    return np.array(numbered, dtype=np.int64)[side.of_trial]
