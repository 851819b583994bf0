"""An ONNX file as a module, which onnxruntime runs on the CPU. It cannot be trained."""

import re
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from xvecflow.errors import InputError
from xvecflow.models.modules.built_in import check_sizes
from xvecflow.onnx_sessions import cpu_session

# The entry by which a serialised tensor names the file that holds its values.
_EXTERNAL_DATA = re.compile(rb"\x6a.{1,3}\x0a\x08location\x12", re.DOTALL)


def open_session(content: bytes) -> Any:
    """Return an onnxruntime session with as many threads as torch has."""
    if _EXTERNAL_DATA.search(content):
        raise InputError(
            "This ONNX model keeps its weights in other files. Make it one file: "
            "onnx.save(onnx.load('model.onnx'), 'whole.onnx')"
        )
    _require_onnxruntime()
    # Waiting threads would take the cores that compute the next features.
    return cpu_session(content, torch.get_num_threads(), {"session.intra_op.allow_spinning": "0"})


class OnnxNetwork(nn.Module):
    content: Tensor

    def __init__(self, feature_dim: int, size: int, output: str) -> None:
        """`size` is the file's, in bytes, and `output` names the embedding in its graph."""
        super().__init__()
        check_sizes(size=size)
        _require_onnxruntime()
        self._output = output
        self.register_buffer("content", torch.zeros(size, dtype=torch.uint8))
        # By the number of threads.
        self._sessions: dict[int, Any] = {}

    def forward(self, features: Tensor) -> Tensor:
        session = self._session()
        (wanted,) = session.get_inputs()
        batch = features.detach().float().cpu().contiguous().numpy()
        batches = batch[:, None] if wanted.shape[0] == 1 else [batch]
        found = [session.run([self._output], {wanted.name: each})[0] for each in batches]
        return torch.from_numpy(np.concatenate(found)).flatten(1).float().to(features.device)

    def _session(self) -> Any:
        threads = torch.get_num_threads()
        session = self._sessions.get(threads)
        if session is None:
            session = open_session(self.content.cpu().numpy().tobytes())
            self._sessions = {threads: session}
        return session

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._sessions = {}
        super()._load_from_state_dict(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_sessions": {}}


def _require_onnxruntime() -> None:
    try:
        import_module("onnxruntime")
    except ImportError as error:
        raise InputError("An ONNX model needs one more package: pip install onnxruntime") from error
