"""Pretrained encoders, against the hidden states that transformers itself gives."""

import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from tiny_encoders import FAMILIES, publish

from xvecflow.config.features import FeatureSettings
from xvecflow.config.training import TrainSettings
from xvecflow.errors import InputError
from xvecflow.extraction.encoder_stage import encode_features
from xvecflow.features.front_end import FrontEnd
from xvecflow.features.store import Entry, Shard, write_shard
from xvecflow.models.encoders.description import describe_encoder
from xvecflow.models.encoders.network import SpeechEncoder
from xvecflow.models.encoders.spec import EncoderSpec
from xvecflow.models.modules.mhfa import Mhfa
from xvecflow.models.registry import spec_from_flags
from xvecflow.models.weights import build_network
from xvecflow.training.averaging import update_batch_norms
from xvecflow.training.optimiser import Optimiser

ROW = 320


def load(folder, **settings):
    features = FeatureSettings(kind="encoder", source=str(folder), **settings)
    network = SpeechEncoder(describe_encoder(folder, features))
    network.load_published(folder)
    return network


def sound(rows, seed=0):
    noise = np.random.default_rng(seed).standard_normal(rows * ROW)
    coloured = np.convolve(noise, [1, 0.9, 0.5], "same") * np.sin(np.arange(len(noise)) / 900)
    return (0.01 + coloured / 20).astype(np.float32)


def encode(network, samples):
    with torch.no_grad():
        return network(torch.from_numpy(samples).reshape(1, -1, ROW))[0]


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whisper")
    publish("whisper", folder)
    return folder


@pytest.mark.parametrize("family", FAMILIES)
def test_the_layers_are_those_of_transformers(family, tmp_path, monkeypatch):
    model, extractor = publish(family, tmp_path)
    samples = sound(200)
    options = {"sampling_rate": 16000, "return_tensors": "pt"}
    # We pad the edges, so that each row of samples gives one frame.
    if family == "whisper":
        inputs = extractor(samples, max_length=len(samples), **options).input_features
        model = model.model.encoder
    elif family == "wav2vec2-bert":
        inputs = extractor(np.pad(samples, 120), **options).input_features
    else:
        inputs = torch.nn.functional.pad(extractor(samples, **options).input_values, (40, 40))
    with torch.no_grad():
        states = model(inputs, output_hidden_states=True).hidden_states
    assert all((a - b).abs().max() > 0.1 for a, b in pairwise(states))

    network = load(tmp_path, layers=[0, 2])
    expected = torch.cat([states[0], states[2]], dim=2)[0]
    torch.testing.assert_close(encode(network, samples), expected, atol=1e-3, rtol=0)
    # Extraction lays the convolutions' channels last on such a CPU.
    monkeypatch.setattr("xvecflow.models.modules.cpu_convolutions._CAPABILITY", "AVX512")
    rows = torch.from_numpy(FrontEnd(FeatureSettings().as_waveform(ROW)).frames(samples))
    with torch.no_grad():
        torch.testing.assert_close(network.encode_joined(rows, [200]), expected, atol=1e-3, rtol=0)
    assert not any("layers.2." in name and "conv" not in name for name in network.state_dict())
    # Where the stack is cut changes no layer.
    whole = encode(load(tmp_path), samples).reshape(200, 4, -1)
    torch.testing.assert_close(whole[:, [0, 2]].flatten(1), encode(network, samples))

    network.add_lora(2)
    learning = [each for each in network.parameters() if each.requires_grad]
    assert len(learning) == 2 * 2 * 2
    network(torch.from_numpy(samples).reshape(1, -1, ROW))[..., ::3].sum().backward()
    torch.optim.Adam(learning, lr=0.1).step()
    tuned = encode(network, samples)
    assert (tuned - expected).abs().max() > 0.01
    network.merge_lora()
    merged = load(tmp_path, layers=[0, 2])
    merged.load_state_dict(network.state_dict())
    torch.testing.assert_close(encode(merged, samples), tuned)


def test_long_audio_is_heard_in_windows_and_the_last_ends_with_it(whisper):
    network, samples = load(whisper, window_frames=100), sound(1630)
    found = encode(network, samples)
    assert found.shape == (1630, 4 * 16)
    second, last = (
        encode(network, samples[100 * ROW : 200 * ROW]),
        encode(network, samples[-32000:]),
    )
    torch.testing.assert_close(found[100:200], second)
    torch.testing.assert_close(found[1600:], last[70:])


def test_the_stored_outputs_are_those_of_each_utterance_alone(whisper, tmp_path):
    network = load(whisper, window_frames=20, layers=[1, 3])
    front_end = FrontEnd(FeatureSettings().as_waveform(ROW))
    sounds = [sound(rows, rows) for rows in (7, 53, 20, 1, 40, 21)]
    shards = [tmp_path / "1.feats", tmp_path / "2.feats"]
    for path, numbers in zip(shards, (range(4), range(4, 6)), strict=True):
        with write_shard(path, "source", ROW, "float32") as writer:
            for n in numbers:
                writer.add(Entry(f"u{n}", "s", 1.0, 0.9, "noise"), front_end.frames(sounds[n]))
    encode_features(shards, tmp_path / "encoded.feats", network.encoder, whisper, "cpu")
    stored = Shard(tmp_path / "encoded.feats")
    assert stored.utterances == [f"u{n}" for n in range(6)]
    assert (set(stored.speeds), set(stored.corruptions)) == ({0.9}, {"noise"})
    for entry, samples in enumerate(sounds):
        expected = encode(network, samples).numpy()
        assert (abs(stored.values(entry) - expected) <= np.ptp(expected, axis=0) / 510 + 1e-4).all()
    encode_features(shards, tmp_path / "half.feats", network.encoder, whisper, "cpu", "bfloat16")
    exact, rounded = stored.values(1), Shard(tmp_path / "half.feats").values(1)
    assert 0 < np.linalg.norm(rounded - exact) < 0.02 * np.linalg.norm(exact)


def test_a_folder_cut_down_to_the_encoder_in_half_precision_loads(whisper, tmp_path):
    tensors = load_file(whisper / "model.safetensors")
    kept = {k: v.half() for k, v in tensors.items() if ".encoder." in k and "layers.2" not in k}
    save_file(kept, tmp_path / "model.safetensors")
    config = json.loads((whisper / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match=r"has no tensor 'model\.encoder\.layers\.2\."):
        load(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(config | {"encoder_layers": 2}))
    expected = encode(load(whisper, layers=[0, 1, 2]), sound(30))
    torch.testing.assert_close(encode(load(tmp_path), sound(30)), expected, atol=0.02, rtol=0)


def test_tuning_all_reaches_the_transformer_but_not_the_convolutions(tmp_path):
    publish("wav2vec2", tmp_path)
    network = load(tmp_path).train()
    network.unfreeze()
    network(torch.from_numpy(sound(20)).reshape(1, -1, ROW))[..., ::3].sum().backward()
    for name, parameter in network.backbone.named_parameters():
        assert (parameter.grad is None) == name.startswith("feature_extractor."), name


def test_averaging_keeps_the_statistics_of_an_encoders_own_batch_norm(tmp_path):
    publish("hubert", tmp_path)
    encoder = describe_encoder(tmp_path, FeatureSettings(kind="encoder", source="any"))
    encoder.config["conv_pos_batch_norm"] = True
    xconfig = (Path(__file__).parents[2] / "config/networks/tiny.xconfig").read_text()
    head = spec_from_flags(xconfig, None, "tiny", encoder.size, 2)
    network = build_network(EncoderSpec.of(encoder, head))
    update_batch_norms(network, [torch.from_numpy(sound(60)).reshape(2, -1, ROW)])
    assert network.norm.running_mean.any()
    assert not network.encoder.backbone.encoder.pos_conv_embed.batch_norm.running_mean.any()


def test_mhfa_follows_its_formula_and_ignores_padding():
    torch.manual_seed(0)
    head, features = Mhfa(10, 3, 4, 6, separate_keys=True), torch.randn(1, 9, 10)
    logits, values = (
        head.attention(head.keys(features[0, :7, :5])),
        head.values(features[0, :7, 5:]),
    )
    pooled = [(each.exp()[:, None] * values).sum(0) / each.exp().sum() for each in logits.T]
    torch.testing.assert_close(
        head(features, torch.tensor([7]))[0], head.embedding(torch.cat(pooled))
    )


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_the_encoder_learns_at_its_own_rate(optimizer):
    encoder = {"tune": "all", "lr": 0.001}
    settings = TrainSettings(optimizer=optimizer, lr=0.1, weight_decay=0, encoder=encoder)
    own, other = torch.nn.Parameter(torch.zeros(2, 2)), torch.nn.Parameter(torch.zeros(2))
    parameters = {"encoder.backbone.weight": own, "head.bias": other}
    optimiser = Optimiser(parameters, (), settings, torch.GradScaler("cpu", enabled=False))
    # Adam's first step is as long as its rate, which is here half the peak.
    optimiser.step(-own.sum() - other.sum(), 0.05)
    assert (own[0, 0].item(), other[0].item()) == pytest.approx((0.0005, 0.05))
