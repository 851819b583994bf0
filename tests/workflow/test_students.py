import shutil

import numpy as np
import pytest
from projects import QUICK, ROOT, Project, voices

from xvecflow.formats.xvectors import XvectorShard

TEACHER = ROOT / "tests/releases/0.1/model"


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    """A student that learns from a stored system, on a flat folder with no labels."""
    folder = tmp_path_factory.mktemp("students")
    (folder / "flat").mkdir()
    for number, name in enumerate(voices(folder / "labelled", 4)):
        shutil.copy(folder / "labelled" / name, folder / "flat" / f"{number}.wav")
    student = {
        "data": ["flat"],
        "augment": {"copies": 1, "kinds": ["babble"], "speeds": [1.1]},
        "train": {"teacher": "peer", "epochs": 8},
    }
    config = {
        "datasets": {"flat": "flat", "labelled": "labelled"},
        "trials": {},
        "models": {"peer": {"import": str(TEACHER), "data": []}, "student": student},
        "backends": {"cosine": {}},
    }
    project = Project(folder, QUICK | config)
    project.run()
    return project


def with_models(project, **models):
    return Project(project.folder, project.config | {"models": models})


def cosines(project, model):
    shards = map(XvectorShard, project.results.glob(f"work/xvectors/{model}/*-float32-*/*"))
    (layer,) = (path.stem for path in project.results.glob(f"work/extract/{model}/*"))
    vectors = next(each for each in shards if all(each.speakers)).vectors(layer)
    centred = vectors - vectors.mean(axis=0)
    units = centred / np.linalg.norm(centred, axis=1, keepdims=True)
    return (units @ units.T)[np.triu_indices(len(units), 1)]


def test_the_student_learns_which_recordings_the_teacher_finds_alike(taught):
    assert np.corrcoef(cosines(taught, "student"), cosines(taught, "peer"))[0, 1] > 0.8
    first, *_, last = taught.table("models/student/history.tsv")
    assert float(last["train_loss"]) < float(first["train_loss"]) / 2


def test_the_teacher_counts_by_its_weights_and_not_its_name(taught):
    peer, student = taught.config["models"].values()
    renamed = student | {"train": student["train"] | {"teacher": "wise"}}
    assert "train_network" not in with_models(taught, wise=peer, student=renamed).would_run()
    other = with_models(taught, wise={"data": ["labelled"]}, student=renamed)
    assert other.would_run()["train_network"] == 2


@pytest.mark.parametrize(
    ("teacher", "message"), [("pear", "no model 'pear'"), ("student", "forms a cycle")]
)
def test_a_wrong_teacher_is_named_by_a_dry_run(taught, teacher, message):
    peer = taught.config["models"]["peer"]
    project = with_models(
        taught, peer=peer, student={"data": "flat", "train": {"teacher": teacher}}
    )
    assert message in project.run("-n", succeeds=False)


def test_back_ends_that_need_labels_are_refused_before_training(taught):
    peer, student = taught.config["models"].values()
    project = with_models(taught, peer=peer | {"data": ["labelled"]}, student=student)
    project.config["backends"] = {"plda": {}}
    assert "has no labelled dataset" in project.run("-n", succeeds=False)
