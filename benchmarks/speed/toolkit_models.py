"""One set of weights in three forms: the toolkit's checkpoint, its ONNX export, and our system."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import torch
import yaml
from torch import Tensor, nn

from xvecflow.system.importing import import_system

from .toolkits import CHECKPOINTS, ONNX, PACKAGES, WESPEAKER, build, features, last

_PUBLISHED = PACKAGES.with_name("weights").glob("speech_campplus*/campplus*.pt")


def write_models(network: str, folder: Path, speech: Sequence[Path]) -> None:
    """Use the published CAM++ if it is here. Other weights are random, with the batch norm
    statistics of `speech`, files of one length, so that embeddings differ from each other."""
    torch.manual_seed(0)
    model, source = build(network), folder / CHECKPOINTS[network]
    if network == "campplus" and (published := next(_PUBLISHED, None)):
        model.load_state_dict(torch.load(published, weights_only=True))
    else:
        for norm in (each for each in model.modules() if hasattr(each, "running_mean")):
            norm.momentum = None
        with torch.no_grad():
            model(torch.stack([features(network, path) for path in speech]))
    folder.mkdir(parents=True)
    torch.save(model.state_dict(), source)
    if network in WESPEAKER:
        (name, args), source = WESPEAKER[network], folder
        front_end = {"resample_rate": 16000, "fbank_args": {"num_mel_bins": 80}}
        config = {"model": name, "model_args": args, "dataset_args": front_end}
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
    import_system(source, folder / "system")


class _Embedding(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, feats: Tensor) -> Tensor:
        return last(self.model(feats))


def export(network: str, folder: Path) -> None:
    """Export as both toolkits' scripts do, by tracing with a free batch size and length."""
    model = build(network)
    model.load_state_dict(torch.load(folder / CHECKPOINTS[network], weights_only=True))
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            _Embedding(model).eval(),
            (torch.ones(1, 345, 80),),
            folder / ONNX,
            dynamo=False,
            opset_version=14,
            input_names=["feats"],
            output_names=["embs"],
            dynamic_axes={"feats": {0: "B", 1: "T"}, "embs": {0: "B"}},
        )
