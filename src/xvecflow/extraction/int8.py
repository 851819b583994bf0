"""Extraction on a CPU with the dense frame layers in 8-bit integers, through onnxruntime."""

from collections.abc import Sequence

import numpy as np
import onnxruntime
import torch

from xvecflow.extraction.extractor import Extractor, Floats
from xvecflow.models.xconfig.cpu.int8 import INPUT, int8_model
from xvecflow.models.xconfig.interpreter.network import Network


class Int8Extractor(Extractor):
    """A layer's input is scaled by its own range, so each chunk runs alone."""

    def __init__(
        self, network: Network, layers: Sequence[str], min_chunk: int = 25, max_chunk: int = 10000
    ) -> None:
        super().__init__(network, layers, torch.device("cpu"), min_chunk, max_chunk)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        model, providers = int8_model(network, layers), ["CPUExecutionProvider"]
        self._session = onnxruntime.InferenceSession(model, options, providers)

    def _run(self, longest_first: Sequence[Floats]) -> list[torch.Tensor]:
        found = [self._session.run(None, {INPUT: frames[None]}) for frames in longest_first]
        return [torch.from_numpy(np.concatenate(layer)) for layer in zip(*found, strict=True)]
