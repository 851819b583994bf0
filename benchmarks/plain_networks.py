"""The shipped networks as they are usually written: convolutions on [batch, dim, time]."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

# Each layer's kernel and dilation, before the wide one.
_TDNNS = {
    "tdnn": [(5, 1), (3, 2), (3, 3), (1, 1)],
}


class PlainNetwork(nn.Module):
    """`embed` gives the x-vector, and the whole gives the additive angular margin loss."""

    def __init__(self, name: str, dim: int, speakers: int) -> None:
        super().__init__()
        if "ecapa" in name:
            self.body, self.head, width = _Ecapa(dim), nn.Identity(), 192
        elif name == "resnet34":
            self.body, self.head, width = _resnet34(dim), nn.Identity(), 256
        else:
            self.body, width = _tdnn(dim, _TDNNS[name]), 512
            self.head = nn.Sequential(
                *(nn.ReLU(), nn.BatchNorm1d(512, affine=False), nn.Linear(512, 512)),
                *(nn.ReLU(), nn.BatchNorm1d(512, affine=False)),
            )
        self.classifier = nn.Linear(width, speakers)

    def embed(self, features: Tensor) -> Tensor:
        return self.body(features.transpose(1, 2))

    def forward(self, features: Tensor, speakers: Tensor, margin: float) -> Tensor:
        hidden = functional.normalize(self.head(self.embed(features)))
        cosines = functional.linear(hidden, functional.normalize(self.classifier.weight)).float()
        own = cosines.gather(1, speakers[:, None])
        own = own * math.cos(margin) - (1 - own**2).clamp_min(1e-7).sqrt() * math.sin(margin)
        return functional.cross_entropy(30 * cosines.scatter(1, speakers[:, None], own), speakers)


def _layer(
    given: int, dim: int, kernel: int = 1, dilation: int = 1, padded: bool = True
) -> nn.Module:
    padding = kernel // 2 * dilation * padded
    convolution = nn.Conv1d(given, dim, kernel, dilation=dilation, padding=padding)
    return nn.Sequential(convolution, nn.ReLU(), nn.BatchNorm1d(dim, affine=padded))


def _tdnn(dim: int, contexts: list[tuple[int, int]]) -> nn.Module:
    layers = [
        _layer(512 if number else dim, 512, *context, padded=False)
        for number, context in enumerate(contexts)
    ]
    return nn.Sequential(*layers, _layer(512, 1500, padded=False), _Stats(), nn.Linear(3000, 512))


class _Stats(nn.Module):
    def forward(self, frames: Tensor) -> Tensor:
        variance, mean = torch.var_mean(frames, 2)
        return torch.cat([mean, (variance + 1e-7).sqrt()], 1)


def _resnet34(dim: int) -> nn.Module:
    blocks, given = [], 32
    for stage, count in enumerate((3, 4, 6, 3)):
        for _ in range(count):
            blocks.append(_Residual(given, given := 32 << stage))
    first = (nn.Unflatten(1, (1, dim)), _conv2d(1, 32, 3), nn.ReLU())
    embedding = nn.Linear(2 * given * math.ceil(dim / 8), 256)
    return nn.Sequential(*first, *blocks, nn.Flatten(1, 2), _Stats(), embedding)


def _conv2d(given: int, channels: int, kernel: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(given, channels, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(channels))


class _Residual(nn.Module):
    def __init__(self, given: int, channels: int) -> None:
        super().__init__()
        stride = channels // given
        self.branch = nn.Sequential(
            _conv2d(given, channels, 3, stride), nn.ReLU(), _conv2d(channels, channels, 3)
        )
        self.shortcut = _conv2d(given, channels, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, maps: Tensor) -> Tensor:
        return (self.branch(maps) + self.shortcut(maps)).relu()


class _Block(nn.Module):
    def __init__(self, dilation: int) -> None:
        super().__init__()
        self.first, self.last = _layer(512, 512), _layer(512, 512)
        self.groups = nn.ModuleList(_layer(64, 64, 3, dilation) for _ in range(7))
        self.gate = nn.Sequential(nn.Linear(512, 128), nn.ReLU(), nn.Linear(128, 512), nn.Sigmoid())

    def forward(self, frames: Tensor) -> Tensor:
        *groups, untouched = self.first(frames).split(64, 1)
        results: list[Tensor] = []
        for group, layer in zip(groups, self.groups, strict=True):
            results.append(layer(group + results[-1] if results else group))
        mixed = self.last(torch.cat([*results, untouched], 1))
        return frames + mixed * self.gate(mixed.mean(2))[:, :, None]


class _Ecapa(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.first = _layer(dim, 512, 5)
        self.blocks = nn.ModuleList(map(_Block, (2, 3, 4)))
        self.merge, self.stats = nn.Conv1d(1536, 1536, 1), _Stats()
        self.score = nn.Sequential(nn.Conv1d(4608, 128, 1), nn.Tanh(), nn.Conv1d(128, 1536, 1))
        self.embedding = nn.Sequential(nn.BatchNorm1d(3072), nn.Linear(3072, 192))

    def forward(self, features: Tensor) -> Tensor:
        outputs = [self.first(features)]
        for block in self.blocks:
            outputs.append(block(outputs[-1]))
        frames = self.merge(torch.cat(outputs[1:], 1)).relu()
        context = self.stats(frames)[:, :, None].expand(-1, -1, frames.shape[2])
        weights = self.score(torch.cat([frames, context.to(frames.dtype)], 1)).softmax(2)
        weighted = weights * frames
        mean = weighted.sum(2)
        variance = (weighted * frames).sum(2) - mean**2
        return self.embedding(torch.cat([mean, variance.clamp_min(1e-7).sqrt()], 1))
