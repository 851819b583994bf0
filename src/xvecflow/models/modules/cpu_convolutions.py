"""Faster convolutions on a CPU, for training the built-in modules and for running encoders.

With AVX2 but no AVX-512, oneDNN's gradient of the weights is slow, most of all with the channels
last. With AVX-512, narrow or long layers lose time to changes of layout.
"""
# Torch leaves Function.apply and its gradient functions untyped.
# mypy: allow-untyped-calls

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional, grad
from torch.overrides import TorchFunctionMode

from xvecflow.models.modules.resnet import suits_channels_last
from xvecflow.models.xconfig.cpu.winograd import PRODUCTS, transforms

_CAPABILITY = torch.backends.cpu.get_cpu_capability()
_TILE = PRODUCTS - 2
# With fewer channels, Winograd's transforms cost more than they save.
_MIN_CHANNELS = 64
# Enough to fill a matrix product, and few enough to stay in the cache.
_TILES_AT_ONCE = 256


def faster_convolutions(features: Tensor, narrow: bool = False) -> AbstractContextManager[Any]:
    """Return the context in which to run a module that is being trained on `features`."""
    if not features.is_cpu or torch.compiler.is_compiling() or not torch.is_grad_enabled():
        return nullcontext()
    if narrow and _CAPABILITY == "AVX512":
        return _ChannelsLast()
    suits = _CAPABILITY == "AVX2" and not torch.is_autocast_enabled("cpu")
    return _Rerouting() if suits else nullcontext()


def faster_inference(samples: Tensor) -> AbstractContextManager[Any]:
    """Return the context in which to run an encoder's convolutions on `samples`."""
    suits = _CAPABILITY == "AVX512" and samples.is_cpu and not torch.is_grad_enabled()
    return _ChannelsLast() if suits else nullcontext()


class _ChannelsLast(TorchFunctionMode):
    """Keeps [batch, channels, frames] with the channels last in memory, from layer to layer.

    Torch does that only for images, and otherwise reorders every input and output for oneDNN.
    """

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function is torch.conv1d and len(args) == 7:
            frames, weight, bias, (stride,), (padding,), (dilation,), groups = args
            image = frames.mT.contiguous()[:, None].permute(0, 3, 1, 2)
            layer = (weight[:, :, None], bias, (1, stride), (0, padding), (1, dilation), groups)
            return torch.conv2d(image, *layer).permute(0, 2, 3, 1).squeeze(1).mT
        if function is torch.conv2d and args[0].shape[1] == 1 and suits_channels_last(len(args[1])):
            # One channel fits both layouts, and its stride decides that of the output.
            image = args[0][:, 0].contiguous()[..., None].permute(0, 3, 1, 2)
            return function(image, *args[1:], **kwargs)
        if function is functional.batch_norm and _has_channels_last(args[0]):
            rows = args[0].mT
            return function(rows.flatten(0, 1), *args[1:], **kwargs).view(rows.shape).mT
        if function is torch.cat and kwargs == {"dim": 1} and _has_channels_last(args[0][0]):
            return torch.cat([each.mT for each in args[0]], dim=2).mT
        return function(*args, **kwargs)


def _has_channels_last(frames: Tensor) -> bool:
    return frames.dim() == 3 and frames.stride(1) == 1


class _Rerouting(TorchFunctionMode):
    """Catches the calls of nn.Conv1d and nn.Conv2d, which give all seven arguments in order."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in (torch.conv1d, torch.conv2d) and len(args) == 7:
            inputs, weight, bias, stride, padding, dilation, groups = args
            shape = (weight.shape[2:], stride, padding, dilation, groups)
            if shape == ((1,), (1,), (0,), (1,), 1):
                return _Pointwise.apply(inputs, weight, bias)
            if (shape[0], *shape[2:]) == ((3, 3), (1, 1), (1, 1), 1) and bias is None:
                if stride == (1, 1) and min(weight.shape[:2]) >= _MIN_CHANNELS:
                    return _Winograd.apply(inputs, weight)
                return _Direct.apply(inputs, weight, stride)
        return function(*args, **kwargs or {})


class _Pointwise(torch.autograd.Function):
    """A 1-D convolution of width 1, whose weights' gradient is a plain matrix product."""

    @staticmethod
    def forward(context: Any, frames: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(frames, weight)
        return torch.conv1d(frames, weight, bias)

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (frames, weight), needed = context.saved_tensors, context.needs_input_grad
        return (
            torch.conv1d(gradient, weight.transpose(0, 1)) if needed[0] else None,
            weight[..., 0].addbmm(gradient, frames.mT, beta=0)[..., None] if needed[1] else None,
            gradient.sum((0, 2)) if needed[2] else None,
        )


class _Direct(torch.autograd.Function):
    """A padded 3x3 convolution, whose weights' gradient is faster with the channels first."""

    @staticmethod
    def forward(context: Any, maps: Tensor, weight: Tensor, stride: tuple[int, int]) -> Tensor:
        context.save_for_backward(maps, weight)
        context.stride = stride
        return torch.conv2d(maps, weight, None, stride, 1)

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (maps, weight), needed = context.saved_tensors, context.needs_input_grad
        of_maps: Any = None
        of_weight: Any = None
        if needed[0]:
            # Unlike grad.conv2d_input, this keeps the channels last.
            layer = (None, context.stride, (1, 1), (1, 1), False, (0, 0), 1)
            only_input = (True, False, False)
            of_maps = torch.ops.aten.convolution_backward(
                gradient, maps, weight, *layer, only_input
            )[0]
        if needed[1]:
            # A few chunks at a time, whose copies stay in the cache.
            count = torch.get_num_threads()
            pairs = zip(maps.split(count), gradient.split(count), strict=True)
            of_weight = sum(
                grad.conv2d_weight(a.contiguous(), weight.shape, b.contiguous(), context.stride, 1)
                for a, b in pairs
            )
        return of_maps, of_weight, None


class _Winograd(torch.autograd.Function):
    """A padded 3x3 convolution in tiles of 4x4, with 36 multiplications in place of 144.

    The input's gradient is the same convolution of the output's, with the weights flipped. The
    weights' gradient reuses its transformed tiles, so only the input is kept for the backward pass.
    """

    @staticmethod
    def forward(context: Any, maps: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(maps, weight)
        filters, result = _filters(weight), _empty_maps(maps, len(weight))
        for part, tiles in _transformed_tiles(maps):
            _filter_into(result[part], tiles, filters)
        return result

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        maps, weight = context.saved_tensors
        _, for_weights, for_output = _square_transforms(maps.dtype)
        filters = _filters(weight.transpose(0, 1).flip(2, 3))
        of_maps, of_filters = _empty_maps(maps, maps.shape[1]), torch.zeros_like(filters)
        for part, tiles in _transformed_tiles(gradient):
            _filter_into(of_maps[part], tiles, filters)
            of_filters.baddbmm_(tiles.mT, _mix(for_output.T, _tiles(maps[part], border=0)))
        of_flipped = _mix(for_weights.T, of_filters).flip(0)
        return of_maps, of_flipped.permute(1, 2, 0).contiguous().view(weight.shape)


def _empty_maps(like: Tensor, channels: int) -> Tensor:
    shape = (len(like), channels, *like.shape[2:])
    return torch.empty(shape, dtype=like.dtype, memory_format=torch.channels_last)


def _filters(weight: Tensor) -> Tensor:
    """Return [36, inputs, outputs]."""
    return _mix(_square_transforms(weight.dtype)[1], weight.permute(2, 3, 1, 0))


def _transformed_tiles(maps: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Yield a part of the batch at a time, with its [36, tiles, channels]."""
    in_one = -(-maps.shape[2] // _TILE) * -(-maps.shape[3] // _TILE)
    step = -(-_TILES_AT_ONCE * torch.get_num_threads() // in_one)
    for first in range(0, len(maps), step):
        part = slice(first, first + step)
        yield part, _mix(_square_transforms(maps.dtype)[0], _tiles(maps[part], border=1))


def _filter_into(maps: Tensor, tiles: Tensor, filters: Tensor) -> None:
    batch, channels, height, width = maps.shape
    mixed = _mix(_square_transforms(maps.dtype)[2], torch.bmm(tiles, filters))
    mixed = mixed.view(_TILE, _TILE, batch, -(-height // _TILE), -1, channels)
    mixed, image = mixed.permute(2, 3, 0, 4, 1, 5), maps.permute(0, 2, 3, 1)
    if height % _TILE or width % _TILE:
        image.copy_(mixed.contiguous().flatten(3, 4).flatten(1, 2)[:, :height, :width])
    else:
        image.view(mixed.shape).copy_(mixed)


def _tiles(maps: Tensor, border: int) -> Tensor:
    """Return [row in tile, column in tile, batch, tile row, tile column, channels]."""
    padding = [(border, border + -size % _TILE) for size in maps.shape[2:]]
    image = maps.permute(0, 2, 3, 1)
    if any(map(any, padding)):
        image = functional.pad(image, (0, 0, *padding[1], *padding[0]))
    side = _TILE + 2 * border
    return image.unfold(1, side, _TILE).unfold(2, side, _TILE).permute(4, 5, 0, 1, 2, 3)


def _mix(transform: Tensor, tiles: Tensor) -> Tensor:
    """Transform the places in a tile, which come first. Return [places, tiles, channels]."""
    mixed = transform @ tiles.contiguous().view(transform.shape[1], -1)
    return mixed.view(len(transform), -1, tiles.shape[-1])


@cache
def _square_transforms(dtype: torch.dtype) -> list[Tensor]:
    """Return the transforms of a flattened tile of input, of weights and of products."""
    return [torch.kron(each, each).to(dtype) for each in transforms(3)]
