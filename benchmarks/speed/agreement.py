"""A time counts only if both sides did the same work."""

import numpy as np
from numpy.typing import NDArray

from .commands import BenchmarkError


def require_equal(what: str, ours: object, theirs: object) -> None:
    if ours != theirs:
        raise BenchmarkError(f"The two sides differ in {what}: {ours!s:.200} and {theirs!s:.200}.")


def require_close(what: str, error: float, most: float) -> str:
    if not error <= most:
        raise BenchmarkError(f"The two sides' {what} differ by {error:.2g}, over {most:g}.")
    return f"{what} differ by {error:.1e}"


def relative_error(ours: NDArray[np.floating], theirs: NDArray[np.floating]) -> float:
    """Return the difference relative to the variation between rows."""
    return float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs - theirs.mean(axis=0)))
