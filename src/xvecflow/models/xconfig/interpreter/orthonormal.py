"""The semi-orthogonal constraint of Povey and others (2018), which factorised TDNNs need."""

import torch
from torch import Tensor

from xvecflow.models.xconfig.operations import FLOATING

# The step at which the error shrinks quadratically.
FULL_SPEED = 1 / 8


def orthonormalise(weight: Tensor, scale: float) -> None:
    """Move the matrix a step, in place, towards singular values that all equal `scale`."""
    wide = weight if weight.shape[0] <= weight.shape[1] else weight.T
    products = wide @ wide.T
    if scale == FLOATING:
        trace, squares = products.diagonal().sum(), products.square().sum()
        target = squares / trace
        # 1 for equal singular values. Like Kaldi, slow down where they are far from it.
        spread = len(products) * target / trace
        step = FULL_SPEED / (1 + (spread > 1.02) + 2 * (spread > 1.1)) / target
    else:
        target = products.new_full((), scale**2)
        step = FULL_SPEED / target
    products.diagonal().sub_(target)
    # Far from the target, a full step would overshoot it further each time.
    step = torch.minimum(step, 0.25 / products.square().sum().sqrt())
    wide.sub_(4 * step * (products @ wide))
