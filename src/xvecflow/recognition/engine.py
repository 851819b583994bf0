"""The part of a system that runs its network: on onnxruntime where it can, and else on torch."""

import hashlib
from collections.abc import Iterable
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import numpy as np
from numpy.typing import NDArray

from xvecflow.config.training import Precision
from xvecflow.diarization.clustering.labels import SpeakerCount
from xvecflow.errors import InputError, lacking, not_imported
from xvecflow.extraction.choice import on_runtime
from xvecflow.extraction.runtime_extractor import RuntimeExtractor, is_surely_cpu
from xvecflow.features.front_end import FrontEnd
from xvecflow.formats.arrays import Arrays
from xvecflow.formats.digests import digest
from xvecflow.formats.rttm import Turn
from xvecflow.models.folder import read_weights
from xvecflow.models.pretrained.import_description import reading_a_copy
from xvecflow.recognition.speech import SpeechBlock
from xvecflow.recognition.stored import StoredSystem

if TYPE_CHECKING:
    from xvecflow.diarization.diarizer import Diarizer
    from xvecflow.recognition.torch_network import TorchNetwork


class Engine:
    def __init__(
        self,
        folder: Path,
        stored: StoredSystem,
        device: str,
        trust_code: bool,
        threads: int | None = None,
        precision: str = "float32",
    ) -> None:
        if precision not in get_args(Precision):
            raise InputError(
                f"The precision should be float32, bfloat16 or int8, not '{precision}'."
            )
        if precision == "int8":
            if device not in ("auto", "cpu"):
                raise InputError(f"int8 runs only on the device cpu, not on '{device}'.")
            device = "cpu"
        self._folder, self._stored, self._front_end = folder, stored, FrontEnd(stored.features)
        self._device, self._trust_code, self._precision = device, trust_code, precision
        self._threads = threads
        self._runtime: RuntimeExtractor | None = None
        self._runtime = self._open_runtime()
        self._extractor = self._runtime or self._torch.extractor
        if not all(np.isfinite(each).all() for each in self._weights().values()):
            raise InputError(f"{folder}: has weights that are not finite. Train it again.")

    def _open_runtime(self) -> RuntimeExtractor | None:
        """Return the network on onnxruntime, unless it is to run on torch."""
        described, device = self._stored.described, self._device
        is_cpu = is_surely_cpu(device) or (device == "auto" and not find_spec("torch"))
        if not (is_cpu or self._torch.is_on_cpu):
            return None

        def read() -> Arrays:
            if described.kind != "xvecflow":
                return self._torch.weights()
            with reading_a_copy():
                return read_weights(described.source)

        network = described.spec, read, [described.layer], described.card.chunk_sizes
        return on_runtime(str(self._folder), *network, self._precision, self._threads)

    def _weights(self) -> Arrays:
        return self._runtime.weights if self._runtime else self._torch.weights()

    @property
    def runtime(self) -> str:
        return "onnxruntime" if self._runtime else "torch"

    def embed(self, speech: Iterable[SpeechBlock], name: str) -> NDArray[np.float32]:
        """Return the x-vector of the speech. Blocks of long audio are averaged by their length."""
        xvectors: list[NDArray[np.float32]] = []
        lengths = []
        for block, frames in speech:
            values = self._front_end(block.samples, frames).values
            xvectors += next(self._extractor.extract([values])).values()
            lengths.append(len(values))
        xvector: NDArray[np.float32] = np.average(xvectors, 0, lengths).astype(np.float32)
        if not np.isfinite(xvector).all():
            raise InputError(f"{name}: its x-vector is not finite. Check the audio's level.")
        return xvector

    @cached_property
    def model_key(self) -> str:
        """A hash of what makes x-vectors comparable: the weights' values, the features and the
        layer. Galleries store it, so it must not change between releases.

        The speech detector is no part of it, since a call may replace that. Neither is the
        classifier, which no x-vector passes through, and which an imported model may lack.
        """
        weights = sorted(
            hashlib.sha256(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data).hexdigest()
            for name, array in self._weights().items()
            if not name.startswith("classifier.") and not name.endswith("num_batches_tracked")
        )
        described = self._stored.described
        layer = described.spec.find(described.layer)
        return digest(weights, described.features.changed("vad"), layer)

    @cached_property
    def diarizer(self) -> "Diarizer":
        if not find_spec("torch"):
            raise lacking("torch", "Diarization")
        return self._torch.diarizer(self._threads)

    def diarize(
        self, speech: Iterable[SpeechBlock], count: SpeakerCount, threshold: float | None
    ) -> list[Turn]:
        if count.known is None and threshold is None:
            threshold = self._stored.diarization.threshold
        diarizer = self.diarizer
        embedded = (
            diarizer.embed_block(block.samples, block.offset, frames) for block, frames in speech
        )
        return diarizer.turns(
            [each for each in embedded if each], self._stored.backend, count, threshold
        )

    @cached_property
    def _torch(self) -> "TorchNetwork":
        if not find_spec("torch"):
            if self._stored.described.kind != "xvecflow":
                raise not_imported("torch", self._folder)
            if self._precision == "float32":
                raise lacking("torch", f"The device {self._device}")
            raise lacking("torch", f"The precision {self._precision}")
        from xvecflow.recognition.torch_network import TorchNetwork

        # By the time of a diarization, the folder may have changed or gone.
        weights = self._runtime.weights if self._runtime else None
        return TorchNetwork(self._stored, self._device, self._trust_code, self._precision, weights)
