import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import safetensors.numpy
import safetensors.torch
import soundfile
import torch
import transformers

from xvecflow.errors import InputError
from xvecflow.models.modules.built_in import build_built_in
from xvecflow.models.pretrained import transformers as source
from xvecflow.models.pretrained.checkpoints import load_published

FAMILIES = ["WavLM", "Wav2Vec2", "UniSpeechSat"]
SMALL = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 48,
    "conv_dim": [16] * 7,
    "num_conv_pos_embeddings": 16,
    "num_conv_pos_embedding_groups": 4,
    "tdnn_dim": [24, 24, 24, 24, 40],
    "xvector_output_dim": 20,
    "initializer_range": 0.2,
    "use_weighted_layer_sum": True,
}
LIKE_LARGE = {"do_stable_layer_norm": True, "feat_extract_norm": "layer", "conv_bias": True}


@pytest.fixture(scope="module")
def voices(speech):
    """Three speakers, at three lengths."""
    paths = [min(speaker.rglob("*.opus")) for speaker in sorted((speech / "dev").iterdir())[:3]]
    return [
        soundfile.read(path, dtype="float32")[0][: 30001 + 777 * index]
        for index, path in enumerate(paths)
    ]


@torch.no_grad()
def publish(folder, family="WavLM", normalize=True, shard="1GB", **settings):
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(**SMALL | settings)
    model = getattr(transformers, f"{family}ForXVector")(config)
    # Layer weights start even and norms as the identity, which would hide a wrong use of them.
    for name, parameter in model.named_parameters():
        if name.endswith(("layer_weights", "layer_norm.weight", "original0")):
            parameter *= 0.5 + torch.rand_like(parameter)
    model.save_pretrained(folder, max_shard_size=shard)
    transformers.Wav2Vec2FeatureExtractor(do_normalize=normalize).save_pretrained(folder)
    return folder


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def load(path):
    return load_published(source.read(path, {}))


@torch.no_grad()
def ours(module, voices):
    return torch.cat([module(torch.from_numpy(samples)[None]) for samples in voices])


@torch.no_grad()
def theirs(folder, voices, final_norm=False):
    extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)
    model = transformers.AutoModelForAudioXVector.from_pretrained(folder)
    if final_norm:
        model.base_model.register_forward_hook(as_in_transformers_4)
    inputs = [extractor(samples, sampling_rate=16000, return_tensors="pt") for samples in voices]
    return torch.cat([model(**each).embeddings for each in inputs])


def as_in_transformers_4(_, __, output):
    output["hidden_states"] = (*output.hidden_states[:-1], output.last_hidden_state)


def errors(found, expected):
    return (found - expected).norm(dim=1) / expected.norm(dim=1)


def assert_same(found, expected):
    assert errors(found, expected).max() < 1e-4
    assert errors(expected.roll(1, 0), expected).min() > 0.05


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "settings",
    [{"normalize": False}, LIKE_LARGE, {"use_weighted_layer_sum": False, "shard": "40KB"}],
    ids=["base", "large", "sharded"],
)
def test_against_transformers(tmp_path, voices, family, settings):
    folder = publish(tmp_path, family, **settings)
    assert set(source.files(folder)) == set(folder.iterdir())
    assert_same(ours(load(folder), voices), theirs(folder, voices))


@pytest.mark.parametrize(("family", "settings"), [("WavLM", {}), ("UniSpeechSat", LIKE_LARGE)])
def test_a_checkpoint_as_transformers_4_wrote_it(tmp_path, voices, family, settings):
    folder = publish(tmp_path, family, **settings)
    expected = theirs(folder, voices, final_norm=True)
    old = {}
    for name, tensor in safetensors.torch.load_file(folder / "model.safetensors").items():
        name = name.replace("parametrizations.weight.original0", "weight_g")
        old[name.replace("parametrizations.weight.original1", "weight_v")] = tensor
    assert {name.rpartition(".")[2] for name in old} > {"weight_g", "masked_spec_embed"}
    torch.save(old, folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    edit(folder / "config.json", transformers_version="4.15.0.dev0", mask_time_prob=0.0)
    assert_same(ours(load(folder / "pytorch_model.bin"), voices), expected)


def test_it_is_rebuilt_from_json_and_arrays(tmp_path, voices):
    edit(publish(tmp_path) / "preprocessor_config.json", sampling_rate=8000)
    published = source.read(tmp_path, {})
    features, module = published.features, load_published(published)
    assert (features.kind, features.sample_rate, features.vad.enabled) == ("waveform", 8000, False)
    stored = safetensors.numpy.save({k: v.numpy() for k, v in module.state_dict().items()})
    rebuilt = build_built_in("transformers", 80, json.loads(json.dumps(published.args)))
    rebuilt.load_state_dict(safetensors.torch.load(stored))
    assert torch.equal(ours(rebuilt.eval(), voices), ours(module, voices))


def test_only_the_architecture_is_taken_from_the_config(tmp_path, voices):
    expected = theirs(publish(tmp_path, "Wav2Vec2"), voices)
    foreign = {
        "auto_map": {"AutoModel": "custom.Model"},
        "attn_implementation": "not_installed",
        "_attn_implementation": "not_installed",
        "return_dict": False,
    }
    edit(tmp_path / "config.json", **foreign)
    args = source.read(tmp_path, {}).args
    assert not foreign.keys() & args["config"].keys()
    # A stored model's arguments come from a stranger too.
    module = build_built_in("transformers", 160, args | {"config": args["config"] | foreign})
    module.load_state_dict(load(tmp_path).state_dict())
    assert_same(ours(module.eval(), voices), expected)


@pytest.mark.parametrize("family", FAMILIES)
def test_training_reaches_every_weight_and_follows_torchs_seed(tmp_path, voices, family):
    module = load(publish(tmp_path, family, layerdrop=0.9, mask_time_prob=0.5)).train()
    batch = torch.from_numpy(np.stack([samples[:16000] for samples in voices]))
    outputs = []
    for _ in range(2):
        torch.manual_seed(1)
        outputs.append(module(batch))
    assert torch.equal(*outputs)
    outputs[0].square().mean().backward()
    assert all(each.grad.isfinite().all() for each in module.parameters())
    with torch.autocast("cpu", torch.bfloat16):
        assert module(batch).isfinite().all()


@pytest.mark.parametrize("family", ["WavLM", "Wav2Vec2"])
def test_onnx_export_takes_other_shapes(tmp_path, voices, family):
    module = load(publish(tmp_path, family, num_hidden_layers=1))
    dynamic = torch.export.Dim.DYNAMIC
    program = torch.onnx.export(
        module,
        (torch.randn(2, 20000),),
        input_names=["x"],
        dynamic_shapes=({0: dynamic, 1: dynamic},),
        verbose=False,
    )
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    found = np.concatenate([session.run(None, {"x": samples[None]})[0] for samples in voices])
    assert errors(torch.from_numpy(found), ours(module, voices)).max() < 1e-4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architectures": ["WavLMForCTC"]}, "architecture WavLMForCTC .* is not supported"),
        ({"model_type": "bert", "architectures": None}, "architecture bert .* is not supported"),
        ({"num_attention_heads": 5}, "config.json: transformers cannot build.*divisible"),
        ({"hidden_size": "wide"}, "config.json: transformers cannot build.*hidden_size"),
        ({"num_hidden_layers": 3}, r"lacks the tensor 'wavlm\.encoder\.layers\.2"),
        ({"use_weighted_layer_sum": False}, "spare tensor, 'layer_weights'"),
        ({"xvector_output_dim": 21}, r"'feature_extractor\.weight' is \[20, 80\]"),
    ],
)
def test_a_config_that_does_not_fit(tmp_path, changes, message):
    edit(publish(tmp_path) / "config.json", **changes)
    with pytest.raises(InputError, match=message):
        load(tmp_path)


@pytest.mark.parametrize("pattern", ["config.json", "preprocessor*", "model-00002*"])
def test_a_missing_file_is_named(tmp_path, pattern):
    (missing,) = publish(tmp_path, shard="40KB").glob(pattern)
    missing.unlink()
    with pytest.raises(InputError, match=f"{missing.name}: is missing"):
        source.files(tmp_path)


def test_other_toolkits_folders_are_left_alone(tmp_path):
    assert source.files(tmp_path) is None
    (tmp_path / "config.json").write_text('{"speechbrain_interface": "SpeakerRecognition"}')
    assert source.files(tmp_path) is None
    (tmp_path / "config.json").write_text('{"model_type": "resnet"}')
    (tmp_path / "config.yaml").touch()
    assert source.files(tmp_path) is None


def test_without_transformers_the_install_line_is_given(tmp_path, monkeypatch):
    args = source.read(publish(tmp_path), {}).args
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r"pip install transformers$"):
        source.read(tmp_path, {})
    with pytest.raises(InputError, match=r"pip install transformers$"):
        build_built_in("transformers", 160, args)


def test_listing_files_imports_nothing_heavy(tmp_path):
    script = (
        "import sys, pathlib; from xvecflow.models.pretrained import onnx, transformers; "
        "path = pathlib.Path(sys.argv[1]); "
        "assert transformers.files(path) and not onnx.files(path); "
        "assert not {'torch', 'transformers', 'onnxruntime'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, publish(tmp_path)], check=True)
