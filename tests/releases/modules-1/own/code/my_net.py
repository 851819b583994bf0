import torch
from torch import nn


class StatsPooling(nn.Module):
    def forward(self, frames):  # [batch, channels, frames]
        deviation = frames.var(dim=2, correction=0).clamp(min=1e-6).sqrt()
        return torch.cat([frames.mean(dim=2), deviation], dim=1)


class MyNet(nn.Module):
    def __init__(self, feature_dim, width=256, embedding_size=128):
        super().__init__()
        layers = []
        for inputs, dilation in [(feature_dim, 1), (width, 2), (width, 3)]:
            convolution = nn.Conv1d(inputs, width, kernel_size=3, dilation=dilation)
            layers += [convolution, nn.ReLU(), nn.BatchNorm1d(width)]
        self.frames = nn.Sequential(*layers)
        self.pooling = StatsPooling()
        self.affine = nn.Linear(2 * width, embedding_size)
        self.norm = nn.BatchNorm1d(embedding_size)

    def forward(self, features):  # [batch, frames, feature_dim]
        frames = self.frames(features.transpose(1, 2))
        return self.norm(self.affine(self.pooling(frames)))  # [batch, embedding_size]
