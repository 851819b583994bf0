"""Speaker classification losses."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from xvecflow.config.training import TrainSettings

# Keeps the gradient of the sine finite where a cosine reaches 1.
_LEAST_SQUARED_SINE = 1e-7


def classify(
    hidden: Tensor, classifier: nn.Linear, speakers: Tensor, settings: TrainSettings, margin: float
) -> tuple[Tensor, Tensor]:
    """Return the mean loss, and the share of chunks whose best class is their speaker."""
    if settings.loss == "softmax":
        scores = logits = classifier(hidden)
    else:
        weights = functional.normalize(classifier.weight)
        scores = functional.linear(functional.normalize(hidden), weights)
        logits = settings.scale * add_angular_margin(scores, speakers, margin)
    accuracy = (scores.argmax(dim=1) == speakers).float().mean()
    return functional.cross_entropy(logits, speakers), accuracy


def add_angular_margin(cosines: Tensor, speakers: Tensor, margin: float) -> Tensor:
    """Widen the angle between each chunk and its own speaker (Deng and others, ArcFace)."""
    own = cosines.gather(1, speakers[:, None])
    sine = (1 - own.square()).clamp(min=_LEAST_SQUARED_SINE).sqrt()
    widened = own * math.cos(margin) - sine * math.sin(margin)
    # Past 180 degrees the cosine would rise again, and reward being wrong.
    continued = own - (1 - math.cos(margin))
    widened = torch.where(own > -math.cos(margin), widened, continued)
    return cosines.scatter(1, speakers[:, None], widened)
