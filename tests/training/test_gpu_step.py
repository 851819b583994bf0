"""What a CPU can check of the faster steps. tests/gpu has the rest."""

from dataclasses import replace
from functools import partial

import pytest
import torch
from models.example_networks import small_module
from training.jobs import XCONFIG

from xvecflow.config.training import TrainSettings
from xvecflow.models.modules.embedder import ModuleEmbedder
from xvecflow.models.xconfig.graph import build_graph
from xvecflow.models.xconfig.interpreter.network import Network
from xvecflow.training.gpu_step import CompiledObjective
from xvecflow.training.learner import _Objective, resolve_gpu_step


@pytest.mark.parametrize(
    ("settings", "device", "dtype", "mode"),
    [
        ({}, "cuda", torch.bfloat16, "graph"),
        ({}, "cuda", torch.float16, "eager"),
        ({"ranks": 2}, "cuda", torch.bfloat16, "eager"),
        ({"gpu_step": "compiled"}, "cuda", torch.float16, "compiled"),
        ({"gpu_step": "compiled", "ranks": 2}, "cuda", torch.bfloat16, "compiled"),
        ({"gpu_step": "graph", "ranks": 2}, "cuda", torch.bfloat16, "eager"),
        ({"gpu_step": "graph"}, "cpu", torch.float32, "eager"),
    ],
)
def test_each_setting_gives_the_step_that_the_device_can_take(settings, device, dtype, mode):
    settings = TrainSettings(**settings)
    assert resolve_gpu_step(settings, torch.device(device), dtype) == mode
    assert settings.cache_key_fields() == {}


def test_the_users_module_is_replayed_only_if_it_says_that_it_can_be():
    spec, module = small_module("ecapa").spec, torch.nn.Identity()
    own = replace(spec, definition=spec.definition.model_copy(update={"network": "mine:Net"}))
    given = TrainSettings(), torch.device("cuda"), torch.bfloat16
    assert resolve_gpu_step(*given, ModuleEmbedder(own, module).replayable) == "eager"
    module.replayable = True
    assert resolve_gpu_step(*given, ModuleEmbedder(own, module).replayable) == "graph"


@pytest.mark.parametrize(
    ("name", "broken"),
    [
        ("xconfig", False),
        ("xconfig", True),
        ("campplus", False),
        ("ecapa", False),
        ("resnet", False),
    ],
)
def test_one_compilation_serves_all_lengths_or_training_goes_on(monkeypatch, caplog, name, broken):
    text = XCONFIG.replace("-dropout", "").replace("dropout-proportion=0.1", "")
    network = Network(build_graph(text, "test", feat_dim=8, num_targets=4))
    if name != "xconfig":
        network = small_module(name, dim=8)
    settings, graphs = TrainSettings(loss="aam"), []

    objective = _Objective(network, settings, torch.bfloat16, trained=False).train()

    def backend(graph, _):
        graphs.append(graph)
        if broken:
            raise OSError("no C compiler")
        return graph

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    compiled = CompiledObjective(objective, network)
    for frames in (20, 30, 40):
        given = torch.randn(4, frames, 8), torch.arange(4), None, frames / 100
        torch.testing.assert_close(compiled(*given), objective(*given))
    assert len(graphs) == 1
    assert caplog.text.count("continues without compiling") == broken
