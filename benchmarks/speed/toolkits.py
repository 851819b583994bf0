"""The peers' side: python -m speed.toolkits toolkit|onnx|verify NETWORK FOLDER OUTPUT FILES...

Each imports no more than it needs, and computes what the toolkit's own command computes.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import soundfile

PACKAGES = Path(__file__).resolve().parents[2] / ".oracles" / "packages"
CHECKPOINTS = {"campplus": "campplus.pt", "ecapa": "avg_model.pt", "resnet": "avg_model.pt"}
WESPEAKER = {
    "ecapa": ("ECAPA_TDNN_GLOB_c512", {"feat_dim": 80, "embed_dim": 192}),
    "resnet": ("ResNet34", {"feat_dim": 80, "embed_dim": 256, "two_emb_layer": False}),
}
ONNX = "model.onnx"

Embed = Callable[[str], Any]


def expose_wespeaker() -> None:
    """Its package imports every front end and clustering method, which we spare it."""
    package = sys.modules.setdefault("wespeaker", ModuleType("wespeaker"))
    package.__path__ = [f"{PACKAGES}/wespeaker"]


def build(network: str) -> Any:
    """Return the toolkit's own torch module, with random weights."""
    sys.path.append(str(PACKAGES))
    if network == "campplus":
        from speakerlab.models.campplus.DTDNN import CAMPPlus

        return CAMPPlus(feat_dim=80, embedding_size=192)
    expose_wespeaker()
    from wespeaker.models import ecapa_tdnn, resnet

    name, args = WESPEAKER[network]
    return getattr(resnet if network == "resnet" else ecapa_tdnn, name)(**args)


def features(network: str, path: str | Path) -> Any:
    import torch
    from torchaudio.compliance.kaldi import fbank

    samples, window = _samples_and_window(network, path)
    values = fbank(torch.from_numpy(samples)[None], num_mel_bins=80, window_type=window)
    return values - values.mean(dim=0)


def last(outputs: Any) -> Any:
    """WeSpeaker's networks also return an earlier layer."""
    return outputs[-1] if isinstance(outputs, tuple) else outputs


def _samples_and_window(network: str, path: str | Path) -> tuple[Any, str]:
    samples, _ = soundfile.read(path, dtype="float32")
    return (samples * 32768, "hamming") if network in WESPEAKER else (samples, "povey")


def _in_torch(network: str, folder: Path) -> Embed:
    import torch

    torch.set_grad_enabled(False)
    model = build(network).eval()
    model.load_state_dict(torch.load(folder / CHECKPOINTS[network]))
    return lambda path: last(model(features(network, path)[None]))[0].numpy()


def _in_onnxruntime(network: str, folder: Path) -> Embed:
    sys.path.append(str(PACKAGES))
    import kaldi_native_fbank
    import onnxruntime

    options, fbank = onnxruntime.SessionOptions(), kaldi_native_fbank.FbankOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / ONNX, options, ["CPUExecutionProvider"])
    fbank.frame_opts.dither, fbank.mel_opts.num_bins = 0, 80

    def embed(path: str) -> Any:
        samples, fbank.frame_opts.window_type = _samples_and_window(network, path)
        online = kaldi_native_fbank.OnlineFbank(fbank)
        # Its examples give a list, which doubles the time of the features.
        online.accept_waveform(16000, memoryview(samples))
        online.input_finished()
        values = np.array([online.get_frame(n) for n in range(online.num_frames_ready)], np.float32)
        return session.run(None, {"feats": (values - values.mean(axis=0))[None]})[0][0]

    return embed


if __name__ == "__main__":
    side, network, folder, output, *files = sys.argv[1:]
    embed = (_in_onnxruntime if side == "onnx" else _in_torch)(network, Path(folder))
    found = np.array(list(map(embed, files)))
    if side == "verify":
        print(found[0] @ found[1] / np.linalg.norm(found, axis=1).prod())
    else:
        np.save(output, found)
