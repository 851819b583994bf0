import json
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from export.model_folders import (
    FEATURES,
    narrowed,
    our_model,
    our_xvectors,
    random_features,
    relative_errors,
)
from models.example_networks import SHIPPED, TANGLED
from models.test_every_layer_type import LINES

from xvecflow.config.features import FeatureSettings
from xvecflow.errors import InputError
from xvecflow.export.onnx import export_onnx
from xvecflow.models.xconfig.onnx import layers as onnx_layers

POOLING = "stats-layer name=stats config=mean+stddev(0:1:1:60)"
NETWORKS = {path.stem: narrowed(path.stem) for path in sorted(SHIPPED.glob("*.xconfig"))}
NETWORKS["tangled"] = TANGLED
NETWORKS |= {
    line: "input name=input\ntanh-layer name=first dim=12 input=Append(-2,0,1)\n"
    f"{line}\n{'' if 'stats' in line else POOLING}\naffine-layer name=embedding dim=6\n"
    "output-layer name=output"
    for line in LINES
}


def session_of(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


@pytest.mark.parametrize("name", NETWORKS)
def test_onnxruntime_gives_our_xvectors_at_any_length(tmp_path, name):
    model = our_model(tmp_path / "model", NETWORKS[name])
    export_onnx(model, path := tmp_path / "model.onnx")
    onnx.checker.check_model(path, full_check=True)
    layer, session = (
        json.loads(path.with_suffix(".onnx.json").read_text())["layer"],
        session_of(path),
    )
    for length in (2, 24, 61, 100, 101, 258):
        batch = np.stack(random_features(length, length))
        (theirs,) = session.run(["xvector"], {"features": batch})
        errors = relative_errors(theirs, our_xvectors(model, layer, batch))
        np.testing.assert_array_less(errors, 1e-4)


def test_the_settings_are_in_the_model_and_beside_it(tmp_path):
    model = our_model(tmp_path, TANGLED)
    export_onnx(model, tmp_path / "model.onnx", layer="last")
    session = session_of(tmp_path / "model.onnx")
    settings = json.loads(session.get_modelmeta().custom_metadata_map["xvecflow"])
    assert settings == json.loads((tmp_path / "model.onnx.json").read_text())
    assert FeatureSettings(**settings["features"]) == FEATURES
    assert (settings["layer"], session.get_outputs()[0].shape) == ("last", ["batch", 8])


def test_a_model_that_differs_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_layers, "KALDI_EPSILON", 0.1)
    with pytest.raises(InputError, match="differs from ours"):
        export_onnx(our_model(tmp_path / "model", TANGLED), tmp_path / "model.onnx")
    assert list(tmp_path.iterdir()) == [tmp_path / "model"]


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(InputError, match="pip install onnx onnxruntime"):
        export_onnx(tmp_path, tmp_path / "model.onnx")
