"""A few real training steps on random data, to show that a device works."""

import math

import numpy as np
import torch

from xvecflow.config.training import TrainSettings
from xvecflow.egs.batches import Batch
from xvecflow.models.registry import spec_from_flags
from xvecflow.models.weights import build_network
from xvecflow.training.learner import Learner
from xvecflow.training.loader import HostBatch
from xvecflow.training.ranks import Ranks
from xvecflow.training.schedule import StepValues

# It has a 2-D convolution as well as TDNN layers, since a GPU runs them with different libraries.
_NETWORK = """
input name=input dim=${feat_dim}
conv2d-layer name=conv channels=4
relu-batchnorm-layer name=tdnn dim=32 input=Append(-1,0,1)
stats-layer name=stats config=mean+stddev(0:1:1:10000)
batchnorm-layer name=embedding dim=16
output-layer name=output dim=${num_targets}
"""
_DIM, _FRAMES, _SPEAKERS = 16, 40, 8
# In fp16, the first steps only find the loss scale.
_STEPS = 20
_VALUES = StepValues(learning_rate=0.003, margin=0.0, averaging_weight=0.0, loss_weight=1.0)


def take_trial_steps(device: torch.device) -> str:
    """Train as a job would, and describe that. Raise an error unless the network learns."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
    torch.manual_seed(0)
    network = build_network(spec_from_flags(_NETWORK, None, "doctor", _DIM, _SPEAKERS))
    learner = Learner(network, TrainSettings(loss="aam"), device, Ranks())
    levels = np.random.default_rng(0).integers(0, 256, (_SPEAKERS, _FRAMES, _DIM), np.uint8)
    scales = np.tile(np.array([[-1], [1 / 128]], np.float32), (_SPEAKERS, 1, _DIM))
    batch = HostBatch.of(Batch(levels, scales, np.arange(_SPEAKERS)), device)
    first, *_, last = (learner.step(batch, _VALUES)[0].item() for _ in range(_STEPS))
    losses = f"the loss went from {first:.2f} to {last:.2f}"
    if not (math.isfinite(first) and last < first and learner.is_finite()):
        raise ArithmeticError(f"the network did not learn: {losses}")
    return f"trained {_STEPS} steps in {str(learner.dtype).removeprefix('torch.')}; {losses}"
