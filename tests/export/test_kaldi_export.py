import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
from backend.speaker_world import make_world, train
from export.model_folders import (
    DIM,
    FEATURES,
    SPEAKERS,
    as_text,
    narrowed,
    our_model,
    our_xvectors,
    printed_vectors,
    random_features,
    relative_errors,
    write_table,
)
from features.signals import bursts
from models.example_networks import TANGLED

from xvecflow.config.features import FeatureSettings
from xvecflow.errors import InputError
from xvecflow.export.kaldi import export_kaldi
from xvecflow.features.front_end import FrontEnd
from xvecflow.models.pretrained.registry import describe_import
from xvecflow.system.importing import import_system

DROPOUTS = """
input name=feats
relu-dropout-layer name=a dim=9 dropout-proportion=0.1 dropout-per-dim=true
relu-batchnorm-dropout-layer name=b dropout-proportion=0.3 dropout-per-dim-continuous=true
linear-component name=c dim=5
renorm-component name=d
stats-layer name=stats config=mean+stddev(0:1:1:100)
affine-layer name=embedding dim=8
batchnorm-component name=norm
output-layer name=output
"""
FBANK = {"kind": "fbank", "num_mel_bins": DIM}
LEVEL = FeatureSettings(**FBANK, cmn="level", cmn_window=80)
NETWORKS = {
    "tdnn": (narrowed("tdnn"), FEATURES),
    "etdnn": (narrowed("etdnn"), FeatureSettings(**FBANK, snip_edges=True, cmn_window=50)),
    "small": (narrowed("small"), FeatureSettings(**FBANK, sample_rate=8000, frame_shift=12.5)),
    "tiny": (narrowed("tiny"), FeatureSettings(num_mel_bins=DIM, htk_compat=True, cmn_window=0)),
    "tangled": (TANGLED, FeatureSettings(num_mel_bins=DIM, vad={"enabled": False})),
    "dropouts": (DROPOUTS, FeatureSettings(kind="fbank", num_mel_bins=DIM - 1, use_energy=True)),
    "level": (narrowed("small"), LEVEL),
    "level and energy": (
        narrowed("tiny"),
        FeatureSettings(kind="fbank", num_mel_bins=DIM - 1, use_energy=True, cmn="level"),
    ),
}
MANY, FEW = [8] * 30, [3] * 4
BACKENDS = {
    "plda": (MANY, {"lda_dim": 5}),
    "shrunk": (FEW, {}),
    "whitened": (MANY, {"lda_dim": 5, "whiten": True}),
    "whitened and shrunk": (FEW, {"whiten": True}),
    "cosine": (MANY, {"kind": "cosine"}),
    "whitened cosine": (MANY, {"kind": "cosine", "whiten": True}),
    "whitened lda": (MANY, {"kind": "cosine", "whiten": True, "lda_dim": 5}),
}


def run_readme(folder, start="", stop=None):
    """Run the commands as they stand, from the first that begins with `start`."""
    commands = (folder / "README.md").read_text().split("```")[1].removeprefix("bash")
    programs = Path(__file__).resolve().parents[2] / ".kaldi" / "bin"
    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", commands[commands.index(f"\n{start}") : stop]],
        cwd=folder,
        env=os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", NETWORKS)
def test_kaldi_gives_our_xvectors_from_audio(kaldi, tmp_path, name):
    text, features = NETWORKS[name]
    model = our_model(tmp_path / "model", text, features)
    export_kaldi(model, out := tmp_path / "out")
    audio = [bursts(count, features.sample_rate, seed=1) for count in (15_000, 60_000)]
    for number, samples in enumerate(audio):
        soundfile.write(out / f"{number}.wav", samples, features.sample_rate)
    (out / "wav.scp").write_text("u0 0.wav\nu1 1.wav\n")
    run_readme(out)
    theirs = printed_vectors(kaldi("copy-vector", "ark:xvector.ark", "ark,t:-", cwd=out))
    frames = [FrontEnd(features)(samples).values for samples in audio]
    ours = our_xvectors(model, describe_import(model).layer, frames)
    np.testing.assert_array_less(relative_errors(ours, theirs), 1e-3)


@pytest.mark.parametrize("name", NETWORKS)
def test_export_and_import_change_nothing(tmp_path, name):
    model = our_model(tmp_path / "model", *NETWORKS[name])
    export_kaldi(model, tmp_path / "out")
    before, after = describe_import(model), import_system(tmp_path / "out", tmp_path / "back")
    assert after.spec.canonical() == before.spec.canonical().replace("feats", "input")
    assert (after.features, after.layer, after.warnings) == (before.features, before.layer, ())
    assert after.card.speakers == SPEAKERS
    weights = "weights.safetensors"
    assert (tmp_path / "back" / weights).read_bytes() == (model / weights).read_bytes()
    frames = random_features(5, 130)
    np.testing.assert_array_equal(
        *(our_xvectors(each, before.layer, frames) for each in (model, tmp_path / "back"))
    )


@pytest.mark.parametrize("name", BACKENDS)
def test_kaldi_gives_our_scores(kaldi, tmp_path, name):
    sizes, settings = BACKENDS[name]
    world, system = make_world(8), our_model(tmp_path / "system", DROPOUTS)
    backend = train(*world.draw(sizes), **settings)
    backend.save(system / "backend.safetensors")
    warnings = export_kaldi(system, out := tmp_path / "out")
    twice = name in ("whitened", "whitened lda")
    assert (out / "whiten.mat").exists() == bool(warnings) == twice

    vectors, _ = world.draw([2] * 3)
    write_table(out / "xvector.ark", vectors)
    (out / "trials").write_text("".join(f"u{a} u{b}\n" for a in range(6) for b in range(6)))
    run_readme(out, "ivector-subtract-global-mean")
    ours = backend.score_matrix(vectors, [1] * 6, vectors)
    np.testing.assert_allclose(np.loadtxt(out / "scores", usecols=2), ours.ravel(), atol=2e-4)
    counts, back = [1, 2, 3] * 2, describe_import(out).backend
    np.testing.assert_allclose(
        *(each.score_matrix(vectors, counts, vectors) for each in (back, backend)), atol=1e-10
    )


def test_another_transform_of_the_features_is_not_taken_for_the_level(tmp_path):
    export_kaldi(our_model(tmp_path / "model", DROPOUTS, LEVEL), out := tmp_path / "out")
    (out / "conf" / "level.mat").write_text(as_text(np.eye(DIM, 2 * DIM)))
    with pytest.raises(InputError, match=r"level\.mat: is not the matrix"):
        describe_import(out)


def test_a_cohort_is_left_out_with_a_warning(tmp_path):
    world, system = make_world(8), our_model(tmp_path / "system", DROPOUTS)
    train(*world.draw(MANY), cohort=world.draw(MANY)).save(system / "backend.safetensors")
    (warning,) = export_kaldi(system, tmp_path / "out")
    assert "S-norm" in warning
    assert warning in (tmp_path / "out" / "README.md").read_text()


@pytest.mark.parametrize(
    ("name", "features", "message"),
    [
        ("ftdnn", FEATURES, "the tdnnf-layer 'tdnnf2' cannot"),
        ("ecapa512", FEATURES, "the conv1d-layer 'conv' cannot"),
        ("tdnn-lstm", FEATURES, "the plain-blstm-layer 'lstm4' cannot"),
        ("resnet6", LEVEL, "train with 'network: tdnn', 'etdnn' or 'small'; or export .* ONNX"),
        ("tiny", FeatureSettings(kind="pcen", num_mel_bins=DIM), "of kind pcen"),
    ],
)
def test_what_kaldi_cannot_run_is_refused_by_name(tmp_path, name, features, message):
    model = our_model(tmp_path / "model", narrowed(name), features)
    with pytest.raises(InputError, match=message):
        export_kaldi(model, tmp_path / "out")
    assert list(tmp_path.iterdir()) == [model]


def test_a_folder_with_files_is_never_replaced(tmp_path, monkeypatch):
    model = our_model(tmp_path / "model", DROPOUTS)
    with pytest.raises(InputError, match="not an empty folder"):
        export_kaldi(model, tmp_path)
    assert (model / "model.json").exists()
    (empty := tmp_path / "empty").mkdir()
    monkeypatch.chdir(empty)
    export_kaldi(model, Path())
    assert Path("final.raw").exists()
