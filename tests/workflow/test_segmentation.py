"""A segmentation model in the workflow: one cached stage, for RTTM, trials and the system."""

import shutil

import numpy as np
import pytest
import soundfile
import torch
import yaml
from diarization.segmenters import loudness_onnx, tiny_network
from pretrained.mock_hub import MockHub
from projects import QUICK, Project, voices

from xvecflow import InputError, System
from xvecflow.formats.rttm import Turn, read_rttm
from xvecflow.formats.scores import UNSCORED, read_scores
from xvecflow.metrics.der import compare
from xvecflow.workflow.unused import find_unused

RATE = 16000


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """Each talk has a voice from 1 s on, and another after a pause. The model hears loudness."""
    folder = tmp_path_factory.mktemp("segmentation")
    voices(folder / "train", 4)
    # Voices that it was trained on, which are all that so small a network tells apart.
    people = voices(folder / "people", 2, 0)
    ann, bob = people[0], people[len(people) // 2]
    (folder / "talks").mkdir()
    spoken = [np.resize(soundfile.read(folder / "people" / x)[0], 5 * RATE) for x in (ann, bob)]
    # Digital silence would drag down the sliding mean of the speech beside it.
    hum = np.random.default_rng(0).normal(0, 0.001, RATE)
    talk = np.r_[hum, spoken[0], hum, hum, spoken[1]]
    soundfile.write(folder / "talks/both.wav", talk, RATE)
    soundfile.write(folder / "talks/bob.wav", talk[7 * RATE :], RATE)
    soundfile.write(folder / "talks/faint.wav", talk / 200, RATE)
    bursts = np.random.default_rng(0).normal(0, 0.1, 6 * RATE) * (np.arange(6 * RATE) // 8000 % 2)
    soundfile.write(folder / "talks/noise.wav", bursts, RATE)
    (folder / "talks/broken.wav").write_bytes(b"no audio")
    line = "SPEAKER {} 1 {} 5 <NA> <NA> {} <NA> <NA>\n".format
    reference = line("both", 1, "a") + line("both", 8, "b") + line("bob", 1, "b")
    (folder / "talks/reference.rttm").write_text(reference)
    (folder / "multi.txt").write_text(f"1 {ann} both.wav\n0 {ann} bob.wav\n0 {ann} faint.wav\n")
    (folder / "marks.tsv").write_text("a both.wav 2 5\nb both.wav 9 12\nnobody faint.wav 2 4\n")
    (folder / "assist.txt").write_text(f"1 a {ann}\n0 b {ann}\n0 nobody {ann}\n")
    (folder / "model.onnx").write_bytes(loudness_onnx())
    config = {
        "datasets": {
            "train": "train",
            "people": "people",
            "talks": {"path": "talks", "diarize": True},
        },
        "trials": {
            "multi": {"list": "multi.txt", "enroll": "people", "test": "talks", "diarize": "test"},
            "assist": {
                "list": "assist.txt",
                "enroll": "talks",
                "test": "people",
                "assist": "marks.tsv",
            },
        },
        "train": QUICK["train"] | {"epochs": 10},
        "max_skipped": 0.5,
        "augment": {"copies": 0, "speeds": []},
        "egs": {"min_frames": 40, "max_frames": 40},
        "backends": {"cosine": {"kind": "cosine"}},
        "diarization": {"segmentation": "model.onnx", "tune_on": "talks"},
    }
    project = Project(folder, QUICK | config)
    project.run()
    return project


def varied(project, segmentation, **more):
    diarization = project.config["diarization"] | {"segmentation": segmentation}
    return Project(project.folder, project.config | {"diarization": diarization} | more)


def test_the_model_decides_what_is_speech_in_rttm_and_in_trials(finished):
    turns = read_rttm(finished.results / "diarization/default/talks/both.rttm")["both"]
    errors = compare([Turn(1, 6, "a"), Turn(8, 13, "b")], turns).errors
    assert errors.wrong < 0.5
    for name in ("faint", "broken", "noise"):
        assert (finished.results / f"diarization/default/talks/{name}.rttm").read_text() == ""
    for trials in ("multi", "assist"):
        (file,) = finished.results.glob(f"scores/default/*/cosine/{trials}.txt")
        target, other, silent = read_scores(file)
        assert target > other > silent == UNSCORED
    assert [path.name for path in find_unused(finished.folder)] == ["checkpoints"]


def test_a_moved_system_diarizes_as_the_workflow_did(finished, tmp_path):
    shutil.copytree(finished.results / "systems/default", tmp_path / "moved")
    assert (tmp_path / "moved/segmentation.onnx").read_bytes() == loudness_onnx()
    found = System(tmp_path / "moved").diarize(finished.folder / "talks/both.wav")
    written = read_rttm(finished.results / "diarization/default/talks/both.rttm")["both"]
    assert np.array([x[:2] for x in found]) == pytest.approx(
        np.array([x[:2] for x in written]), abs=0.002
    )
    with pytest.raises(InputError, match="no speech"):
        System(tmp_path / "moved").diarize(finished.folder / "talks/faint.wav")


def test_only_a_models_content_reruns_anything_and_all_models_share_its_output(finished):
    (finished.folder / "renamed.onnx").write_bytes(loudness_onnx())
    assert varied(finished, "renamed.onnx").would_run() == {}
    models = {"default": {}, "other": {"features": {"num_mel_bins": 20}}}
    due = varied(finished, "model.onnx", models=models).would_run()
    assert (due["diarize_shard"], "segment_shard" in due) == (1, False)
    torch.save(tiny_network().state_dict(), finished.folder / "other.bin")
    due = varied(finished, "other.bin").would_run()
    assert {"segment_shard", "diarize_shard", "write_rttm", "score_diarized"} <= due.keys()
    assert not {"compute_features", "train_network", "extract_xvectors", "train_backend"} & set(due)


def test_a_dry_run_reports_a_faulty_model(finished):
    (finished.folder / "wrong.onnx").write_bytes(loudness_onnx(classes=3))
    for source, cause in (("absent", "no such file"), ("wrong.onnx", "gives [1, 589, 3]")):
        output = varied(finished, source).run("-n", succeeds=False)
        assert "Error: diarization.segmentation: " in output
        assert f"{source}: {cause}" in output


def test_a_model_on_the_hub_stays_at_its_first_commit(finished, tmp_path):
    project = varied(finished, "hf://lab/segmentation")
    with MockHub(tmp_path) as hub:
        first = hub.publish("lab/segmentation", {"model.onnx": loudness_onnx()})
        project.run(env=hub.environment)
        hub.publish("lab/segmentation", {"model.onnx": loudness_onnx(least=0.1)})
        assert project.would_run(env=hub.environment) == {}
    pins = yaml.safe_load((project.results / "pinned-models.yaml").read_text())
    assert pins["hf://lab/segmentation"] == first
