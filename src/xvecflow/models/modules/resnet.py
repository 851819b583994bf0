"""WeSpeaker's ResNets, which convolve over frequency and time. Submodules keep its names."""

import torch
from torch import Tensor, nn

from xvecflow.models.modules.built_in import check_choice, check_sizes, check_switches
from xvecflow.models.modules.padding import MaskedSequential, TakesMask, zero_padding
from xvecflow.models.modules.poolings import build_pooling

BLOCKS_BY_DEPTH = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
    221: (6, 16, 48, 3),
    293: (10, 20, 64, 3),
}
_MIN_BOTTLENECK_DEPTH = 50
_WIDEST_REGISTER = 16

Stride = int | tuple[int, int]


class ResNet(TakesMask):
    """`channels` is the first stage's width. Each later stage doubles it and halves both axes."""

    def __init__(
        self,
        feature_dim: int,
        depth: int = 34,
        channels: int = 32,
        embedding_size: int = 256,
        pooling: str = "TSTP",
        two_embedding_layers: bool = False,
    ) -> None:
        super().__init__()
        check_choice("depth", depth, BLOCKS_BY_DEPTH)
        check_sizes(channels=channels, embedding_size=embedding_size)
        check_switches(two_embedding_layers=two_embedding_layers)
        block = Bottleneck if depth >= _MIN_BOTTLENECK_DEPTH else BasicBlock
        self.conv1, self.bn1 = conv_and_norm(1, channels, 3)
        stages, inputs = [], channels
        for index, count in enumerate(BLOCKS_BY_DEPTH[depth]):
            width = channels << index
            first = block(inputs, width, stride=2 if index else 1)
            inputs = width * block.expansion
            stages.append(
                MaskedSequential(first, *(block(inputs, width) for _ in range(count - 1)))
            )
        self.layer1, self.layer2, self.layer3, self.layer4 = stages
        self.pool = build_pooling(pooling, inputs * bands_after_three_halvings(feature_dim))
        self.seg_1 = nn.Linear(self.pool.output_size, embedding_size)
        self.two_embedding_layers = two_embedding_layers
        if two_embedding_layers:
            self.seg_bn_1 = nn.BatchNorm1d(embedding_size, affine=False)
            self.seg_2 = nn.Linear(embedding_size, embedding_size)

    def forward(self, features: Tensor, real: Tensor | None = None) -> Tensor:
        image = zero_padding(features.transpose(1, 2), real).unsqueeze(1)
        maps = self.bn1(channels_last(self.conv1(image))).relu()
        for stage in (self.layer1, self.layer2, self.layer3, self.layer4):
            maps = stage(maps, real)
        embedding: Tensor = self.seg_1(self.pool(maps.flatten(1, 2), real))
        if self.two_embedding_layers:
            embedding = self.seg_2(self.seg_bn_1(embedding.relu()))
        return embedding


class BasicBlock(TakesMask):
    expansion = 1

    def __init__(self, inputs: int, width: int, stride: Stride = 1) -> None:
        super().__init__()
        self.conv1, self.bn1 = conv_and_norm(inputs, width, 3, stride)
        self.conv2, self.bn2 = conv_and_norm(width, width, 3)
        self.shortcut = _shortcut(inputs, width, stride)

    def forward(self, maps: Tensor, real: Tensor | None = None) -> Tensor:
        branch = zero_padding(self.bn1(self.conv1(zero_padding(maps, real))).relu(), real)
        return torch.relu_(self.bn2(self.conv2(branch)) + self.shortcut(maps))


class Bottleneck(TakesMask):
    expansion = 4

    def __init__(self, inputs: int, width: int, stride: Stride = 1) -> None:
        super().__init__()
        self.conv1, self.bn1 = conv_and_norm(inputs, width, 1)
        self.conv2, self.bn2 = conv_and_norm(width, width, 3, stride)
        self.conv3, self.bn3 = conv_and_norm(width, width * self.expansion, 1)
        self.shortcut = _shortcut(inputs, width * self.expansion, stride)

    def forward(self, maps: Tensor, real: Tensor | None = None) -> Tensor:
        branch = zero_padding(self.bn1(self.conv1(maps)).relu(), real)
        branch = self.bn2(self.conv2(branch)).relu()
        return torch.relu_(self.bn3(self.conv3(branch)) + self.shortcut(maps))


def conv_and_norm(
    inputs: int, outputs: int, kernel: int, stride: Stride = 1
) -> tuple[nn.Conv2d, nn.BatchNorm2d]:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
    return conv, nn.BatchNorm2d(outputs)


def channels_last(maps: Tensor) -> Tensor:
    """Switch to channels-last memory, which later convolutions keep and need not reorder."""
    if not suits_channels_last(maps.shape[1]) or torch.compiler.is_exporting():
        return maps
    return maps.contiguous(memory_format=torch.channels_last)


def suits_channels_last(channels: int) -> bool:
    """Whether the channels fill whole vector registers.

    Otherwise, with the channels last, oneDNN's gradient of a strided 1x1 convolution crashes.
    """
    return not channels % _WIDEST_REGISTER


def bands_after_three_halvings(feature_dim: int) -> int:
    return -(-feature_dim // 8)


def _shortcut(inputs: int, outputs: int, stride: Stride) -> nn.Module:
    if stride == 1 and inputs == outputs:
        return nn.Identity()
    return nn.Sequential(*conv_and_norm(inputs, outputs, 1, stride))
