"""A user's torch module: what the probe finds, and how the module is run."""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from own_networks import EXAMPLE, MASKED, WAVEFORM

from xvecflow.config.features import FeatureSettings, VadSettings
from xvecflow.errors import InputError
from xvecflow.export.onnx_model import build_model
from xvecflow.extraction.extractor import Extractor
from xvecflow.features.front_end import FrontEnd
from xvecflow.features.store import expand, quantise
from xvecflow.models.modules import definitions
from xvecflow.models.modules.probe import probe_into
from xvecflow.models.weights import build_network

DIM = 10
CPU = torch.device("cpu")
RETURN = "return self.norm(self.affine(self.pooling(frames)))"
SAMPLES = FeatureSettings(kind="waveform", vad=VadSettings(enabled=False))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # In this process, which has torch already. The workflow's tests use the real one.
    monkeypatch.setattr(
        definitions, "call_in_subprocess", lambda _, __, **given: probe_into(**given)
    )


def describe(code=EXAMPLE, network="my_net.py:MyNet", waveform=False, **args):
    Path("my_net.py").write_text(code)
    dim = SAMPLES.dim if waveform else DIM
    return definitions.describe_module(network, args, dim, waveform, Path("cache"))


def changed(old, new, code=EXAMPLE):
    assert old in code
    return code.replace(old, new)


def test_the_probe_agrees_with_arithmetic():
    spec = describe(width=8, embedding_size=6)
    assert spec.embedding_layers == {"pooling": 16, "affine": 6, "norm": 6, "embedding": 6}
    convolutions = (3 * DIM + 2 * 3 * 8) * 8
    assert spec.parameters == convolutions + 3 * (8 + 2 * 8) + (16 + 1) * 6 + 2 * 6
    assert spec.with_classes(5).parameters == spec.parameters + 5 * 7
    assert spec.min_frames == 1 + 2 * (1 + 2 + 3)
    assert spec.multiply_adds == pytest.approx(convolutions, rel=0.06)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (changed(".transpose(1, 2)", ""), r"\[2, 200, 10\]\.\n  my_net.py, line 24: frames = "),
        (changed(RETURN, "return frames"), r"should return \[batch, size\], but returns \[2, 256"),
        (changed(RETURN, f"{RETURN}.squeeze()"), r"returns \[2, 128\] and \[128\]"),
        (changed(RETURN, f"{RETURN}, frames"), "returns a tuple"),
        (changed(RETURN, f"{RETURN} / 0"), "its embedding is not finite"),
        (changed(RETURN, f"{RETURN}.detach()"), "depends on no parameter"),
        (changed(RETURN, f"{RETURN}.exp().mul_(2)"), "fails in the backward pass"),
        (changed(RETURN, f"{RETURN}.mul(0).sqrt()"), r"gradient of frames.0.weight is not finite"),
        (changed("import torch\n", "import torhc\n"), "line 1: import torhc\n.*No module named"),
        (changed("layers = []", "layers = ]"), r"my_net.py, line 14: is not valid Python"),
        (changed("MyNet", "MyNets"), "no torch.nn.Module called MyNet. Did you mean 'MyNets'"),
        (changed("width=256", "width"), "cannot be built for 10 features.\n.*'width'"),
        (EXAMPLE + "raise SystemExit(0)", "cannot be imported"),
        ("from . import blocks\n" + EXAMPLE, "relative import"),
        (changed(" * real[:, :, None]", "", MASKED), "padding changes an embedding by"),
        (changed(RETURN, f"return nn.functional.dropout({RETURN[7:]})"), "is random in evaluation"),
        (changed("features.tr", "(features - features.mean()).tr"), "mixes utterances"),
        (changed(RETURN, f"{RETURN}[:, : 5 if self.training else None]"), r"\[2, 5\] in training"),
    ],
    ids=lambda value: "" if "import" in value[:30] and len(value) > 200 else value[:25],
)
def test_a_fault_is_named_in_a_few_lines(code, message):
    with pytest.raises(InputError, match=message) as raised:
        describe(code)
    assert len(str(raised.value).splitlines()) <= 4
    assert not list(Path("cache").glob("*"))


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ("frames.3", "'frames.3' is a frame-level layer of my_net.py:MyNet"),
        ("afine", "has no layer 'afine'. Did you mean 'affine'"),
        ("twice", "must run exactly once"),
        ("never", "must run exactly once"),
    ],
)
def test_a_layer_that_gives_no_xvector_is_refused(layer, message):
    code = changed("layers = []", "layers, self.twice, self.never = [], nn.ReLU(), nn.ReLU()")
    spec = describe(changed(RETURN, "return self.twice(self.twice(" + RETURN[7:] + "))", code))
    with pytest.raises(InputError, match=f"{message}(.|\n)*affine \\(128\\)"):
        spec.choose_layers([layer], "extract")


@pytest.mark.parametrize(("renamed", "whole"), [("norm", "embedding"), ("affine", "forward")])
def test_a_submodule_called_embedding_keeps_its_name(renamed, whole):
    assert describe(changed(f"self.{renamed}", "self.embedding")).default_layer == whole


@pytest.mark.parametrize("code", [EXAMPLE, MASKED], ids=["plain", "with lengths"])
def test_an_xvector_is_the_modules_own_whatever_the_batch(code):
    network = build_network(describe(code).with_classes(3)).eval()
    random = np.random.default_rng(0)
    utterances = [random.standard_normal((n, DIM), np.float32) for n in (97, 100, 97, 40, 99)]
    found = Extractor(network, ["affine", "embedding"], CPU).extract(utterances)
    for frames, xvectors in zip(utterances, found, strict=True):
        lengths = [torch.tensor([len(frames)])] * (code is MASKED)
        alone = network.module(torch.from_numpy(frames)[None], *lengths)[0].detach()
        np.testing.assert_allclose(xvectors["embedding"], alone, atol=1e-5)
        # A new batch norm changes next to nothing.
        np.testing.assert_allclose(xvectors["affine"], alone, atol=1e-4)


def test_a_layer_is_recorded_before_the_next_changes_it_in_place():
    code = changed("nn.BatchNorm1d(embedding_size)", "nn.ReLU(inplace=True)")
    network = build_network(describe(code).with_classes(3)).eval()
    affine, whole = network(torch.randn(1, 50, DIM), layers=["affine", "embedding"])
    assert affine.min() < 0
    torch.testing.assert_close(affine.relu(), whole)


@pytest.mark.parametrize("length", [8000, 8001, 8159, 8049, 8050])
def test_a_waveform_module_gets_every_sample_and_no_more(length):
    network = build_network(describe(WAVEFORM, waveform=True).with_classes(3)).eval()
    samples = np.random.default_rng(length).uniform(-1, 1, length).astype(np.float32)
    samples[-20:] = -0.0
    given = []
    network.module.register_forward_pre_hook(lambda _, inputs: given.append(inputs[0][0]))
    list(Extractor(network, ["embedding"], CPU).extract([FrontEnd(SAMPLES)(samples).values]))
    np.testing.assert_allclose(given[0], samples, atol=1e-6)


def test_quiet_sound_survives_a_byte_a_sample():
    samples = np.random.default_rng(0).uniform(-1, 1, 32_000).astype(np.float32)
    samples[16_000:] /= 100
    rows = expand(*quantise(FrontEnd(SAMPLES)(samples).values)).reshape(-1)
    back = np.sign(rows) * (256.0 ** abs(rows) - 1) / 255
    assert np.std((back - samples)[16_000:]) < 0.03 * np.std(samples[16_000:])


def test_neighbouring_files_count_and_are_kept_apart():
    code = changed("layers = []", "layers, embedding_size = [], SIZE")
    Path("parts").mkdir()
    Path("blocks.py").write_text("from parts.sizes import SIZE")
    Path("unrelated.py").write_text("raise RuntimeError")
    specs = []
    for size in (7, 9):
        Path("parts/sizes.py").write_text(f"SIZE = {size}")
        specs.append(describe("from blocks import SIZE\n" + code))
    assert list(specs[0].code_files) == ["blocks.py", "my_net.py", "parts/sizes.py"]
    assert specs[0].canonical() != specs[1].canonical()
    assert [build_network(each).module.affine.out_features for each in specs] == [7, 9]
    assert not {"blocks", "my_net", "parts"} & sys.modules.keys()


def test_a_package_is_found_here_or_installed(tmp_path_factory, monkeypatch):
    site = tmp_path_factory.mktemp("site")
    monkeypatch.syspath_prepend(site)
    for package in (Path("here"), site / "installed_nets"):
        package.mkdir()
        (package / "__init__.py").write_text("")
        (package / "sizes.py").write_text("SIZE = 7")
        (package / "tdnn.py").write_text("from .sizes import SIZE\n" + EXAMPLE)
    here, installed = (describe(network=f"{n}.tdnn:MyNet") for n in ("here", "installed_nets"))
    assert list(here.code_files) == ["here/__init__.py", "here/sizes.py", "here/tdnn.py"]
    assert installed.foreign_code == "the installed installed_nets.tdnn:MyNet"
    (site / "installed_nets/tdnn.py").write_text(EXAMPLE)
    assert describe(network="installed_nets.tdnn:MyNet").canonical() != installed.canonical()
    with pytest.raises(InputError, match=r"no module 'here\.other'"):
        describe(network="here.other:MyNet")


def test_a_table_of_positions_limits_the_chunks():
    code = changed("features.tr", "(features + torch.ones(1200, 1)[: features.shape[1]]).tr")
    network = build_network(describe(code, width=4).with_classes(3)).eval()
    frames = np.random.default_rng(0).standard_normal((2000, DIM), np.float32)
    extractor = Extractor(network, ["embedding"], CPU)
    whole, *halves = (x["embedding"] for x in extractor.extract([frames, *np.split(frames, 2)]))
    np.testing.assert_allclose(whole, np.mean(halves, axis=0), atol=1e-5)
    with pytest.raises(InputError, match=r"fails on 2000 frames.\n  my_net.py, line 24"):
        network(torch.tensor(frames)[None])
    assert describe(changed("layers = []", "layers, self.max_frames = [], 700")).max_frames == 700


def test_a_neighbours_fault_is_its_own_and_either_way_to_import_it_works():
    either = "try:\n    from .blocks import f\nexcept ImportError:\n    from blocks import f\n"
    Path("blocks.py").write_text("\ndef f()\n    pass")
    with pytest.raises(InputError, match=r"blocks\.py, line 2: is not valid Python"):
        describe(either + EXAMPLE)
    Path("blocks.py").write_text("f = 1")
    assert "blocks.py" in describe(either + EXAMPLE, width=4).code_files


def test_lazy_layers_get_their_sizes_before_training():
    spec = describe(changed("nn.Linear(2 * width, ", "nn.LazyLinear("), width=8)
    assert build_network(spec).module.affine.weight.shape == (128, 16)


@pytest.mark.parametrize("code", [MASKED, WAVEFORM], ids=["with lengths", "waveform"])
def test_onnxruntime_gives_what_the_module_does(code):
    waveform = code is WAVEFORM
    network = build_network(describe(code, waveform=waveform).with_classes(3)).eval()
    model = build_model(Extractor(network, ["affine"], CPU), {}, waveform)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    given = torch.randn((3, 4321) if waveform else (3, 77, DIM))
    (found,) = session.run(None, {"samples" if waveform else "features": given.numpy()})
    expected = network.module(given, *[torch.full((3,), 77)] * (not waveform))
    np.testing.assert_allclose(found, expected.detach(), atol=1e-4)
