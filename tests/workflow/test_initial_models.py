"""`init`, and the dev trials that training watches, from the config to the jobs."""

import shutil
from pathlib import Path

import pytest
from projects import QUICK, ROOT, Project, all_pairs, voices, voxceleb_list

from xvecflow.config.resolve import resolve_config
from xvecflow.errors import InputError
from xvecflow.workflow.plan import Invocation, Plan

DATA = {"datasets": {"train": "train", "dev": "dev"}}
BASE = {"network": "small", "features": {"kind": "mfcc", "num_mel_bins": 20}}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name in ("train/a/1", "train/b/1", "dev/c/1", "dev/d/1"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / f"{name}.wav").touch()
    shutil.copytree(ROOT / "tests/releases/0.1/model", tmp_path / "stored")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def trainings(models, **top):
    written = QUICK | DATA | top | {"models": models}
    config, _ = resolve_config(written, "my.yaml", ROOT / "config", Path("pin"))
    plan = Plan(config, ROOT / "config/networks", Invocation())
    return {name: model.training for name, model in plan.models.items()}


def test_network_features_and_key_follow_a_chain_of_models(folder):
    models = {"last": {"init": "tuned"}, "tuned": {"init": "base"}, "base": BASE, "other": {}}
    planned = trainings(models, network="tdnn")
    for name, init in (("last", "tuned"), ("tuned", "base")):
        assert planned[name].egs is planned["base"].egs
        assert planned[name].spec.text == planned["base"].spec.text != planned["other"].spec.text
        assert planned[name].earlier_trainings == [planned[init].finished]
    changed = trainings(models | {"base": BASE | {"train": {"seed": 1}}}, network="tdnn")
    assert [name for name in models if changed[name].name == planned[name].name] == ["other"]


def test_a_folders_key_is_its_content_and_not_its_path(folder):
    first = trainings({"m": {"init": "stored"}})["m"]
    assert (first.egs.clean[0].features.dim, first.earlier_trainings) == (4, [])
    moved = Path("stored").rename("moved")
    agreeing = {"m": {"init": "moved", "features": {"num_mel_bins": 4}}}
    assert trainings(agreeing)["m"].name == first.name
    weights = (moved / "weights.safetensors").read_bytes()
    (moved / "weights.safetensors").write_bytes(weights[:-1] + bytes([weights[-1] ^ 1]))
    assert trainings(agreeing)["m"].name != first.name


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"init": "bsae"}, "models.m.init: 'bsae' is neither .* Did you mean 'base'"),
        ({"init": "m"}, r"forms a cycle \(m -> m\)"),
        ({"init": "train"}, "train: is no model that can be imported"),
        ({"init": ["base"]}, "models.m.init: should be text"),
        ({"init": "base", "network": "tiny"}, "'tiny' is not that of its init, 'base'"),
        ({"init": "stored", "network": "tiny"}, "'tiny' is not that of its init, 'stored'"),
        ({"init": "base", "features": {"num_mel_bins": 24}}, "num_mel_bins is 24, but .* with 20"),
        ({"init": "results/systems/base"}, "this run replaces. Write 'init: base'"),
    ],
)
def test_planning_refuses(folder, model, message):
    shutil.copytree("stored", "results/systems/base")
    with pytest.raises(InputError, match=message):
        trainings({"base": BASE, "m": model})


def test_a_top_level_setting_that_no_model_could_follow_is_refused(folder):
    with pytest.raises(InputError, match=r"features\.kind is fbank, but its init"):
        trainings({"m": {"init": "stored"}}, features={"kind": "fbank"})


@pytest.mark.parametrize("file", ["weights.safetensors", "model.json", "features.json"])
def test_a_damaged_folder_is_refused(folder, file):
    path = folder / "stored" / file
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match=rf"models\.m\.init: .*{file}.* folder again\.$"):
        trainings({"m": {"init": "stored"}})


def test_a_model_is_tuned_after_its_init_and_new_dev_data_trains_neither_again(tmp_path):
    voices(tmp_path / "train", 2)
    pairs = all_pairs(voices(tmp_path / "dev", 2, 100))
    (tmp_path / "dev.txt").write_text(voxceleb_list(pairs))
    models = {"tuned": {"init": "base", "train": {"lr": 1e-9}}, "base": {}}
    config = {"trials": {"dev": "dev.txt"}, "augment": {"copies": 0}, "models": models}
    project = Project(tmp_path, QUICK | DATA | config)
    project.run("train")
    ((base,), (tuned,)) = (project.table(f"models/{m}/history.tsv") for m in ("base", "tuned"))
    assert all(0 <= float(row["dev_eer"]) <= 100 for row in (base, tuned))
    assert float(tuned["train_accuracy"]) > float(base["train_accuracy"])

    (tmp_path / "dev.txt").write_text(voxceleb_list(pairs[1:]))
    shutil.copy(tmp_path / "dev" / pairs[0][1], (tmp_path / "dev" / pairs[0][1]).with_stem("new"))
    due = project.would_run()
    assert {"resolve_trials", "compute_features"} <= due.keys()
    assert not {"open_gate", "train_network", "publish_model"} & due.keys()
