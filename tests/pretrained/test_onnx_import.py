import copy
import io
import json
import sys

import numpy as np
import onnx
import pytest
import safetensors.numpy
import safetensors.torch
import soundfile
import torch
from onnx import TensorProto, helper, numpy_helper

from xvecflow.config.features import FeatureSettings
from xvecflow.errors import InputError
from xvecflow.features.front_end import FrontEnd
from xvecflow.models.modules.built_in import build_built_in
from xvecflow.models.pretrained import onnx as source
from xvecflow.models.pretrained.checkpoints import load_published

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning"
)

WESPEAKER = {"framework": "wespeaker", "sample_rate": "16000", "normalize_samples": "0"}
THREE_D_SPEAKER = {
    "framework": "3d-speaker",
    "sample_rate": "16000",
    "normalize_samples": "1",
    "feature_normalize_type": "global-mean",
}


@pytest.fixture(scope="module")
def voices(speech):
    """Three speakers, at three lengths."""
    paths = [min(speaker.rglob("*.opus")) for speaker in sorted((speech / "dev").iterdir())[:3]]
    return [
        soundfile.read(path, dtype="float32")[0][:length]
        for path, length in zip(paths, (20001, 32240, 41000), strict=True)
    ]


def export(module, opset, names, dynamic_axes):
    """As the toolkits do, by tracing."""
    file = io.BytesIO()
    torch.onnx.export(
        module.eval(),
        (torch.ones(1, 345, 80),),
        file,
        opset_version=opset,
        input_names=names[:1],
        output_names=names[1:],
        dynamic_axes=dynamic_axes,
        dynamo=False,
    )
    return onnx.load_from_string(file.getvalue())


def save(model, path, metadata):
    helper.set_model_props(model, metadata)
    onnx.save(model, path)
    return path


def check_against(expected, path, features, voices):
    published = source.read(path, features)
    module, front_end = load_published(published), FrontEnd(published.features)
    found = torch.cat([module(torch.from_numpy(front_end(x).values)[None]) for x in voices])
    assert ((found - expected).norm(dim=1) / expected.norm(dim=1)).max() < 1e-3
    assert ((expected.roll(1, 0) - expected).norm(dim=1) / expected.norm(dim=1)).min() > 0.1
    assert published.warnings == ()


@torch.no_grad()
def test_the_published_campplus(oracles, campplus_checkpoint, voices, tmp_path):
    from speakerlab.models.campplus.DTDNN import CAMPPlus
    from speakerlab.process.processor import FBank

    network = CAMPPlus(feat_dim=80, embedding_size=192).eval()
    network.load_state_dict(torch.load(campplus_checkpoint, map_location="cpu"))
    fbank = FBank(80, 16000, mean_nor=True)
    expected = torch.cat([network(fbank(torch.from_numpy(x))[None]) for x in voices])
    axes = {"feature": {0: "batch_size", 1: "frame_num"}, "embedding": {0: "batch_size"}}
    model = export(network, 11, ["feature", "embedding"], axes)
    check_against(expected, save(model, tmp_path / "a.onnx", {}), {"sample_scale": 1}, voices)
    check_against(expected, save(model, tmp_path / "b.onnx", THREE_D_SPEAKER), {}, voices)


class LastOutput(torch.nn.Sequential):
    def forward(self, features):
        return super().forward(features)[-1]


@torch.no_grad()
def test_a_wespeaker_resnet(oracles, voices, tmp_path):
    from torchaudio.compliance import kaldi
    from wespeaker.models.resnet import ResNet18

    torch.manual_seed(0)
    network = LastOutput(ResNet18(80, 256, two_emb_layer=False))
    scaled = [torch.from_numpy(x)[None] * 32768 for x in voices]
    features = [kaldi.fbank(x, num_mel_bins=80, window_type="hamming") for x in scaled]
    features = [each - each.mean(0) for each in features]
    for module in network.modules():
        if hasattr(module, "momentum"):
            module.momentum = None
    network(torch.stack([each[:120] for each in features]))
    expected = torch.cat([network.eval()(each[None]) for each in features])
    model = export(network, 14, ["feats", "embs"], {"feats": {0: "B", 1: "T"}, "embs": {0: "B"}})
    hamming = {"window_type": "hamming"}
    check_against(expected, save(model, tmp_path / "a.onnx", {}), hamming, voices)
    check_against(expected, save(model, tmp_path / "b.onnx", WESPEAKER), {}, voices)


def tiny(shape=("B", "T", 80), gain=2.0, outputs=("embs",)):
    """The largest value along the second axis, times a gain."""
    nodes = [helper.make_node("ReduceMax", ["x"], ["top"], axes=[1], keepdims=int(len(shape) == 2))]
    nodes += [helper.make_node("Mul", ["top", "gain"], [name]) for name in outputs]
    graph = helper.make_graph(
        nodes,
        "tiny",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(np.float32([gain]), "gain")],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)


def own_metadata(settings):
    stamped = source.ONNX_FORMAT.stamp({"features": settings.model_dump(mode="json")})
    return {source.METADATA_KEY: json.dumps(stamped)}


@pytest.mark.parametrize("batch", ["B", 1])
def test_it_is_rebuilt_from_json_and_arrays(tmp_path, batch):
    published = source.read(save(tiny((batch, "T", 80)), tmp_path / "a.onnx", WESPEAKER), {})
    module, features = load_published(published), torch.randn(3, 9, 80)
    assert list(module.parameters()) == []
    stored = safetensors.numpy.save({k: v.numpy() for k, v in module.state_dict().items()})
    rebuilt = build_built_in("onnx", 80, json.loads(json.dumps(published.args)))
    rebuilt.load_state_dict(safetensors.torch.load(stored))
    assert torch.equal(rebuilt(features), 2 * features.amax(1))
    assert torch.equal(copy.deepcopy(rebuilt)(features), 2 * features.amax(1))
    other = source.read(save(tiny((batch, "T", 80), 4.0), tmp_path / "b.onnx", WESPEAKER), {})
    rebuilt.load_state_dict(other.tensors)
    assert torch.equal(rebuilt(features), 4 * features.amax(1))


def test_it_takes_as_many_threads_as_torch(tmp_path, monkeypatch):
    module = load_published(source.read(save(tiny(), tmp_path / "a.onnx", WESPEAKER), {}))
    for threads in (1, 2):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        assert module._session().get_session_options().intra_op_num_threads == threads


@pytest.mark.parametrize(
    ("settings", "shape"),
    [
        (FeatureSettings(num_ceps=20), ("B", "T", 20)),
        (FeatureSettings(kind="waveform", sample_rate=8000), ("B", "samples")),
    ],
)
def test_our_own_metadata(tmp_path, settings, shape):
    path = save(tiny(shape), tmp_path / "a.onnx", own_metadata(settings))
    assert source.read(path, {}).features == settings


def test_metadata_wins_with_a_warning(tmp_path):
    path = save(tiny(("B", "T", 64)), tmp_path / "a.onnx", WESPEAKER | {"sample_rate": "8000"})
    published = source.read(path, {"window_type": "hamming", "sample_rate": 16000})
    assert (published.features.sample_rate, published.features.dim) == (8000, 64)
    (warning,) = published.warnings
    assert "ignored: sample_rate." in warning


def test_one_vad_setting_keeps_the_others(tmp_path):
    path = save(tiny(), tmp_path / "a.onnx", {})
    vad = source.read(path, {"vad": {"frames_context": 5}}).features.vad
    assert (vad.frames_context, vad.enabled, vad.in_diarization) == (5, False, True)


@pytest.mark.parametrize(
    ("model", "metadata", "features", "message"),
    [
        (tiny(), {}, {}, "window_type: hamming.*sample_scale: 1.*FILE FOLDER --features"),
        (tiny(("B", "N")), {}, {}, "kind: waveform"),
        (tiny(("B", "N")), {}, {"sample_scale": 1}, "takes samples, but its front end is fbank"),
        (tiny(), {}, {"num_mel_bins": 40}, "takes 80 features a frame, but .* gives 40"),
        (tiny(), {}, {"window_typ": "hamming"}, "unknown key. Did you mean 'window_type'"),
        (tiny(("B", 200, 80)), WESPEAKER, {}, "fixed length of 200"),
        (tiny((8, "T", 80)), WESPEAKER, {}, "only batches of 8"),
        (tiny(("B", 3, "H", "W")), {}, {}, "Use a speaker embedder with one input"),
        (tiny(outputs=("a", "b")), WESPEAKER, {}, r"which of its outputs \(a, b\)"),
        (tiny(("B", 80, "T")), {"framework": "nemo"}, {}, "NeMo model"),
        (tiny(), WESPEAKER | {"feature_normalize_type": "per_feature"}, {}, "'per_feature' is not"),
        (tiny(), WESPEAKER | {"sample_rate": "fast"}, {}, "metadata: sample_rate"),
        (tiny(), {"xvecflow": "{"}, {}, "metadata: is damaged"),
    ],
)
def test_refusals(tmp_path, model, metadata, features, message):
    with pytest.raises(InputError, match=rf"a\.onnx: .*{message}"):
        source.read(save(model, tmp_path / "a.onnx", metadata), features)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "cannot load it"),
        (tiny().SerializeToString()[:50], "cannot load it"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
    ids=["empty", "truncated", "pointer"],
)
def test_a_file_that_is_no_model(tmp_path, capfd, content, message):
    (tmp_path / "a.onnx").write_bytes(content)
    with pytest.raises(InputError, match=message):
        source.read(tmp_path / "a.onnx", {})
    assert capfd.readouterr() == ("", "")


def test_external_data_is_refused_even_where_it_could_be_found(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(tiny(), tmp_path / "a.onnx", save_as_external_data=True, size_threshold=0)
    with pytest.raises(InputError, match="weights in other files"):
        source.read(tmp_path / "a.onnx", {"sample_scale": 1})
    whole = save(onnx.load("a.onnx"), tmp_path / "b.onnx", WESPEAKER | {"location": "here"})
    assert source.read(whole, {}).network == "onnx"


def test_without_onnxruntime_the_install_line_is_given(tmp_path, monkeypatch):
    path = save(tiny(), tmp_path / "a.onnx", WESPEAKER)
    args = source.read(path, {}).args
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert source.files(path) == (path,)
    with pytest.raises(InputError, match=r"pip install onnxruntime$"):
        source.read(path, {})
    with pytest.raises(InputError, match=r"pip install onnxruntime$"):
        build_built_in("onnx", 80, args)
