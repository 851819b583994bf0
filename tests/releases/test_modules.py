"""Stored torch modules and pins of the hub, which must go on opening in every later release.

Run this file with PYTHONPATH=tests and a new tests/releases/modules-VERSION to add a release's.
"""

import json
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
import torch
from own_networks import EXAMPLE, WAVEFORM

from xvecflow.config.features import FeatureSettings
from xvecflow.config.model_card import ModelCard, read_features, write_description
from xvecflow.config.training import TrainSettings
from xvecflow.extraction.extractor import Extractor
from xvecflow.features.front_end import FrontEnd
from xvecflow.models.modules.built_in import BUILT_IN, build_built_in
from xvecflow.models.modules.definitions import describe_module
from xvecflow.models.pretrained.registry import describe_import
from xvecflow.models.weights import build_network, load_network, save_weights
from xvecflow.workflow.plan.imports import HubPins

SAMPLES = (np.sin(np.arange(8001) ** 1.5 / 500) / 3).astype(np.float32)
STORED = sorted(Path(__file__).parent.glob("modules-*"))


def stored_model(folder):
    network = load_network(folder, trust_code=True)
    frames = FrontEnd(read_features(folder))(SAMPLES).values
    (found,) = Extractor(network, ["embedding"], torch.device("cpu")).extract([frames])
    return {"xvector": found["embedding"].tolist(), "key": describe_import(folder).model_key}


def built_in(name):
    """Its weights are too large to keep, so each follows from its name and shape."""
    network = build_built_in(name, 16, {}).eval()
    for key, tensor in network.state_dict().items():
        if tensor.is_floating_point():
            noise = np.random.RandomState(list(key.encode())).standard_normal(tensor.shape)
            scaled = noise / tensor[0].numel() ** 0.5 if tensor.ndim > 1 else 0.1 * noise
            is_scale = tensor.ndim == 1 and key.endswith(("weight", "running_var"))
            tensor.copy_(torch.tensor(scaled + is_scale))
    return network(torch.tensor(SAMPLES[:640]).view(1, 40, 16))[0, :4].tolist()


@pytest.mark.parametrize("release", STORED, ids=lambda path: path.name)
def test_stored_modules_give_the_same_xvectors_under_the_same_keys(release):
    expected = json.loads((release / "xvectors.json").read_text())
    for name, record in expected["models"].items():
        found = stored_model(release / name)
        assert found["key"] == record["key"]
        assert found["xvector"] == pytest.approx(record["xvector"], rel=1e-3, abs=1e-3)
    for name, xvector in expected["built in"].items():
        assert built_in(name) == pytest.approx(xvector, abs=2e-3 * max(map(abs, xvector))), name
    assert HubPins(release / "pinned-models.yaml").commits == expected["pins"]


def make(release):
    models = {
        "own": (EXAMPLE, {"width": 4, "embedding_size": 3}, FeatureSettings(num_mel_bins=4)),
        "waveform": (WAVEFORM, {}, FeatureSettings(kind="waveform")),
    }
    for name, (code, args, features) in models.items():
        with TemporaryDirectory() as scratch, chdir(scratch):
            Path("my_net.py").write_text(code)
            sizes = features.dim, features.kind == "waveform"
            spec = describe_module("my_net.py:MyNet", args, *sizes, Path("cache")).with_classes(2)
            save_weights(release / name, build_network(spec))
            spec.save(release / name)
        write_description(
            release / name, ModelCard(speakers=("a", "b"), train=TrainSettings()), features
        )
    pins = HubPins(release / "pinned-models.yaml")
    pins.commits["hf://owner/name@v1"] = "0123456789" * 4
    pins.save()
    expected = {
        "models": {name: stored_model(release / name) for name in models},
        "built in": {name: built_in(name) for name, each in BUILT_IN.items() if each.from_scratch},
        "pins": pins.commits,
    }
    (release / "xvectors.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    make(Path(sys.argv[1]).absolute())
