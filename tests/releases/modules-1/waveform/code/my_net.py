
from torch import nn

class MyNet(nn.Module):
    def __init__(self, _):
        super().__init__()
        self.filters, self.affine = nn.Conv1d(1, 12, 200, stride=50), nn.Linear(12, 5)

    def forward(self, samples):
        return self.affine((self.filters(samples[:, None]).square().mean(2) + 1e-6).log())
