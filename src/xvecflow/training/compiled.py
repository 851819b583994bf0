"""The network and its loss under torch.compile, which fuses all that lies between the products."""

import logging
import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from xvecflow.models.embedder import Embedder
from xvecflow.training.step_values import Scalar

logger = logging.getLogger(__name__)

Objective = Callable[[Tensor, Tensor, Scalar], tuple[Tensor, Tensor]]
"""From features, speakers and the margin to the loss and the accuracy."""


class CompiledObjective:
    """One compilation serves every chunk length. What cannot be compiled runs as it is."""

    def __init__(self, objective: Objective, network: Embedder) -> None:
        # The compiler's advice, such as to use TF32 for the loss, is not for users.
        warnings.filterwarnings("ignore", category=UserWarning, module=r"torch\._inductor")
        self._plain = objective
        self._compiled: Objective | None = torch.compile(objective, fullgraph=True)
        # The network plans its first pass, and that change would have it compiled twice.
        spec, training = network.spec, network.training
        with torch.no_grad():
            silence = network.classifier.weight.new_zeros(1, spec.min_frames, spec.feature_dim)
            network.eval()(silence)
        network.train(training)

    def __call__(self, features: Tensor, speakers: Tensor, margin: Scalar) -> tuple[Tensor, Tensor]:
        if self._compiled is not None:
            torch._dynamo.maybe_mark_dynamic(features, 1)
            try:
                return self._compiled(features, speakers, margin)
            # Compilers fail in many ways. A fault of the network's own is raised again below.
            except Exception as error:  # noqa: BLE001
                reason = str(error).partition("\n")[0]
                logger.warning("Training goes on without compiling, more slowly: %s", reason)
                self._compiled = None
        return self._plain(features, speakers, margin)
