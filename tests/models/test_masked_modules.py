"""The built-in torch networks that take padded batches, as they do on a GPU."""

import pytest
import torch
from models.example_networks import SMALL_MODULES, padded, small_module


@pytest.mark.parametrize("name", list(SMALL_MODULES)[:5])
@torch.no_grad()
def test_a_padded_row_gives_what_it_gives_alone(name):
    # Odd and even at every stride, and on both sides of CAM++'s segments of 200 frames.
    network, lengths = small_module(name), [210, 201, 200, 199, 38, 20, 9]
    features = padded(lengths)
    (batched,) = network.run(features, torch.tensor(lengths), ["embedding"])
    alone = torch.cat([network(row[None, :n])[0] for row, n in zip(features, lengths, strict=True)])
    assert ((batched - alone).norm(dim=1) / alone.norm(dim=1)).max() < 1e-4
