"""Speech detection as a stage of its own, and marks in its place."""

import numpy as np
import pytest
import soundfile
from projects import QUICK, Project, voices

from xvecflow import InputError, System
from xvecflow.features.store import Shard

RATE = 16000


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """Every file has 1.5 s of voice, and then 2 s of loud noise."""
    folder = tmp_path_factory.mktemp("detection")
    noise = np.random.default_rng(0).normal(0, 0.05, 2 * RATE)
    for name, first in (("train", 0), ("test", 50)):
        for file in voices(folder / name, 4, first):
            samples, _ = soundfile.read(folder / name / file)
            soundfile.write(folder / name / file, np.r_[samples[: 3 * RATE // 2], noise], RATE)
    soundfile.write(folder / name / file.replace(".wav", "-noise.wav"), noise, RATE)
    config = {
        "datasets": {"train": "train", "test": "test"},
        "features": {"vad": {"kind": "silero"}},
        "augment": {"copies": 1, "speeds": [0.5]},
        "egs": {"min_frames": 40, "max_frames": 40},
        "models": {"a": {}, "b": {"features": {"num_mel_bins": 20, "frame_shift": 20}}},
    }
    project = Project(folder, QUICK | config)
    project.run()
    return project


def frames_in(project, pattern):
    shards = [Shard(path) for path in project.results.glob(f"features/{pattern}/*.feats")]
    assert shards
    return np.concatenate([each.frames for each in shards])


def test_one_detection_serves_every_front_end_and_copy(finished):
    assert len(list(finished.results.glob("work/detected/*"))) == 2
    clean = frames_in(finished, "fbank32-byte-*")
    assert 140 < np.median(clean) < 200
    assert clean.max() < 300
    assert (abs(2 * frames_in(finished, "fbank20-byte-*") - clean) <= 3).all()
    # A corrupted copy, and at half the speed a clean and a corrupted one.
    copies = frames_in(finished, "fbank32-augmented-*").reshape(-1, 3)
    assert (abs(copies - np.outer(clean, [1, 2, 2])) <= 3).all()
    (skipped,) = finished.table("data/test/skipped.tsv")
    assert skipped["reason"].startswith("no speech")
    third = finished.config["models"] | {"c": {"features": {"kind": "mfcc"}}}
    due = Project(finished.folder, finished.config | {"models": third}).would_run()
    assert due["compute_speech_features"] == 2
    assert "detect_speech" not in due


def test_the_system_detects_speech_as_the_workflow_did(finished):
    system = System(finished.results / "systems/a")
    choice = next(
        r for r in finished.table("metrics.tsv") if r["model"] == "a" and r["chosen"] == "yes"
    )
    scores = finished.results / f"scores/a/{choice['layer']}/{choice['backend']}/test.txt"
    *names, score = scores.read_text().splitlines()[0].split()
    files = [finished.folder / "test" / name for name in names]
    assert system.verify(*files).score == pytest.approx(float(score), abs=1e-3)
    with pytest.raises(InputError, match="no speech"):
        system.verify(files[0], next(finished.folder.rglob("*-noise.wav")))


def test_marks_stand_in_for_the_detector(finished):
    files = sorted((finished.folder / "test").rglob("*.wav"))
    names = [path.relative_to(finished.folder / "test").with_suffix("") for path in files]
    marks = finished.folder / "marks"
    marks.write_text("".join(f"u {name} 0.5 1.25\n" for name in names[1:]))
    datasets = {"train": "train", "test": {"path": "test", "speech": "marks"}}
    project = Project(
        finished.folder, finished.config | {"datasets": datasets, "models": {"a": {}}}
    )
    before = set(project.results.glob("features/*"))
    assert "train_network" not in project.would_run()
    project.run("features")
    (store,) = set(project.results.glob("features/*")) - before
    assert frames_in(project, store.name).tolist() == [75] * len(names[1:])
    marks.write_text(marks.read_text().replace("1.25", "1.5"))
    assert project.would_run("features")["detect_speech"] == 1
    unmarked = project.config | {"datasets": datasets | {"unmarked": "test"}}
    assert Project(project.folder, unmarked).would_run("features")["detect_speech"] == 1
    marks.write_text("u a 1\n")
    assert "datasets.test.speech: " in project.run("-n", succeeds=False)
