"""Speaker classification losses."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from xvecflow.config.training import TrainSettings
from xvecflow.training.step_values import Scalar
from xvecflow.training.subcentres import Subcentres

# Keeps the gradient of the sine finite where a cosine reaches 1.
_LEAST_SQUARED_SINE = 1e-7


def classify(
    hidden: Tensor,
    classifier: nn.Linear,
    speakers: Tensor,
    settings: TrainSettings,
    margin: Scalar,
    subcentres: Subcentres | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the mean loss, and the share of chunks whose best class is their speaker."""
    if settings.loss == "softmax":
        scores = logits = classifier(hidden)
    else:
        weights, directions = functional.normalize(classifier.weight), functional.normalize(hidden)
        scores = functional.linear(directions, weights)
        if subcentres is not None:
            scores = subcentres(directions, scores, speakers)
        add_margin = add_cosine_margin if settings.loss == "am" else add_angular_margin
        logits = settings.scale * add_margin(scores, speakers, margin)
    accuracy = (scores.argmax(dim=1) == speakers).float().mean()
    return functional.cross_entropy(logits, speakers), accuracy


def add_cosine_margin(cosines: Tensor, speakers: Tensor, margin: Scalar) -> Tensor:
    """Lower the cosine between each chunk and its own speaker (Wang and others, AM-Softmax)."""
    return cosines.scatter(1, speakers[:, None], cosines.gather(1, speakers[:, None]) - margin)


def add_angular_margin(cosines: Tensor, speakers: Tensor, margin: Scalar) -> Tensor:
    """Widen the angle between each chunk and its own speaker (Deng and others, ArcFace)."""
    margin_cosine = margin.cos() if isinstance(margin, Tensor) else math.cos(margin)
    margin_sine = margin.sin() if isinstance(margin, Tensor) else math.sin(margin)
    own = cosines.gather(1, speakers[:, None])
    sine = (1 - own.square()).clamp(min=_LEAST_SQUARED_SINE).sqrt()
    widened = own * margin_cosine - sine * margin_sine
    # Past 180 degrees the cosine would rise again, and reward being wrong.
    continued = own - (1 - margin_cosine)
    widened = torch.where(own > -margin_cosine, widened, continued)
    return cosines.scatter(1, speakers[:, None], widened)
