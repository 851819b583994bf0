"""3x3 convolutions by Winograd's method along frequency, with under half of the multiplications.

Twelve convolutions over time give ten output bands, where the plain method needs thirty.
"""

from functools import cache

import numpy as np

from xvecflow.arrays import Float32s, Float64s
from xvecflow.models.runtime.kernels import Kernels

# Infinity is the last point. The first is 1, whose product is added to every output band.
_POINTS = (1, 0, -1, 2, -2, 1 / 2, -1 / 2, -1 / 4, 4, 3 / 4, -4 / 3)
# A tile's size, and the fewest bands for it. Large tiles need the most memory for their weights.
_TILES = {10: 20, 8: 16, 5: 5, 4: 4}
# With fewer channels, the transforms cost what the products save.
_MIN_CHANNELS = 32
_MAX_BANDS_UNGATHERED = 20


def tile_for(bands: int, weight: Float32s, strides: tuple[int, int]) -> int | None:
    """Return how many bands to compute at once, or None if the plain method is better."""
    if weight.shape[2:] != (3, 3) or strides != (1, 1) or min(weight.shape[:2]) < _MIN_CHANNELS:
        return None
    return next(
        (tile for tile, fewest in _TILES.items() if bands >= fewest and not bands % tile), None
    )


def convolve(
    graph: Kernels, value: str, weight: Float32s, bias: Float32s, bands: int, tile: int
) -> str:
    """Convolve with zero padding. Input and output are [bands, channels, 1, frames]."""
    (outputs, inputs, *_), points, tiles = weight.shape, tile + 2, bands // tile
    for_input, for_weights, for_output = toom_cook(_POINTS[: tile + 1], taps=3)
    # [tile, point]: the bands that each tile reads, of which the first and last are padding.
    read = tile * np.arange(tiles)[:, None] + np.arange(-1, tile + 1)
    if bands <= _MAX_BANDS_UNGATHERED:
        mixing = for_input @ (read[:, :, None] == np.arange(bands))
        mixing, rows = mixing.reshape(-1, bands), graph.reshape(value, bands, -1)
    else:
        mixing = for_input * ((read >= 0) & (read < bands))[:, None]
        indexes = graph.constant(read.clip(0, bands - 1), np.int64)
        rows = graph.add("Gather", graph.reshape(value, bands, -1), indexes)
    mixed = graph.add("MatMul", graph.constant(mixing), rows)
    filters = np.tensordot(for_weights.astype(np.float32), weight, (1, 2))
    products = graph.convolve(
        graph.reshape(mixed, tiles, points * inputs, 1, -1),
        filters.reshape(points * outputs, inputs, 1, 3),
        np.pad(bias, (0, (points - 1) * outputs)),
        one_band=True,
        group=points,
        pads=(0, 1, 0, 1),
    )
    result = graph.add(
        "MatMul", graph.constant(for_output), graph.reshape(products, tiles, points, -1)
    )
    return graph.reshape(result, bands, outputs, 1, -1)


@cache
def toom_cook(points: tuple[float, ...], taps: int) -> tuple[Float64s, Float64s, Float64s]:
    """Return the matrices that transform the input, the weights and the products.

    Filtering is the transpose of polynomial multiplication, which is done at `points` and infinity.
    """

    def at_points(terms: int) -> Float64s:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    products = len(points) + 1
    interpolation = np.linalg.inv(at_points(products)).astype(np.float64)
    return interpolation.T, at_points(taps), at_points(products - taps + 1).T
