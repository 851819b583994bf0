"""pyannote's side: python -m speed.pyannote_pipeline EMBEDDING RTTM FILES...

Its pipeline has the settings of speaker-diarization-3.1, apart from those that were tuned on dev.
"""

import os
import sys
import warnings
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

import soundfile

from .toolkits import PACKAGES

SEGMENTATION = PACKAGES.with_name("weights") / "pyannote_segmentation_3.0"
# Chosen by benchmarks/beside_pyannote.py. The published threshold is for another embedding.
THRESHOLD, MIN_DURATION_OFF = 0.7, 1.5
_MIN_CLUSTER_SIZE = 12
# On a CPU, the published 32 takes more memory, and half as long again to segment.
_BATCH = 8
# For telemetry, training, tuning and other models, none of which the pipeline runs.
_LEFT_OUT = {
    "optuna": "exceptions logging pruners samplers storages storages.journal trial",
    "pyannote.audio.telemetry": "",
    "speechbrain": "inference",
    "torch_audiomentations": "core.transforms_interface utils.config",
    "transformers": "",
}


def open_pipeline(embedding: Path) -> Any:
    """`embedding` is CAM++ as ONNX, which pyannote runs as it runs WeSpeaker's exports."""
    os.environ |= {"PYANNOTE_METRICS_ENABLED": "0", "HF_HUB_OFFLINE": "1"}
    sys.path.append(str(PACKAGES))
    for package, modules in _LEFT_OUT.items():
        names = [package, *(f"{package}.{each}" for each in modules.split())]
        sys.modules.update({name: MagicMock() for name in names})
    # It warns that it cannot decode audio, which it is not asked to.
    with warnings.catch_warnings(action="ignore"):
        from pyannote.audio.pipelines import speaker_diarization as module
    # It would download a PLDA, which agglomerative clustering does not use.
    module.get_plda = lambda *_, **__: None
    module.PretrainedSpeakerEmbedding = lambda *_, **__: _embedding(embedding)
    pipeline = module.SpeakerDiarization(
        segmentation=_segmentation(),
        embedding=str(embedding),
        embedding_exclude_overlap=True,
        clustering="AgglomerativeClustering",
        embedding_batch_size=_BATCH,
        segmentation_batch_size=_BATCH,
        legacy=True,
    )
    return with_settings(pipeline, THRESHOLD, MIN_DURATION_OFF)


def with_settings(pipeline: Any, threshold: float, min_duration_off: float) -> Any:
    clustering = {"method": "centroid", "min_cluster_size": _MIN_CLUSTER_SIZE}
    return pipeline.instantiate(
        {
            "clustering": clustering | {"threshold": threshold},
            "segmentation": {"min_duration_off": min_duration_off},
        }
    )


def recording(path: Path) -> dict[str, Any]:
    import torch

    samples, rate = soundfile.read(path, dtype="float32")
    return {"waveform": torch.from_numpy(samples)[None], "sample_rate": rate, "uri": path.stem}


def _segmentation() -> Any:
    """Read the checkpoint with `weights_only`, which pyannote's own loader turns off."""
    import torch
    from pyannote.audio.core.task import Problem, Resolution, Specifications
    from pyannote.audio.models.segmentation import PyanNet
    from torch.torch_version import TorchVersion

    with torch.serialization.safe_globals([TorchVersion, Specifications, Problem, Resolution]):
        checkpoint = torch.load(SEGMENTATION / "pytorch_model.bin", "cpu", weights_only=True)
    model = PyanNet(**checkpoint["hyper_parameters"])
    model.specifications = checkpoint["pyannote.audio"]["specifications"]
    model.build()
    model.load_state_dict(checkpoint["state_dict"])
    return model


def _embedding(path: Path) -> Any:
    import torch
    from pyannote.audio.pipelines.speaker_verification import (
        ONNXWeSpeakerPretrainedSpeakerEmbedding,
    )
    from torchaudio.compliance.kaldi import fbank

    class CamPlusPlus(ONNXWeSpeakerPretrainedSpeakerEmbedding):
        """With CAM++'s own features, whose mean is that of the frames which it is given."""

        def __init__(self) -> None:
            super().__init__(str(path))
            run = self.session_.run

            def centred(output_names: list[str], input_feed: dict[str, Any]) -> Any:
                values = input_feed["feats"]
                return run(output_names, {"feats": values - values.mean(axis=1, keepdims=True)})

            self.session_.run = centred

        def compute_fbank(self, waveforms: Any) -> Any:
            return torch.stack([fbank(each, num_mel_bins=80) for each in waveforms])

    return CamPlusPlus()


if __name__ == "__main__":
    embedding, rttm, *files = map(Path, sys.argv[1:])
    diarize = open_pipeline(embedding)
    rttm.write_text("".join(diarize(recording(file)).to_rttm() for file in files))
