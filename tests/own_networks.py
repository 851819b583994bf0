"""Torch modules as users write them, and first of all the manual's."""

import re

import yaml
from projects import ROOT

_PAGE = (ROOT / "docs/networks.md").read_text().partition("## Your own network")[2]
EXAMPLE = re.search(r"```python\n(.*?)```", _PAGE, re.S)[1]
EXAMPLE_CONFIG = yaml.safe_load(re.search(r"```yaml\n(.*?)```", _PAGE, re.S)[1])

MASKED = """
import torch
from torch import nn

class MyNet(nn.Module):
    def __init__(self, feature_dim):
        super().__init__()
        self.frames, self.affine = nn.Linear(feature_dim, 12), nn.Linear(12, 5)

    def forward(self, features, lengths):
        real = torch.arange(features.shape[1], device=features.device) < lengths[:, None]
        frames = self.frames(features).tanh() * real[:, :, None]
        return self.affine(frames.sum(1) / lengths[:, None])
"""

WAVEFORM = """
from torch import nn

class MyNet(nn.Module):
    def __init__(self, _):
        super().__init__()
        self.filters, self.affine = nn.Conv1d(1, 12, 200, stride=50), nn.Linear(12, 5)

    def forward(self, samples):
        return self.affine((self.filters(samples[:, None]).square().mean(2) + 1e-6).log())
"""
