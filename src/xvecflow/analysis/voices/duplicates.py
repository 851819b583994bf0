"""Finding the same audio twice, even if it was resampled, compressed, trimmed or made louder.

X-vectors only nominate pairs, since two long recordings of one speaker may be as close as copies.
The waveforms decide.
"""

import logging
from collections.abc import Sequence

import numpy as np

from xvecflow.analysis.voices.search import NONE, nearest_within
from xvecflow.arrays import Float32s, Indexes
from xvecflow.audio.loader import AudioLoader
from xvecflow.audio.source import AudioSource, UnusableAudio

logger = logging.getLogger(__name__)

# Chosen on development speakers: see docs/audit.md.
LEAST_CORRELATION = 0.7

_RATE, _COMPARED_SECONDS = 8000, 30
# X-vectors this close came from the same samples, so their audio need not be read.
_ROUNDING = 1e-5
# Pairs are compared from the closest on, until this many in a row have proved different.
_PATIENCE = 500


def find_copies(units: Float32s, audio: Sequence[AudioSource]) -> tuple[Indexes, Float32s]:
    """Return pairs of rows that hold the same audio, and the correlation of each pair.

    Each row is compared with the closest row before it, which connects any number of copies.
    """
    rows = np.arange(len(units))
    nearest, cosines = nearest_within(units, np.zeros_like(rows), rows)
    loader = AudioLoader(_RATE)
    pairs, correlations, unread, misses = [], [], [], 0
    for row in np.argsort(-cosines, kind="stable").tolist():
        if (other := int(nearest[row])) == NONE or misses >= _PATIENCE:
            break
        correlation = 1.0
        if np.linalg.norm(units[row] - units[other]) > _ROUNDING:
            try:
                correlation = peak_correlation(
                    *(loader.load(audio[n]).samples for n in (row, other))
                )
            except UnusableAudio as reason:
                unread.append(f"{audio[other].location} and {audio[row].location}: {reason}")
                correlation = 0
        misses = 0 if correlation >= LEAST_CORRELATION else misses + 1
        if not misses:
            pairs.append((other, row))
            correlations.append(correlation)
    if unread:
        logger.warning(
            "%d close pairs cannot be read, such as %s. There, only exact copies are found.",
            *(len(unread), unread[0]),
        )
    return np.array(pairs, np.int64).reshape(-1, 2), np.array(correlations, np.float32)


def peak_correlation(first: Float32s, second: Float32s) -> float:
    """Return the normalised correlation of two waveforms at their best lag.

    Of a long recording the middle is used, since two episodes may start with the same jingle.
    """
    # Imported here, as it is slow to load.
    from scipy.signal import hilbert, oaconvolve

    shorter, longer = sorted((first, second), key=len)
    size = min(len(shorter), _COMPARED_SECONDS * _RATE)
    start = (len(shorter) - size) // 2
    # Differencing flattens the spectrum, so that a hum or a steady vowel does not dominate.
    piece, whole = np.diff(shorter[start : start + size]), np.diff(longer)
    if not (piece.any() and whole.any()):
        return 0.0
    # The analytic signal allows for a shift of phase, as from a filter or a lag of half a sample.
    products = np.abs(oaconvolve(whole, hilbert(piece)[::-1]))
    end = int(products.argmax()) + 1
    matched = whole[max(0, end - len(piece)) : end]
    return min(1.0, float(products[end - 1] / np.linalg.norm(piece) / np.linalg.norm(matched)))
