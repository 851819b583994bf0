"""SpeechBrain's folders, against its `EncoderClassifier`."""

import sys

import numpy as np
import pytest
import torch
from pretrained.toolkits import (
    assert_found_without_torch,
    assert_same_embeddings,
    refusal,
    settle,
    voices,
)

from xvecflow.errors import InputError
from xvecflow.features.front_end import FrontEnd
from xvecflow.models.pretrained import speechbrain

HYPERPARAMS = """\
n_mels: {n_mels}
pretrained_path: speechbrain/spkrec
compute_features: !new:speechbrain.lobes.features.Fbank
    n_mels: !ref <n_mels>
    {fbank}
mean_var_norm: !new:speechbrain.processing.features.InputNormalization
    norm_type: sentence
    std_norm: False
embedding_model: !new:speechbrain.lobes.models.{model}
classifier: !new:speechbrain.lobes.models.ECAPA_TDNN.Classifier
    input_size: 192
mean_var_norm_emb: !new:speechbrain.processing.features.InputNormalization
    norm_type: global
label_encoder: !new:speechbrain.dataio.encoder.CategoricalEncoder
modules:
    compute_features: !ref <compute_features>
    mean_var_norm: !ref <mean_var_norm>
    embedding_model: !ref <embedding_model>
    classifier: !ref <classifier>
pretrainer: !new:speechbrain.utils.parameter_transfer.Pretrainer
    loadables:
        embedding_model: !ref <embedding_model>
    paths:
        embedding_model: !ref <pretrained_path>/embedding_model.ckpt
"""
ECAPA = """ECAPA_TDNN.ECAPA_TDNN
    input_size: !ref <n_mels>
    channels: [1024, 1024, 1024, 1024, 3072]
    kernel_sizes: [5, 3, 3, 3, 1]
    dilations: [1, 2, 3, 4, 1]
    attention_channels: 128
    lin_neurons: 192"""
UNUSUAL_ECAPA = """ECAPA_TDNN.ECAPA_TDNN
    input_size: !ref <n_mels>
    channels: [!ref <n_mels>, 64, 64, 96]
    kernel_sizes: [3, 5, 3, 3]
    dilations: [2, 1, 3, 2]
    groups: [1, 2, 4, 7, 2]
    res2net_scale: 4
    se_channels: 16
    global_context: False
    dropout: 0.1
    activation: !name:torch.nn.LeakyReLU"""
XVECTOR = """Xvector.Xvector
    in_channels: !ref <n_mels>
    activation: !name:torch.nn.LeakyReLU
    tdnn_blocks: 5
    tdnn_channels: [512, 512, 512, 512, 1500]
    tdnn_kernel_sizes: [5, 3, 3, 1, 1]
    tdnn_dilations: [1, 2, 3, 1, 1]
    lin_neurons: 512"""
UNUSUAL_XVECTOR = """Xvector.Xvector
    activation: !name:torch.nn.ReLU
    tdnn_blocks: 3"""
TELEPHONE = "sample_rate: 8000, n_fft: 256, win_length: 32, hop_length: 8, f_min: 60, f_max: 3700"


def save(folder, model=ECAPA, n_mels=80, fbank=""):
    text = HYPERPARAMS.format(model=model, n_mels=n_mels, fbank=fbank.replace(", ", "\n    "))
    (folder / "hyperparams.yaml").write_text(text)
    torch.save({"weight": torch.ones(1)}, folder / "embedding_model.ckpt")
    return folder


def edit(folder, old, new):
    text = (folder / "hyperparams.yaml").read_text()
    assert old in text
    (folder / "hyperparams.yaml").write_text(text.replace(old, new, 1))


@pytest.fixture
def load_theirs(oracles):
    from hyperpyyaml import load_hyperpyyaml
    from speechbrain.utils.importutils import LazyModule

    yield lambda folder: load_hyperpyyaml((folder / "hyperparams.yaml").read_text())
    # These raise ImportError in any code that looks through all modules, as Hypothesis does.
    for name, module in list(sys.modules.items()):
        if issubclass(type(module), LazyModule):
            del sys.modules[name]


@pytest.mark.parametrize(
    "settings",
    [(ECAPA, 80), (XVECTOR, 24), (UNUSUAL_ECAPA, 32, TELEPHONE), (UNUSUAL_XVECTOR, 40)],
    ids=["ecapa", "xvector", "unusual-ecapa", "unusual-xvector"],
)
def test_embeddings_are_speechbrains(load_theirs, speech, tmp_path, settings):
    from speechbrain.inference.classifiers import EncoderClassifier

    torch.manual_seed(0)
    parts = load_theirs(save(tmp_path, *settings))

    def front_end(clip):
        return parts["mean_var_norm"](parts["compute_features"](clip[None]), torch.ones(1))[0]

    model = settle(parts["embedding_model"], front_end, speech)
    torch.save(model.state_dict(), tmp_path / "embedding_model.ckpt")
    theirs = EncoderClassifier.from_hparams(
        str(tmp_path), overrides={"pretrained_path": str(tmp_path)}, run_opts={"device": "cpu"}
    )
    assert_same_embeddings(speechbrain.read(tmp_path, {}), theirs.encode_batch, voices(speech))


@pytest.mark.parametrize(
    "fbank", ["", TELEPHONE, "win_length: 12.5625, n_fft: 201", "n_fft: 160, win_length: 10"]
)
def test_filterbanks_are_speechbrains(load_theirs, speech, tmp_path, fbank):
    theirs = load_theirs(save(tmp_path, XVECTOR, 24, fbank))["compute_features"]
    ours = FrontEnd(speechbrain.read(tmp_path, {}).features)
    (voice,) = voices(speech, [5])
    # Silence reaches the floor of 80 dB below the peak, and the whole spans several blocks.
    long = torch.cat([voice, torch.zeros(8000), voice.repeat(4)])
    for samples in (long, torch.zeros(900), *(voice[:size] for size in (1, 159, 160, 161, 1640))):
        expected = theirs(samples[None])[0].numpy()
        np.testing.assert_allclose(ours.frames(samples.numpy()), expected, atol=5e-3, strict=True)


def test_the_folder_is_found_from_any_of_its_paths(tmp_path):
    expected = (save(tmp_path) / "hyperparams.yaml", tmp_path / "embedding_model.ckpt")
    for path in (tmp_path, *expected):
        assert speechbrain.files(path) == expected
    assert_found_without_torch(speechbrain, tmp_path)


def test_the_checkpoint_that_the_pretrainer_names_is_used(tmp_path):
    edit(save(tmp_path), "/embedding_model.ckpt", "/best.ckpt")
    (tmp_path / "best.ckpt").touch()
    assert speechbrain.files(tmp_path)[1] == tmp_path / "best.ckpt"


@pytest.mark.parametrize("name", ["hyperparams.yaml", "embedding_model.ckpt"])
def test_a_missing_file_is_named(tmp_path, name):
    (save(tmp_path) / "mean_var_norm_emb.ckpt").touch()
    (tmp_path / name).unlink()
    with pytest.raises(InputError, match=f"{name}: is missing"):
        speechbrain.files(tmp_path)
    # SpeechBrain's savedir holds links into a cache, which do not travel with it.
    (tmp_path / name).symlink_to(tmp_path / "cache" / name)
    with pytest.raises(InputError, match=f"{name}: is a link to a file that is gone"):
        speechbrain.files(tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("ECAPA_TDNN.ECAPA_TDNN", "ResNet.ResNet", "models.ResNet.ResNet is not supported"),
        ("\nembedding_model:", "\nencoder:", "refers to <embedding_model>, which has no value"),
        ("features.Fbank", "features.MFCC", "compute_features: speechbrain.lobes.features.MFCC"),
        ("!ref <mean_var_norm>", "!new:torch.nn.Identity", "modules.mean_var_norm: torch.nn."),
        ("!ref <mean_var_norm>", "!ref <mean_var_norm_emb>", "norm_type: 'global' is not"),
        ("    std_norm: False\n", "", "std_norm: True, the toolkit's default, is not supported"),
        ("deltas: False", "deltas: True", "compute_features.deltas: True is not supported"),
        ("deltas: False", "filter_shape: gaussian", "filter_shape: 'gaussian' is not supported"),
        ("deltas: False", "n_fft: 512", "n_fft: 512 is not supported, only the window's 400"),
        ("deltas: False", "hop_length: 10.05", "hop_length: 10.05 ms is no whole number"),
        ("deltas: False", "f_max: 9000", "its front end cannot be computed"),
        ("deltas: False", "top_db: 60", "compute_features.top_db: is not supported"),
        ("n_mels: 80", "n_mels: !ref <n_mels>", "refers to <n_mels>, which has no value"),
        ("input_size: !ref <n_mels>", "input_size: 40", "input_size: is 40, but n_mels is 80"),
        ("lin_neurons: 192", "lin_neurons: !ref <n_mels> * 2", "not !ref <n_mels> * 2"),
        ("lin_neurons: 192", "activation: !name:torch.nn.GELU", "!name:torch.nn.GELU is not"),
        ("[5, 3, 3, 3, 1]", "[5, 3, 3, 1]", "channels has 5, kernel_sizes has 4"),
        ("n_mels: 80", "n_mels: 80", "lacks the tensor 'blocks.0.conv.conv.weight'"),
    ],
)
def test_what_cannot_be_matched_is_refused_by_name(tmp_path, old, new, expected):
    edit(save(tmp_path, fbank="deltas: False"), old, new)
    message = refusal(speechbrain, tmp_path)
    assert expected in message
    assert message.startswith(str(tmp_path))


def test_nothing_in_the_yaml_is_run(tmp_path):
    calls = f"a: !apply:os.mkdir ['{tmp_path}/ran']\nb: !include:absent.yaml\nmodules:"
    edit(save(tmp_path), "modules:", calls)
    assert speechbrain.read(tmp_path, {}).network == "speechbrain-ecapa"
    assert not (tmp_path / "ran").exists()
