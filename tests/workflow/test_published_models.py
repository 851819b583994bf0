"""Other toolkits' models in a config, in the commands and in Python."""

import os
import shutil
from importlib import import_module

import kaldi_native_io
import numpy as np
import pytest
import soundfile
import torch
import yaml
from cli.conftest import xvecflow  # noqa: F401
from pretrained.mock_hub import MockHub
from projects import ROOT, Project, all_pairs, voices, voxceleb_list
from safetensors.numpy import load_file

from xvecflow import System
from xvecflow.config.yaml_files import merge, read_yaml
from xvecflow.features.front_end import FrontEnd
from xvecflow.models.modules.built_in import build_built_in
from xvecflow.models.pretrained.source import KALDI_FBANK

ARGS = {"depth": 18, "embedding_size": 8}
SETTINGS = {
    "model": "ResNet18",
    "model_args": {"feat_dim": 16, "embed_dim": 8, "two_emb_layer": False},
    "dataset_args": {"fbank_args": {"num_mel_bins": 16}},
}


def wespeaker_folder(folder, seed=0):
    torch.manual_seed(seed)
    network = build_built_in("wespeaker-resnet", 16, ARGS)
    folder.mkdir()
    torch.save(network.state_dict(), folder / "avg_model.pt")
    (folder / "config.yaml").write_text(yaml.safe_dump(SETTINGS))
    return network.eval()


def xvectors_of(project, model, dataset):
    table = project.results / f"xvectors/{model}/embedding/{dataset}/xvector.scp"
    reader = kaldi_native_io.SequentialFloatVectorReader(f"scp:{table}")
    return {key: np.array(vector) for key, vector in reader}


@pytest.fixture
def project(tmp_path):
    wespeaker_folder(tmp_path / "peer")
    (tmp_path / "test.txt").write_text(voxceleb_list(all_pairs(voices(tmp_path / "test", 3, 50))))
    config = {"datasets": {"test": "test"}, "trials": {"test": "test.txt"}, "shards": 1}
    return Project(tmp_path, config | {"models": {"peer": {"import": "peer"}}})


def test_a_model_on_the_hub_is_scored_by_cosine_and_stays_pinned(project, tmp_path):
    project.config["models"]["peer"]["import"] = "hf://lab/peer"
    with MockHub(tmp_path / "home") as hub:
        options = {"env": hub.environment, "stdin": None}
        commit = hub.publish("lab/peer", tmp_path / "peer")
        assert "WARNING" not in project.run(**options)
        assert read_yaml(project.results / "pinned-models.yaml")["hf://lab/peer"] == commit
        wespeaker_folder(tmp_path / "newer", seed=1)
        hub.publish("lab/peer", tmp_path / "newer")
        hub.stop()
        assert project.would_run(**options) == {}
    xvectors = xvectors_of(project, "peer", "test")
    for line in (
        (project.results / "scores/peer/embedding/cosine/test.txt").read_text().splitlines()
    ):
        *names, score = line.split()
        a, b = (xvectors[name] / np.linalg.norm(xvectors[name]) for name in names)
        assert float(score) == pytest.approx(a @ b, abs=1e-5)


def test_with_data_it_gets_back_ends_diarizes_and_is_fine_tuned(project):
    voices(project.folder / "train", 12)
    talks = {"synthetic": {"speakers": 3, "first_speaker": 80, "conversations": 2}, "diarize": True}
    more = {
        "datasets": {"train": "train", "talks": talks},
        "trials": {"dev": {"list": "test.txt", "enroll": "test", "test": "test"}},
        "backends": {"cosine": {}, "plda": {"data": "train", "lda_dim": 4, "cohort": True}},
        "fusions": {"both": ["peer", "tuned"]},
        "models": {
            "bare": {"import": "peer", "data": []},
            "tuned": {"init": "peer", "train": {"epochs": 0.5, "freeze": ["conv1", "layer[12]"]}},
        },
    }
    shipped = read_yaml(ROOT / "config/finetune.yaml")
    project.config = merge(merge(shipped | {"models": {}}, project.config), more)
    project.run()
    systems = {(row["model"], row["backend"]) for row in project.table("metrics.tsv")}
    assert systems >= {(m, b) for m in ("peer", "bare", "tuned") for b in ("cosine", "plda")}
    scores = project.results / "scores"
    centred, plain = (
        (scores / m / "embedding/cosine/test.txt").read_text() for m in ("peer", "bare")
    )
    assert centred != plain
    before, after = (
        load_file(project.results / f"models/{m}/weights.safetensors") for m in ("peer", "tuned")
    )
    same = {name: np.array_equal(before[name], after[name]) for name in before}
    assert same["module.conv1.weight"] and same["module.layer2.0.conv1.weight"]  # noqa: PT018
    assert not same["module.layer3.0.conv1.weight"]
    assert {row["model"] for row in project.table("diarization.tsv")} == {"peer", "bare", "tuned"}
    # The toolkit detects no speech, but diarization must.
    audio = next((project.results / "synthetic").rglob("*.wav"))
    samples, rate = soundfile.read(audio, dtype="float32")
    turns = System(project.folder / "peer").diarize((np.pad(samples, (3 * rate, 0)), rate))
    assert turns[0].start > 2.9
    assert project.would_run() == {}


def test_an_onnx_file_takes_its_front_end_from_the_config(project, xvecflow):  # noqa: F811
    network = wespeaker_folder(project.folder / "again")
    axes = ({0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC},)
    exported = torch.onnx.export(network, (torch.randn(2, 200, 16),), dynamic_shapes=axes)
    exported.save(project.folder / "peer.onnx")
    models = project.config["models"]
    models["file"] = {"import": "peer.onnx"}
    assert "features: {window_type: hamming}" in project.run("-n", succeeds=False)
    models["file"]["features"] = {"window_type": "hamming", "num_mel_bins": 16}
    project.run()
    ours, theirs = (xvectors_of(project, name, "test") for name in ("file", "peer"))
    np.testing.assert_allclose(list(ours.values()), list(theirs.values()), atol=1e-4)
    xvecflow(
        "import", "peer.onnx", "kept", "--features", yaml.safe_dump(models["file"]["features"])
    )
    name = next(iter(ours))
    (said,) = xvecflow("embed", "kept", f"test/{name}", "--json").json
    np.testing.assert_allclose(said["xvector"], ours[name], atol=1e-4)
    project.config["datasets"]["train"] = "test"
    models["tuned"] = {"init": "file"}
    assert "has no weights that can be trained" in project.run("-n", succeeds=False)


def test_every_command_takes_a_source(project, xvecflow, monkeypatch):  # noqa: F811
    first, second = sorted(project.folder.glob("test/*/*/*.wav"))[:2]
    network = wespeaker_folder(project.folder / "again")
    front_end = FrontEnd(
        KALDI_FBANK.model_copy(update={"window_type": "hamming", "num_mel_bins": 16})
    )
    frames = front_end(soundfile.read(first, dtype="float32")[0]).values
    expected = network(torch.from_numpy(frames)[None])[0].detach()
    with MockHub(project.folder / "home") as hub:
        hub.use_in_this_process(monkeypatch)
        commit = hub.publish("lab/peer", project.folder / "peer")
        source = "hf://lab/peer"
        assert commit in xvecflow("import", source, "kept").out
        (said,) = xvecflow("embed", source, first, "--json").json
        np.testing.assert_allclose(said["xvector"], expected, atol=1e-4)
        (verified,) = xvecflow("verify", source, first, second, "--json").json
        assert "50" in xvecflow("identify", source, "test", first).out
        assert xvecflow("diarize", source, first).out
        assert "seg_1" in xvecflow("network", source).out
        assert "only an xconfig" in xvecflow("export", source, "--kaldi", "out", status=1).err
        assert "no such model" in xvecflow("embed", "hf://lab/other", first, status=1).err
    shutil.rmtree(project.folder / "home")
    assert System("kept").verify(first, second).score == pytest.approx(verified["score"], abs=1e-6)
    assert "not an empty folder" in xvecflow("import", "peer", "kept", status=1).err
    assert (
        "only for an .onnx" in xvecflow("import", "peer", "b", "--features", "a: 1", status=1).err
    )
    assert not os.path.lexists("b")


def test_a_missing_tensor_stops_the_dry_run(project):
    tensors = torch.load(project.folder / "peer/avg_model.pt")
    del tensors["layer3.0.conv1.weight"]
    torch.save(tensors, project.folder / "peer/avg_model.pt")
    said = project.run("-n", succeeds=False)
    assert "models.peer.import" in said
    assert "lacks the tensor 'layer3.0.conv1.weight'" in said


def test_the_published_campplus_gives_its_toolkits_embeddings(
    tmp_path, speech, oracles, campplus_checkpoint
):
    for speaker in sorted((speech / "dev").iterdir())[:3]:
        (tmp_path / "test" / speaker.name).mkdir(parents=True)
        for chapter in sorted(speaker.iterdir())[:2]:
            shutil.copy(min(chapter.iterdir()), tmp_path / "test" / speaker.name)
    models = {"peer": {"import": str(campplus_checkpoint)}}
    project = Project(tmp_path, {"datasets": {"test": "test"}, "models": models, "shards": 1})
    project.run()
    assert float(project.table("metrics.tsv")[0]["eer"]) == 0
    fbank = import_module("torchaudio.compliance.kaldi").fbank
    network = import_module("speakerlab.models.campplus.DTDNN").CAMPPlus(80, 192).eval()
    network.load_state_dict(torch.load(campplus_checkpoint))
    for name, ours in xvectors_of(project, "peer", "test").items():
        samples = torch.from_numpy(soundfile.read(tmp_path / "test" / name, dtype="float32")[0])
        frames = fbank(samples[None], num_mel_bins=80, dither=0)
        theirs = network((frames - frames.mean(0))[None])[0].detach().numpy()
        assert np.linalg.norm(ours - theirs) < 1e-3 * np.linalg.norm(theirs)
