"""3D-Speaker's CAM++, against speakerlab."""

import json

import pytest
import safetensors.torch
import torch
from pretrained.toolkits import (
    assert_found_without_torch,
    assert_same_embeddings,
    refusal,
    settle,
    voices,
)

from xvecflow.errors import InputError
from xvecflow.models.modules.built_in import build_built_in
from xvecflow.models.pretrained import three_d_speaker
from xvecflow.models.pretrained.checkpoints import load_published
from xvecflow.models.pretrained.registry import find_source

WEIGHTS = "campplus_cn_common.bin"
MODELSCOPE = json.dumps(
    {
        "task": "speaker-verification",
        "model": {
            "type": "cam++-sv",
            "model_config": {"sample_rate": 16000, "fbank_dim": 80, "emb_size": 192},
            "pretrained_model": WEIGHTS,
        },
    }
)
FUNASR = """\
model: CAMPPlus
model_conf: {feat_dim: 80, config_str: batchnorm-relu, output_level: segment}
frontend_conf: {fs: 16000}
"""
TRAINING = """\
fbank_dim: 64
feature_extractor:
  obj: speakerlab.process.processor.FBank
  args: {n_mels: <fbank_dim>, sample_rate: 16000, mean_nor: True}
embedding_model:
  obj: speakerlab.models.campplus.DTDNN.CAMPPlus
  args: {feat_dim: <fbank_dim>, embedding_size: 512}
"""


def test_the_published_model_gives_speakerlabs_embeddings(oracles, speech, campplus_checkpoint):
    from speakerlab.models.campplus.DTDNN import CAMPPlus
    from speakerlab.process.processor import FBank

    model, fbank = CAMPPlus(80, 192).eval(), FBank(80, 16000, mean_nor=True)
    model.load_state_dict(torch.load(campplus_checkpoint, map_location="cpu"))
    clips = voices(speech)
    # In digital silence the scale of the samples matters, through the floor under the logarithm.
    clips[0] = torch.cat([torch.zeros(4000), clips[0]])
    assert_same_embeddings(
        three_d_speaker.read(campplus_checkpoint, {}), lambda clip: model(fbank(clip)[None]), clips
    )


@pytest.mark.parametrize("mean_nor", [True, False])
def test_a_training_run_gives_speakerlabs_embeddings(oracles, speech, tmp_path, mean_nor):
    from speakerlab.models.campplus.DTDNN import CAMPPlus
    from speakerlab.process.processor import FBank

    torch.manual_seed(0)
    sizes = {"growth_rate": 16, "bn_size": 2, "init_channels": 64, "memory_efficient": False}
    fbank = FBank(64, 16000, mean_nor)
    model = settle(CAMPPlus(64, 512, **sizes), fbank, speech)
    folder = tmp_path / "models" / "CKPT-EPOCH-60-00"
    folder.mkdir(parents=True)
    torch.save(model.state_dict(), folder / "embedding_model.ckpt")
    (folder / "classifier.ckpt").touch()
    (tmp_path / "config.yaml").write_text(TRAINING.replace("True", str(mean_nor)))
    assert find_source(folder)[0] is three_d_speaker
    assert_same_embeddings(
        three_d_speaker.read(folder, {}), lambda clip: model(fbank(clip)[None]), voices(speech)
    )


@pytest.fixture(scope="module")
def tensors():
    sizes = {"growth_rate": 2, "bottleneck_channels": 4, "initial_channels": 8}
    return build_built_in("campplus", 80, sizes).state_dict()


@pytest.fixture
def folder(tmp_path, tensors):
    (tmp_path / "configuration.json").write_text(MODELSCOPE)
    (tmp_path / "config.yaml").write_text(FUNASR)
    torch.save(tensors, tmp_path / WEIGHTS)
    return tmp_path


def test_modelscopes_folder_is_found_from_any_of_its_paths(folder):
    expected = tuple(folder / name for name in (WEIGHTS, "configuration.json", "config.yaml"))
    (folder / "another.pt").touch()
    for path in (folder, *expected):
        assert find_source(path) == (three_d_speaker, expected)
    assert three_d_speaker.read(folder, {}).features.dim == 80
    assert_found_without_torch(three_d_speaker, folder)


def test_a_safetensors_copy_loads(tmp_path, tensors):
    safetensors.torch.save_file(tensors, tmp_path / "campplus.safetensors")
    loaded = load_published(three_d_speaker.read(tmp_path, {}))
    assert torch.equal(loaded.head.conv1.weight, tensors["head.conv1.weight"])


def test_other_paths_are_passed_over(tmp_path):
    (tmp_path / "config.yaml").write_text("data: speech\n")
    (tmp_path / "weights.safetensors").touch()
    for path in (tmp_path, tmp_path / "config.yaml", tmp_path / "absent.pt"):
        assert three_d_speaker.files(path) is None


def test_a_missing_or_ambiguous_checkpoint_is_reported(folder):
    (folder / WEIGHTS).unlink()
    with pytest.raises(InputError, match=f"{WEIGHTS}: is missing"):
        three_d_speaker.files(folder)
    (folder / "configuration.json").unlink()
    with pytest.raises(InputError, match="but no checkpoint"):
        three_d_speaker.files(folder)
    (folder / "a.pt").touch()
    (folder / "b.pt").touch()
    with pytest.raises(InputError, match=r"several checkpoints, such as a\.pt and b\.pt"):
        three_d_speaker.files(folder)


@pytest.mark.parametrize(
    ("text", "old", "new", "expected"),
    [
        (MODELSCOPE, "cam++-sv", "eres2net-sv", "model.type: 'eres2net-sv' is not supported"),
        (MODELSCOPE, "16000", "8000", "model.model_config.sample_rate: 8000 is not supported"),
        (MODELSCOPE, "}}", "}", "configuration.json, line 1: "),
        (FUNASR, "batchnorm-relu", "relu-batchnorm", "model_conf.config_str: 'relu-batchnorm'"),
        (FUNASR, "segment", "frame", "model_conf.output_level: 'frame' is not supported"),
        (FUNASR, "16000", "8000", "frontend_conf.fs: 8000 is not supported"),
        (TRAINING, "campplus.DTDNN.CAMPPlus", "resnet.ResNet", "embedding_model.obj: 'speakerlab"),
        (TRAINING, "FBank", "Mfcc", "feature_extractor.obj: 'speakerlab.process.processor.Mfcc'"),
        (TRAINING, "fbank_dim: 64", "", "refers to <fbank_dim>, which has no value"),
        (TRAINING, "64", "40", "'xvector.tdnn.linear.weight' is [8, 320, 5]"),
    ],
    ids=lambda value: value[:12],
)
def test_what_cannot_be_matched_is_refused_by_name(folder, text, old, new, expected):
    name = "configuration.json" if text == MODELSCOPE else "config.yaml"
    (folder / name).write_text(text.replace(old, new))
    assert expected in refusal(three_d_speaker, folder)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("fuse_mode12.local_att.0.weight", "holds an ERes2Net, an unsupported architecture"),
        ("encoder.weight", "holds a network with 'encoder.weight', an unsupported architecture"),
        ("blocks.0.conv.conv.weight", "SpeechBrain's. Put its hyperparams.yaml beside it"),
        ("projection.weight", "WeSpeaker's. Put its config.yaml beside it"),
        ("xvector.block1.tdnnd1.cam_layer.linear1.bias", "lacks the tensor 'head.conv1.weight'"),
    ],
)
def test_another_network_is_named(tmp_path, name, expected):
    torch.save({name: torch.ones(1)}, tmp_path / "model.ckpt")
    assert expected in refusal(three_d_speaker, tmp_path / "model.ckpt")
