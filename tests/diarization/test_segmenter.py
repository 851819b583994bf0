"""Loading a segmentation model from each kind of source, and running it."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
import soundfile
import torch
from conftest import ORACLES
from diarization.segmenters import loudness_onnx, tiny_network
from pretrained.mock_hub import MockHub

from xvecflow.diarization.segmentation.network import POWERSET, read_network, write_network
from xvecflow.diarization.segmentation.segmenter import load_segmenter
from xvecflow.errors import InputError


@pytest.fixture
def pyannote(segmentation_folder, monkeypatch):
    """Import a module of pyannote.audio, with a plain base class in place of Lightning's."""

    class Model(torch.nn.Module):
        def __init__(self, **_):
            super().__init__()

        def save_hyperparameters(self, *names):
            given = sys._getframe(1).f_locals
            self.hparams = SimpleNamespace(**{name: given[name] for name in names})

    before = set(sys.modules)
    monkeypatch.syspath_prepend(ORACLES / "packages")
    for name in ("", ".core", ".core.model", ".core.task", ".models", ".models.segmentation"):
        sys.modules[f"pyannote.audio{name}"] = module = ModuleType(name)
        module.__path__ = [str(ORACLES / "packages/pyannote/audio" / name[1:].replace(".", "/"))]
        module.Model, module.Task = Model, object
    yield lambda name: import_module(f"pyannote.audio.{name}")
    for name in set(sys.modules) - before:
        if name.startswith("pyannote.audio"):
            del sys.modules[name]


def test_the_published_network_gives_what_pyannotes_code_does(
    pyannote, segmentation_folder, speech
):
    ours = read_network(segmentation_folder / "pytorch_model.bin")
    theirs = pyannote("models.segmentation.PyanNet").PyanNet(lstm={"num_layers": 4})
    theirs.classifier, theirs.activation = torch.nn.Linear(128, 7), torch.nn.LogSoftmax(-1)
    theirs.load_state_dict(ours.state_dict())
    samples, _ = soundfile.read(speech / "meetings/trn09.opus", 320_000, dtype="float32")
    chunks = torch.from_numpy(samples).reshape(2, 1, -1)
    with torch.no_grad():
        expected, found = theirs.eval()(chunks), ours(chunks).log_softmax(-1)
    assert len(expected.argmax(-1).unique()) > 2
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=0)
    members = pyannote("utils.powerset").Powerset(3, 2).mapping
    assert [tuple(row.nonzero()[:, 0].tolist()) for row in members] == list(POWERSET)


def test_a_checkpoint_our_copy_and_an_onnx_export_agree(tmp_path):
    network, samples = tiny_network(), np.random.default_rng(0).normal(0, 0.1, 200_000).astype("f4")
    for weights in network.lstm.parameters():
        weights.data *= 4
    torch.save({"state_dict": network.state_dict()}, tmp_path / "pytorch_model.bin")
    write_network(tmp_path / "copy/segmentation.safetensors", network)
    (tmp_path / "export/onnx").mkdir(parents=True)
    example, file = (torch.zeros(1, 1, 160_000),), tmp_path / "export/onnx/model.onnx"
    with pytest.warns(Warning):  # noqa: PT030 (the tracing exporter has many)
        torch.onnx.export(network, example, file, dynamo=False)
    first, *others = (
        load_segmenter(tmp_path / name)(samples, 16000).levels.astype(int)
        for name in ("", "copy", "export")
    )
    assert np.ptp(first, axis=2).max() > 10
    assert [abs(each - first).max() <= 1 for each in others] == [True, True]


def test_several_cores_give_what_one_does_and_leave_torchs_threads_alone(tmp_path):
    network, samples = tiny_network(), np.random.default_rng(0).normal(0, 0.1, 500_000).astype("f4")
    for weights in network.lstm.parameters():
        weights.data *= 4
    write_network(tmp_path / "segmentation.safetensors", network)
    usual, found = torch.get_num_threads(), []
    try:
        for cores in (1, 4):
            torch.set_num_threads(cores)
            found.append(load_segmenter(tmp_path)(samples, 16000).levels.astype(int))
            with ThreadPoolExecutor(1) as other:
                assert other.submit(torch.get_num_threads).result() == cores
            assert torch.get_num_threads() == cores
    finally:
        torch.set_num_threads(usual)
    assert abs(np.diff(found[0], axis=0)).max(axis=(1, 2)).min() > 1
    assert abs(found[1] - found[0]).max() <= 1


@pytest.mark.parametrize(("rate", "seconds"), [(16000, 2), (8000, 10), (44100, 10.3), (16000, 57)])
def test_audio_of_any_rate_and_length_is_placed_in_its_recordings_time(tmp_path, rate, seconds):
    (tmp_path / "model.onnx").write_bytes(loudness_onnx(least=0.032))
    times = np.arange(round(seconds * rate)) / rate
    samples = (0.1 * np.sin(2000 * times) * (times > seconds - 1)).astype("f4")
    found = load_segmenter(tmp_path)(samples, rate, offset=100)
    assert np.diff(found.firsts, prepend=0).max() < 400
    loud = found.firsts[-1] + np.flatnonzero(found.levels[-1, 0] > 127)
    span = found.time_of(loud[[0, -1]] + [0, 1])
    assert span == pytest.approx([99 + seconds, 100 + seconds], abs=0.02)


class Harmful:
    def __reduce__(self):
        return os.mkdir, ("made",)


def changed(**tensors):
    merged = tiny_network().state_dict() | {k.replace("__", "."): v for k, v in tensors.items()}
    return {name: tensor for name, tensor in merged.items() if tensor is not None}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("notes.txt", b"", "has no pytorch_model.bin"),
        ("pytorch_model.bin", b"PK\x03\x04 cut short", "is truncated"),
        ("pytorch_model.bin", b"version https://git-lfs.github.com", "git lfs pull"),
        ("pytorch_model.bin", {"state_dict": Harmful()}, "could run code"),
        ("pytorch_model.bin", [1], "holds no state dict"),
        ("pytorch_model.bin", {"head.weight": torch.ones(2)}, "lacks the tensor 'sincnet"),
        ("pytorch_model.bin", changed(classifier__bias=None), "lacks the tensor 'classifier.bias'"),
        ("pytorch_model.bin", changed(more=torch.ones(1)), "spare tensor, 'more'"),
        ("pytorch_model.bin", changed(classifier__bias=torch.ones(3)), r"is \[3\], and the net"),
        ("pytorch_model.bin", changed(classifier__bias=torch.ones(7) / 0), "is not finite"),
        (
            "pytorch_model.bin",
            {"state_dict": changed(), "pyannote.audio": {"specifications": {"duration": 5.0}}},
            "'duration' is 5.0, and only 10",
        ),
        ("model.onnx", b"no model", "onnxruntime cannot run it"),
        ("model.onnx", loudness_onnx(classes=3), r"gives \[1, 589, 3\]"),
        ("segmentation.safetensors", b"cut short", "damaged .* Copy it again"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_model_is_refused_by_name(tmp_path, monkeypatch, name, content, message):
    monkeypatch.chdir(tmp_path)
    if isinstance(content, bytes):
        (tmp_path / name).write_bytes(content)
    else:
        torch.save(content, tmp_path / name)
    with pytest.raises(InputError, match=f"^{tmp_path}.*{message}"):
        load_segmenter(tmp_path)
    assert os.listdir(tmp_path) == [name]  # noqa: PTH208


def test_only_the_model_is_fetched_from_the_hub(tmp_path, monkeypatch):
    with MockHub(tmp_path / "home") as hub:
        hub.use_in_this_process(monkeypatch)
        spare = {"config.json": b"{}", "onnx/model_fp16.onnx": b"x"}
        hub.publish("lab/exported", spare | {"onnx/model.onnx": loudness_onnx(batch=1)})
        hub.publish("lab/other", spare)
        found = load_segmenter("hf://lab/exported")(np.ones(300_000, "f4"), 16000)
        assert (found.levels[:, 0] == 255).all()
        assert hub.downloads == ["onnx/model.onnx"]
        with pytest.raises(InputError, match="holds no segmentation model"):
            load_segmenter("hf://lab/other")
