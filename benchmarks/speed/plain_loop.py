"""plain_loop CHUNKS BATCH_SIZE SPEAKERS trains the TDNN in a plain PyTorch loop."""

import sys

import numpy as np
import torch
from plain_networks import PlainNetwork
from torch.nn import functional

if __name__ == "__main__":
    stored, batch_size = np.load(sys.argv[1]), int(sys.argv[2])
    chunks, speakers = (torch.from_numpy(stored[name]) for name in ("chunks", "speakers"))
    network = PlainNetwork("tdnn", chunks.shape[2], int(sys.argv[3]))
    optimiser = torch.optim.AdamW(network.parameters())
    done = 0
    for batch, labels in zip(chunks.split(batch_size), speakers.split(batch_size), strict=True):
        logits = network.classifier(network.head(network.embed(batch)))
        optimiser.zero_grad()
        functional.cross_entropy(logits, labels).backward()
        optimiser.step()
        done += len(batch)
    print(done, "chunks")
