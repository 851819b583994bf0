"""Matrix products of frames, by the library that is fastest on this CPU.

torch's own come from MKL, which on AMD's AVX-512 cores reaches as little as half of oneDNN's rate.
"""

from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

# oneDNN compiles a kernel for each new shape, which fewer multiply-adds would not repay.
_MIN_WORK = 1 << 26


def _is_amd_with_avx512() -> bool:
    try:
        with Path("/proc/cpuinfo").open("rb") as described:
            amd = b"AuthenticAMD" in described.read(1024)
    except OSError:
        return False
    return amd and torch.backends.cpu.get_cpu_capability() == "AVX512"


_HAS_ONEDNN: bool = torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
_PREFER_ONEDNN = _HAS_ONEDNN and _is_amd_with_avx512()


def affine(values: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `functional.linear`."""
    if not _suits_onednn(values, len(weight)):
        return functional.linear(values, weight, bias)
    return affine_by_onednn(values, weight, bias)


def affine_by_onednn(values: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`values` is [batch, time, input dim]."""
    # A 1 x 1 convolution of an image stored channels last, so that no frame is copied.
    image, kernels = values.unsqueeze(1).permute(0, 3, 1, 2), weight[:, :, None, None]
    result = torch.mkldnn_convolution(image, kernels, bias, (0, 0), (1, 1), (1, 1), 1)
    return result.permute(0, 2, 3, 1).squeeze(1)


def batched_matmul(frames: Tensor, weights: Tensor) -> Tensor:
    """From [n, batch, time, input dim] and [n, input dim, dim] to [n, batch * time, dim]."""
    if not _suits_onednn(frames[0], weights.shape[2]):
        return torch.bmm(frames.flatten(1, 2), weights)
    pairs = zip(frames.unbind(), weights.mT.unbind(), strict=True)
    return torch.stack([affine(*pair) for pair in pairs]).flatten(1, 2)


def _suits_onednn(values: Tensor, dim: int) -> bool:
    return (
        _PREFER_ONEDNN
        and values.device.type == "cpu"
        and not torch.compiler.is_compiling()
        and bool(torch.backends.mkldnn.enabled)
        and values.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
        and values.dim() == 3
        and values.numel() * dim >= _MIN_WORK
    )
