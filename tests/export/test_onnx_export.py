import json
import re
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
from xvecflow.models.embedder import Embedder

POOLING = "stats-layer name=stats config=mean+stddev(0:1:1:60)"
NETWORKS = {path.stem: narrowed(path.stem) for path in sorted(SHIPPED.glob("*.xconfig"))}
NETWORKS["tangled"] = TANGLED


def session_of(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def assert_export_agrees(model, path, layer=None, splits=()):
    """Compare the x-vectors of padded, whole and chunked input, in parts cut at `splits`."""
    export_onnx(model, path, layer)
    onnx.checker.check_model(path, full_check=True)
    layer = json.loads(path.with_suffix(".onnx.json").read_text())["layer"]
    session = session_of(path)
    for length in (1, 2, 24, 61, 100, 101, 258):
        batch = np.stack(random_features(*[length] * (1 + length % 3)))
        (theirs,) = session.run(["xvector"], {"features": batch})
        ours = our_xvectors(model, layer, batch)
        for parts in zip(np.hsplit(theirs, splits), np.hsplit(ours, splits), strict=True):
            np.testing.assert_array_less(relative_errors(*parts), 5e-5)


@pytest.mark.parametrize("name", NETWORKS)
def test_onnxruntime_gives_our_xvectors_at_any_length(tmp_path, name):
    assert_export_agrees(our_model(tmp_path / "model", NETWORKS[name]), tmp_path / "model.onnx")


def test_every_layer_type_is_exported(tmp_path):
    """An export takes seconds, so each layer is a branch of one network, compared on its own."""
    lines = ["input name=input", "tanh-layer name=first dim=12 input=Append(-2,0,1)"]
    for n, line in enumerate(LINES):
        branch = (
            f"no-op-component name=start input=first\n{line}\n"
            f"{'' if 'stats' in line else POOLING}\naffine-layer name=embedding dim=6"
        )
        lines.append(re.sub(r"name=\w+", rf"\g<0>{n}", branch))
    branches = ",".join(f"embedding{n}" for n in range(len(LINES)))
    lines += [f"no-op-component name=all input=Append({branches})", "output-layer name=output"]
    model = our_model(tmp_path / "model", "\n".join(lines))
    assert_export_agrees(model, tmp_path / "model.onnx", "all", range(6, 6 * len(LINES), 6))


def test_the_settings_are_in_the_model_and_beside_it(tmp_path):
    model = our_model(tmp_path, TANGLED)
    export_onnx(model, tmp_path / "model.onnx", layer="last")
    session = session_of(tmp_path / "model.onnx")
    settings = json.loads(session.get_modelmeta().custom_metadata_map["xvecflow"])
    assert settings == json.loads((tmp_path / "model.onnx.json").read_text())
    assert FeatureSettings(**settings["features"]) == FEATURES
    assert (settings["layer"], session.get_outputs()[0].shape) == ("last", ["batch", 8])
    (given,) = session.get_inputs()
    assert (given.name, given.shape) == ("features", ["batch", "frames", FEATURES.dim])
    assert b".py" not in (tmp_path / "model.onnx").read_bytes()


def test_a_model_that_differs_is_not_written(tmp_path, monkeypatch):
    right = Embedder.embed_for_export
    monkeypatch.setattr(Embedder, "embed_for_export", lambda *given: 1.01 * right(*given))
    with pytest.raises(InputError, match="differs from ours"):
        export_onnx(our_model(tmp_path / "model", TANGLED), tmp_path / "model.onnx")
    assert list(tmp_path.iterdir()) == [tmp_path / "model"]


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(InputError, match="pip install onnx onnxruntime"):
        export_onnx(tmp_path, tmp_path / "model.onnx")
