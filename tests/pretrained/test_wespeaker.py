"""WeSpeaker's folders, against its own command line's code."""

from fnmatch import fnmatch
from functools import partial

import pytest
import torch
import yaml
from pretrained.toolkits import (
    assert_found_without_torch,
    assert_same_embeddings,
    refusal,
    settle,
    voices,
)

from xvecflow.config.yaml_files import merge
from xvecflow.errors import InputError
from xvecflow.models.modules.built_in import build_built_in
from xvecflow.models.pretrained import wespeaker
from xvecflow.models.pretrained.checkpoints import load_published

CONFIG = {
    "data_type": "shard",
    "dataset_args": {
        "aug_prob": 0.6,
        "fbank_args": {"dither": 1.0, "frame_length": 25, "frame_shift": 10, "num_mel_bins": 80},
        "num_frms": 600,
        "resample_rate": 16000,
    },
    "model": "ResNet18",
    "model_args": {"embed_dim": 256, "feat_dim": 80},
    "projection_args": {"project_type": "arc_margin", "scale": 32.0},
}


def save(folder, tensors, **changes):
    (folder / "config.yaml").write_text(yaml.dump(merge(CONFIG, changes)))
    torch.save({**tensors, "projection.weight": torch.ones(5, 256)}, folder / "avg_model.pt")
    return folder


def fbank(samples, subtract_mean=True, num_mel_bins=80, **options):
    from torchaudio.compliance import kaldi

    return kaldi.fbank(
        samples[None] * 32768,
        window_type="hamming",
        subtract_mean=subtract_mean,
        num_mel_bins=num_mel_bins,
        **options,
    )


def their_model(name, **args):
    from wespeaker.models.speaker_model import get_speaker_model

    torch.manual_seed(0)
    return get_speaker_model(name)(**CONFIG["model_args"] | args)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        *((f"ResNet{depth}", {}) for depth in (18, 34, 50, 101, 152, 221, 293)),
        ("ResNet18", {"two_emb_layer": True}),
        *(("ResNet18", {"pooling_func": pooling}) for pooling in ("TAP", "TSDP", "ASTP")),
        ("ECAPA_TDNN_c512", {}),
        ("ECAPA_TDNN_c1024", {}),
        ("ECAPA_TDNN_GLOB_c512", {"emb_bn": True, "embed_dim": 192}),
        ("ECAPA_TDNN_GLOB_c1024", {}),
        ("CAMPPlus", {"embed_dim": 512}),
        ("CAMPPlus", {"pooling_func": "ASTP", "growth_rate": 8, "bn_size": 3, "init_channels": 64}),
    ],
    ids=str,
)
def test_embeddings_are_wespeakers(oracles, speech, tmp_path, name, args):
    from wespeaker import load_model

    is_large = name.startswith("ResNet") and name != "ResNet18"
    model = settle(their_model(name, **args), fbank, speech, *((0.6, 2) if is_large else ()))
    save(tmp_path, model.state_dict(), model=name, model_args=args)
    theirs, ours = load_model(str(tmp_path)), wespeaker.read(tmp_path, {})
    # pytest keeps its folders, and these files add up to a gigabyte.
    ours.checkpoint.unlink()
    assert_same_embeddings(
        ours,
        lambda clip: theirs.extract_embedding_from_pcm(clip[None] * 32768, 16000),
        voices(speech, (0.55, 0.7)) if is_large else voices(speech),
    )


@pytest.mark.parametrize(
    "mean", [{}, {"cmvn": False}, {"cmvn_args": {"norm_mean": False}}], ids=str
)
def test_the_configs_front_end_is_followed(oracles, speech, tmp_path, mean):
    """WeSpeaker's recipes follow it, though its command line does not."""
    options = {"num_mel_bins": 40, "frame_length": 32, "frame_shift": 16}
    front_end = partial(fbank, subtract_mean=not mean, sample_frequency=8000, **options)
    model = settle(their_model("ResNet18", feat_dim=40), front_end, speech)
    dataset = {"resample_rate": 8000, "fbank_args": options, **mean}
    save(tmp_path, model.state_dict(), model_args={"feat_dim": 40}, dataset_args=dataset)
    assert_same_embeddings(
        wespeaker.read(tmp_path, {}),
        lambda clip: model(front_end(clip)[None])[-1],
        voices(speech, (0.6, 0.9)),
    )


@pytest.fixture(scope="module")
def tensors():
    return build_built_in("wespeaker-resnet", 80, {"depth": 18}).state_dict()


@pytest.mark.parametrize(
    ("config", "checkpoint", "is_on_hub"),
    [
        ("config.yaml", "avg_model.pt", True),
        ("config.yaml", "avg_model", True),
        ("voxceleb_resnet34_LM.yaml", "voxceleb_resnet34_LM.pt", True),
        ("config.yaml", "models/avg_model.pt", False),
        ("config.yaml", "model_5.pt", False),
    ],
)
def test_each_layout_is_found_from_any_of_its_paths(tmp_path, config, checkpoint, is_on_hub):
    save(tmp_path, {})
    (tmp_path / "models").mkdir()
    expected = (
        (tmp_path / "config.yaml").rename(tmp_path / config),
        (tmp_path / "avg_model.pt").rename(tmp_path / checkpoint),
    )
    for path in (tmp_path, *expected):
        assert wespeaker.files(path) == expected
    for name in (config, checkpoint) * is_on_hub:
        assert any(fnmatch(name, pattern) for pattern in wespeaker.HUB_FILES)


def test_a_named_checkpoint_is_not_replaced_by_the_average(tmp_path):
    (save(tmp_path, {}) / "model_5.pt").touch()
    assert wespeaker.files(tmp_path / "model_5.pt")[1].name == "model_5.pt"


def test_finding_needs_no_torch(tmp_path):
    assert_found_without_torch(wespeaker, save(tmp_path, {}))


def test_another_tools_config_is_passed_over(tmp_path):
    (tmp_path / "config.yaml").write_text("model: CAMPPlus\nmodel_conf: {feat_dim: 80}\n")
    (tmp_path / "campplus.pt").touch()
    for path in (tmp_path, *tmp_path.iterdir(), tmp_path / "absent"):
        assert wespeaker.files(path) is None


@pytest.mark.parametrize("name", ["config.yaml", "avg_model.pt"])
def test_a_missing_file_is_named(tmp_path, name):
    (save(tmp_path, {}) / name).unlink()
    with pytest.raises(InputError, match=f"{name}: is missing"):
        wespeaker.files(tmp_path)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ("model: ERes2Net34_Base", "model: 'ERes2Net34_Base' is not supported, only ResNet18"),
        ("model: null", "model: is missing"),
        ("data_type: feat", "data_type: 'feat' is not supported"),
        ("model_args: {pooling_func: MQMHASTP}", "model_args.pooling_func: 'MQMHASTP' is not"),
        ("model_args: {m_channels: 64}", "model_args.m_channels: is not supported"),
        ("model_args: {embed_dim: big}", "model_args.embed_dim: should be a whole number"),
        ("model_args: {two_emb_layer: 'no'}", "two_emb_layer: should be true or false"),
        ("model_args: {feat_dim: 40}", "num_mel_bins: is 80, but model_args.feat_dim is 40"),
        ("model_args: [80]", "model_args: should hold 'key: value' pairs"),
        ("{model: CAMPPlus, model_args: {config_str: relu}}", "config_str: 'relu' is not"),
        ("dataset_args: {frontend: s3prl}", "dataset_args.frontend: 's3prl' is not supported"),
        ("dataset_args: {cmvn_args: {norm_var: true}}", "cmvn_args.norm_var: True is not"),
        ("dataset_args: {fbank_args: {low_freq: 0}}", "fbank_args.low_freq: is not supported"),
        ("dataset_args: {resample_rate: 16}", "front end cannot be computed: sample_rate"),
        ("model: ResNet34", "avg_model.pt: lacks the tensor 'layer1.2.conv1.weight'"),
        ("model_args: {embed_dim: 128}", "'seg_1.weight' is [256, 5120], and the network needs"),
    ],
)
def test_what_cannot_be_matched_is_refused_by_name(tmp_path, tensors, changes, expected):
    message = refusal(wespeaker, save(tmp_path, tensors, **yaml.safe_load(changes)))
    assert expected in message
    assert message.startswith(str(tmp_path))


def test_two_embedding_layers_are_seen_in_the_tensors_of_an_old_config(tmp_path):
    old = build_built_in("wespeaker-resnet", 80, {"depth": 18, "two_embedding_layers": True})
    loaded = load_published(wespeaker.read(save(tmp_path, old.state_dict()), {}))
    assert torch.equal(loaded.seg_2.weight, old.seg_2.weight)


def test_a_repacked_campplus_gets_a_warning(tmp_path):
    save(tmp_path, {"x": torch.ones(1)}, model="CAMPPlus", model_args={"embed_dim": 192})
    assert not wespeaker.read(tmp_path, {}).warnings
    torch.save({"x": torch.ones(1)}, tmp_path / "avg_model.pt")
    assert "Povey" in wespeaker.read(tmp_path, {}).warnings[0]


def test_python_tags_are_not_run(tmp_path, tensors):
    with (save(tmp_path, tensors) / "config.yaml").open("a") as file:
        file.write("gpus: !!python/tuple [0, 1]\n")
        file.write(f"hook: !!python/object/apply:os.mkdir ['{tmp_path}/ran']\n")
    assert wespeaker.read(tmp_path, {}).args["depth"] == 18
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", "config.yaml: should hold 'key: value' lines"),
        (b"model: ResNet18\nmodel_args: [80\n", "config.yaml, line 3: "),
        (b"model_args: {}\nday: 2024-13-45\n", "config.yaml: cannot be parsed"),
        (b"\x00\x01\x02\x03\x04", "config.yaml: is not a text file"),
    ],
)
def test_a_damaged_config_is_reported(tmp_path, content, expected):
    (save(tmp_path, {}) / "config.yaml").write_bytes(content)
    assert expected in refusal(wespeaker, tmp_path)
