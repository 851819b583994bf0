"""Speaker classification losses: softmax, AM-Softmax and AAM-Softmax, with sub-centres."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from xvecflow.config.training import TrainSettings
from xvecflow.training.schedule import Scalar

# A speaker's counts in `Subcentres.wins` decay by this factor whenever they are in a batch.
_WINS_DECAY = 0.98
# Beside a trained centre, a random one would never be the nearest, and so never learn.
_SPREAD_AROUND_TRAINED = 0.1

# Keeps the gradient of the sine finite where a cosine reaches 1.
_MIN_SQUARED_SINE = 1e-7


class Subcentres(nn.Module):
    """Several class centres for each speaker (Deng and others, sub-center ArcFace).

    Mislabelled and very noisy chunks gather at the minor centres, and stop pulling at the main
    one. The first centre is the classifier's weight. The others are not saved in the model.
    """

    wins: Tensor
    """[speakers, centres]: how often each was nearest to its speaker's chunks in recent steps."""

    def __init__(self, first: Tensor, count: int, trained: bool) -> None:
        super().__init__()
        first = first.detach()[:, None]
        size = first.square().mean(-1, keepdim=True).sqrt()
        noise = size * torch.randn(len(first), count - 1, first.shape[-1]).to(first.device)
        self.others = nn.Parameter(first + _SPREAD_AROUND_TRAINED * noise if trained else noise)
        self.register_buffer("wins", first.new_zeros(len(first), count))

    def forward(
        self,
        directions: Tensor,
        first_cosines: Tensor,
        speakers: Tensor,
        labelled: Tensor | None = None,
    ) -> Tensor:
        """Return each chunk's cosine to each speaker's nearest centre."""
        centres = functional.normalize(self.others, dim=-1)
        others = functional.linear(directions, centres.flatten(0, 1))
        cosines = torch.cat([first_cosines[..., None], others.view(-1, *centres.shape[:2])], -1)
        if self.training:
            own = cosines.detach().take_along_dim(speakers[:, None, None], dim=1)[:, 0]
            self.wins.index_copy_(0, speakers, self.wins[speakers] * _WINS_DECAY)
            won = (own == own.amax(-1, keepdim=True)).to(self.wins.dtype)
            if labelled is not None:
                won = won * labelled[:, None]
            # A GPU adds in any order. Summing whole numbers first keeps this deterministic.
            self.wins += torch.zeros_like(self.wins).index_add_(0, speakers, won)
        return cosines.amax(-1)

    def dominant(self, first: Tensor) -> Tensor:
        """Return each speaker's sub-centre that was chosen most often in recent steps."""
        centres = torch.cat([first[:, None], self.others], dim=1)
        return centres.take_along_dim(self.wins.argmax(1)[:, None, None], dim=1)[:, 0]


def classify(
    hidden: Tensor,
    classifier: nn.Linear,
    speakers: Tensor,
    settings: TrainSettings,
    margin: Scalar,
    subcentres: Subcentres | None = None,
    some_unlabelled: bool = False,
) -> tuple[Tensor, Tensor]:
    """Return the mean loss, and the fraction of chunks that are classified correctly.

    With `some_unlabelled`, a chunk whose speaker is negative has a loss of 0.
    """
    labelled = speakers >= 0 if some_unlabelled else None
    if labelled is not None:
        speakers = speakers.clamp(min=0)
    if settings.loss == "softmax":
        scores = logits = classifier(hidden)
    else:
        weights, directions = functional.normalize(classifier.weight), functional.normalize(hidden)
        scores = functional.linear(directions, weights)
        if subcentres is not None:
            scores = subcentres(directions, scores, speakers, labelled)
        add_margin = add_cosine_margin if settings.loss == "am" else add_angular_margin
        logits = settings.scale * add_margin(scores, speakers, margin)
    accuracy = (scores.argmax(dim=1) == speakers).float().mean()
    if labelled is None:
        return functional.cross_entropy(logits, speakers), accuracy
    losses = functional.cross_entropy(logits, speakers, reduction="none")
    return (losses * labelled).mean(), accuracy


def add_cosine_margin(cosines: Tensor, speakers: Tensor, margin: Scalar) -> Tensor:
    """Lower the cosine between each chunk and its own speaker (Wang and others, AM-Softmax)."""
    return cosines.scatter(1, speakers[:, None], cosines.gather(1, speakers[:, None]) - margin)


def add_angular_margin(cosines: Tensor, speakers: Tensor, margin: Scalar) -> Tensor:
    """Widen the angle between each chunk and its own speaker (Deng and others, ArcFace)."""
    margin_cosine = margin.cos() if isinstance(margin, Tensor) else math.cos(margin)
    margin_sine = margin.sin() if isinstance(margin, Tensor) else math.sin(margin)
    own = cosines.gather(1, speakers[:, None])
    sine = (1 - own.square()).clamp(min=_MIN_SQUARED_SINE).sqrt()
    widened = own * margin_cosine - sine * margin_sine
    # Past 180 degrees the cosine would rise again, and reward being wrong.
    continued = own - (1 - margin_cosine)
    widened = torch.where(own > -margin_cosine, widened, continued)
    return cosines.scatter(1, speakers[:, None], widened)
