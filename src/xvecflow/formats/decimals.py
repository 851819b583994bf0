"""Python's `repr` of many floats at once, several times faster than one by one.

A float times a power of ten is held exactly as the sum of two floats (Dekker, 1971). That gives
its first 17 digits, and shows whether 16 or 15 would read back as the same float. Whatever is too
large, too small or too close to call is left to `repr`.
"""

import numpy as np
from numpy.typing import NDArray

from xvecflow.arrays import Float64s

Integers = NDArray[np.int64]

_GROUP = 10_000
_MOST_PLACES = 20
_DOUBT = 1e-6
_POWERS = np.array([float(10**places) for places in range(_MOST_PLACES + 2)])
_WHOLE_POWERS = np.array([10 ** min(places, 18) for places in range(_MOST_PLACES + 2)])
_GROUPS = np.array([b"%04d" % group for group in range(_GROUP)]).view(np.uint32)
_WHOLES = np.array([sign + b"%d." % n for sign in (b"", b"-") for n in range(_GROUP)], "S8")
_LAST_PLACES = np.array(
    [(b"\xff" * places).rjust(_MOST_PLACES, b"\0") for places in range(_MOST_PLACES + 1)]
).view((np.uint32, _MOST_PLACES // 4))


def shortest_decimals(values: Float64s) -> NDArray[np.bytes_]:
    """Return each value's `repr`, with zero bytes strewn in that the caller must remove."""
    sizes = np.abs(values)
    usual = (sizes >= 1e-4) & (sizes < _GROUP)
    sizes[~usual] = 1
    digits, places, sure = _shortest(sizes)
    wholes = sizes.astype(np.int64)
    fractions = digits - wholes * _WHOLE_POWERS.take(places)
    words = np.empty((len(values), 2 + _MOST_PLACES // 4), np.uint32)
    words[:, :2] = _WHOLES.take(wholes + _GROUP * (values < 0)).view((np.uint32, 2))
    for word in range(words.shape[1] - 1, 1, -1):
        rest = fractions // _GROUP
        words[:, word] = _GROUPS.take(fractions - rest * _GROUP)
        fractions = rest
    words[:, 2:] &= _LAST_PLACES.take(places, axis=0, mode="clip")
    text = words.view(f"S{4 * words.shape[1]}")[:, 0]
    others = np.flatnonzero(~(usual & sure))
    text[others] = list(map(repr, values[others].tolist()))
    return text


def _shortest(sizes: Float64s) -> tuple[Integers, Integers, NDArray[np.bool_]]:
    """Return the digits, how many of them follow the point, and whether those are certain."""
    places = 16 - np.floor(np.log10(sizes)).astype(np.int64)
    scale = _POWERS.take(places)
    high, low = _exact_product(sizes, scale)
    mantissas, exponents = np.frexp(sizes)
    # Decimals nearer than this read back as the float. Below a power of two, the reach is less.
    reach = np.ldexp(scale, exponents - 54)
    sure = (high > 1e16) & (high < 1e17) & (mantissas != 0.5)
    hundreds = high.astype(np.int64) // 100
    rest = (high.astype(np.int64) - 100 * hundreds) + low
    fits, endings = [], []
    for step in (1, 10, 100):
        ending = np.rint(rest / step)
        miss = np.abs(rest - step * ending)
        sure &= (np.abs(miss - reach) > _DOUBT) & (miss < step / 2 - _DOUBT)
        fits.append(miss < reach)
        endings.append(ending.astype(np.int64))
    digits = np.where(fits[1], 10 * hundreds + endings[1], 100 * hundreds + endings[0])
    places -= fits[1]
    # No two decimals of 15 digits are one float, so any shorter one is this, less its zeros.
    short = np.flatnonzero(fits[2])
    digits[short] = hundreds[short] + endings[2][short]
    places[short] -= 1
    while len(short := short[(digits[short] % 10 == 0) & (places[short] > 1)]):
        digits[short] //= 10
        places[short] -= 1
    return digits, places, sure


def _exact_product(a: Float64s, b: Float64s) -> tuple[Float64s, Float64s]:
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    product = a * b
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def _halves(values: Float64s) -> tuple[Float64s, Float64s]:
    spread = values * (2.0**27 + 1)
    high = spread - (spread - values)
    return high, values - high
