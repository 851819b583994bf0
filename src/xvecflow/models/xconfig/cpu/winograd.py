"""An affine layer on evenly spliced frames, with fewer multiplications (Toom-Cook, Winograd).

Four outputs of a filter with three taps take six matrix products, where splicing takes twelve.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from xvecflow.models.runtime.winograd import toom_cook
from xvecflow.models.xconfig.cpu.products import batched_matmul
from xvecflow.models.xconfig.nodes import Node

# Interpolation points; infinity is the sixth. Their rounding error is about twice that of the
# plain product, and whole numbers would be worse.
_POINTS = (0.0, 0.625, -0.625, 1.5, -1.5)
PRODUCTS = len(_POINTS) + 1

# Below these sizes, the transforms cost more than they save.
_MIN_DIM = 128
_MIN_FRAMES = 192
_MIN_TILES = 3


class Splice(NamedTuple):
    """A layer's input of `taps` frames of one node, `step` frames apart."""

    taps: int
    step: int

    @property
    def span(self) -> int:
        """How many frames one run of tiles gives."""
        return (PRODUCTS - self.taps + 1) * self.step

    def is_worthwhile(self, frames: Tensor) -> bool:
        """Whether this method helps: only for long float32 input on a CPU.

        On a GPU products are cheap, and in half precision the rounding error is too large.
        """
        batch, time, _ = frames.shape
        return (
            frames.device.type == "cpu"
            and not torch.compiler.is_exporting()
            and frames.dtype == torch.float32
            and not torch.is_autocast_enabled("cpu")
            and batch * time >= _MIN_FRAMES
            and time >= _MIN_TILES * self.span
        )


def even_splice(node: Node) -> Splice | None:
    """Describe the input of a wide affine layer such as `Append(-2,0,2)`."""
    taps, step = len(node.inputs), node.splice_step
    if step and taps in (2, 3) and min(node.dim, node.input_dim // taps) >= _MIN_DIM:
        return Splice(taps, step)
    return None


def transform_weights(weight: Tensor, splice: Splice) -> Tensor:
    """From the layer's [dim, taps * input dim] to a [input dim, dim] matrix for each product."""
    _, of_weights, _ = transforms(splice.taps)
    by_tap = torch.unflatten(weight, 1, (splice.taps, -1))
    return torch.bmm(of_weights.expand(len(weight), -1, -1), by_tap).permute(1, 2, 0)


def convolve(frames: Tensor, weights: Tensor, bias: Tensor | None, splice: Splice) -> Tensor:
    """Filter [batch, time, input dim] with the transformed weights of the layer."""
    of_frames, _, of_products = transforms(splice.taps)
    (batch, time, given), dim = frames.shape, weights.shape[2]
    read, kept = map(torch.from_numpy, _rows(batch, time, splice))
    tiles = of_frames @ frames.reshape(-1, given).index_select(0, read).view(PRODUCTS, -1)
    products = batched_matmul(tiles.view(PRODUCTS, batch, -1, given), weights)
    result = (of_products @ products.view(PRODUCTS, -1)).view(-1, dim).index_select(0, kept)
    return (result if bias is None else result.add_(bias)).view(batch, -1, dim)


def _rows(batch: int, time: int, splice: Splice) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the frames that the tiles read, and where each output frame lies among theirs."""
    step, rows = splice.step, np.arange(batch)[:, None]
    length = time - (splice.taps - 1) * step
    starts = (np.arange(0, length, splice.span)[:, None] + np.arange(step)).ravel()
    # The last tiles may reach past the end, for outputs that are not kept.
    within = np.minimum(starts + step * np.arange(PRODUCTS)[:, None, None], time - 1)
    run, place = np.divmod(np.arange(length), splice.span)
    tile = rows * len(starts) + run * step + place % step
    return (rows * time + within).ravel(), (place // step * batch * len(starts) + tile).ravel()


@cache
@torch.inference_mode(False)
def transforms(taps: int) -> list[Tensor]:
    """Return the matrices that transform the frames, the weights and the products."""
    return [torch.tensor(each.copy(), dtype=torch.float32) for each in toom_cook(_POINTS, taps)]
