"""`import`, from the config to the jobs."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from backend.speaker_world import make_world, train
from export.model_folders import FEATURES, our_model, our_xvectors
from projects import QUICK, ROOT, Project, all_pairs, voices, voxceleb_list
from safetensors.numpy import load_file

from xvecflow.backend.evaluation import read_choice
from xvecflow.config.resolve import resolve_config
from xvecflow.errors import InputError
from xvecflow.export.kaldi import export_kaldi
from xvecflow.features.front_end import FrontEnd
from xvecflow.models.pretrained.registry import describe_import
from xvecflow.system.import_stage import import_network
from xvecflow.system.stage import choose_system
from xvecflow.workflow.plan import Invocation, Plan
from xvecflow.workflow.plan.planner import user_inputs
from xvecflow.workflow.resources.forecast import forecast
from xvecflow.workflow.resources.requests import Placement, requests
from xvecflow.workflow.stages import all_outputs, usage_flags

NETWORK = """
input name=input
relu-batchnorm-layer name=frames dim=16 input=Append(-1,0,1)
stats-layer name=stats config=mean+stddev(0:1:1:100)
relu-batchnorm-layer name=six dim=12
relu-batchnorm-layer name=seven dim=8
output-layer name=output
"""
TRAIN = {"synthetic": {"speakers": 4}}
TEST = {"synthetic": {"speakers": 4, "first_speaker": 50}}
OLD = {"import": "kaldi"}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """One system, as ours and as Kaldi's. Its layer is not the one that `auto` would take."""
    folder = tmp_path_factory.mktemp("made")
    system = our_model(folder / "ours", NETWORK)
    (system / "extract.config").write_text("output-node name=output input=seven.affine\n")
    train(*make_world(8).draw([8] * 30), lda_dim=5).save(system / "backend.safetensors")
    export_kaldi(system, folder / "kaldi")
    return folder


@pytest.fixture(autouse=True)
def folder(made, tmp_path, monkeypatch):
    shutil.copytree(made, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def plan_of(models, datasets=None, **top):
    written = {"preset": "small", "datasets": datasets or {"train": TRAIN, "test": TEST}} | top
    config, _ = resolve_config(written | {"models": models}, "my", ROOT / "config", Path("pin"))
    return Plan(config, ROOT / "config/networks", Invocation(on_cluster=True))


def systems(plan):
    return [f"{each.layer}/{each.backend}" for each in plan.models["old"].systems]


@pytest.mark.parametrize("source", ["kaldi", "ours"])
def test_a_model_keeps_its_front_end_and_layer_and_is_not_trained(source):
    plan = plan_of({"old": {"import": source}})
    assert not any((plan.trainings, plan.egs, plan.augmented, plan.warnings))
    assert {store.features for store in plan.stores.values()} == {FEATURES}
    assert systems(plan) == [f"seven.affine/{each}" for each in ("imported", "cosine", "plda")]
    assert source in user_inputs(plan)
    assert str(Path(plan.models["old"].origin.finished).parent) in all_outputs(plan)


def test_a_lone_dataset_is_all_tested_unless_something_learns_from_it():
    plan = plan_of({"old": OLD}, {"voices": TEST})
    assert (list(plan.datasets), list(plan.trials)) == (["voices"], ["voices"])
    assert systems(plan) == ["seven.affine/imported"]
    assert plan.warnings[0].endswith("these are left out: cosine, plda.")
    many = {"voices": {"synthetic": {"speakers": 40}}}
    for models in ({"old": OLD | {"data": "voices"}}, {"old": OLD, "new": {}}):
        plan = plan_of(models, many)
        assert list(plan.datasets) == ["train", "dev", "test"]
        assert plan.config.models["old"].data == ("train",)


def test_its_back_end_serves_only_its_layer_and_a_plain_cosine_the_rest():
    both = OLD | {"extract": ["six.affine", "seven.affine"]}
    plan = plan_of({"old": both | {"data": []}})
    assert systems(plan) == ["six.affine/plain", "seven.affine/imported"]
    assert "no back end for six.affine, so scores are plain cosines" in plan.warnings[-1]
    plan = plan_of({"old": OLD | {"extract": "auto"}}, backends={"plda": {}})
    assert systems(plan) == ["six.affine/plda"]
    assert "lacks seven.affine" in plan.warnings[-1]


def test_the_system_is_named_for_a_pair_that_exists():
    ours, pairs = Path("ours"), ["six/plain", "seven/imported"]
    files = [ours / "extract.config"] * 2, [ours / "backend.safetensors"] * 2
    names = ["six", "seven"], ["imported", "plain"]
    choose_system(ours / "weights.safetensors", *files, [], Path("s"), *names, pairs=pairs)
    assert read_choice(Path("s")).backend == "plain"


@pytest.mark.parametrize(
    ("model", "top", "message"),
    [
        ({"network": "tdnn"}, {}, r"models\.old\.network: cannot apply to an imported model"),
        ({"features": {"kind": "mfcc"}}, {}, r"models\.old\.features: cannot"),
        ({"train": {"device": "cpu", "epochs": 1}}, {}, r"models\.old\.train\.epochs: cannot"),
        ({"init": "ours"}, {}, r"models\.old\.init: cannot"),
        ({"import": "gone"}, {}, r"models\.old\.import: .*gone: there is no such folder"),
        ({"extract": "frames.affine"}, {}, r"models\.old\.extract: .*frames\.affine"),
        ({"data": "trian"}, {}, "Did you mean 'train'"),
        ({"data": []}, {"backends": {"plda": {}}}, r"backends\.plda: has no data"),
        ({}, {"backends": {"imported": {"kind": "plda"}}}, "Rename yours"),
        ({"import": "results/systems/old"}, {}, "this run replaces. Copy it elsewhere"),
    ],
)
def test_planning_refuses(model, top, message):
    with pytest.raises(InputError, match=message):
        plan_of({"old": OLD | model}, **top)


@pytest.mark.parametrize("file", ["kaldi/final.raw", "kaldi/plda", "ours/weights.safetensors"])
def test_a_file_cut_short_is_found_in_planning(file):
    Path(file).write_bytes(Path(file).read_bytes()[:-40])
    with pytest.raises(InputError, match=rf"models\.old\.import: .*{file}"):
        plan_of({"old": {"import": str(Path(file).parent)}})


def test_keys_follow_content_and_a_new_back_end_leaves_the_network_alone():
    def keys(source="moved"):
        imported = plan_of({"old": {"import": source}}).models["old"].origin
        return imported.name, imported.backend_content("imported")

    network, backend = keys("kaldi")
    moved = shutil.copytree("kaldi", Path("moved"), copy_function=shutil.copyfile)
    assert keys() == (network, backend)
    (moved / "mean.vec").write_text("[ 1 2 3 4 5 6 7 8 ]\n")
    assert keys()[0] == network
    assert keys()[1] != backend
    planned = describe_import(moved).model_key
    (moved / "conf" / "vad.conf").write_text("--vad-energy-threshold=3\n")
    assert keys()[0] != network
    with pytest.raises(InputError, match="has changed since this run began"):
        import_network(Path("out/finished"), moved, planned)
    assert not Path("out").exists()


def test_fine_tuning_starts_from_the_model_or_from_its_folder():
    plan = plan_of({"a": {"init": "old"}, "b": {"init": "kaldi"}, "c": {"init": "a"}, "old": OLD})
    a, b, c, old = plan.models.values()
    assert a.training is b.training
    assert a.training.earlier_trainings == [old.origin.finished]
    assert (c.settings.features, c.layers) == (FEATURES, ["seven.affine"])
    for setting in ({"features": {"low_freq": 99}}, {"network": "tiny"}):
        with pytest.raises(InputError, match="its init"):
            plan_of({"a": {"init": "kaldi"} | setting})


def test_the_forecast_the_cluster_and_the_usage_know_an_import():
    plan = plan_of({"old": OLD}, {"test": TEST})
    assert "model old: imported from" in "\n".join(forecast(plan))
    (store,), (imported,) = plan.stores, plan.imports.by_name
    names = {"model": "old", "backend": "imported", "trials": "test", "shards": "2"}
    wildcards = SimpleNamespace(store=store, imported=imported, **names)
    for rule in ("import_network", "extract_xvectors", "score_trials", "write_report"):
        asked = requests(plan, Placement(plan.config.cluster, True), rule)
        assert 1500 < asked["mem_mb"](wildcards, 1) < 4000
    usage = usage_flags(plan)
    assert f"features=results/logs/compute_features/{store}/*-of-2.log" in usage
    assert "back ends=results/logs/import_backend/old/seven.affine/imported.log" in usage
    assert not any("train_" in each or "resolve_trials" in each for each in usage)
    assert plan.import_sources == {"old": "kaldi"}


def test_a_kaldi_model_scores_diarizes_and_is_fine_tuned(tmp_path):
    pairs = all_pairs(voices(tmp_path / "voices", 2))
    Path("trials.txt").write_text(voxceleb_list(pairs))
    config = {
        "datasets": {"voices": {"path": "voices", "diarize": True}},
        "trials": {"voices": "trials.txt"},
        "augment": {"copies": 0},
        "models": {
            "old": OLD | {"data": []},
            "tuned": {"init": "old", "data": "voices", "train": {"lr": 1e-9}},
        },
    }
    project = Project(tmp_path, QUICK | config)
    scores = "results/scores/old/seven.affine/imported/voices.txt"
    project.run(scores, "results/diarization/old/voices", "train")

    def xvector(name):
        frames = FrontEnd(FEATURES)(soundfile.read(f"voices/{name}", dtype="float32")[0]).values
        return our_xvectors(Path("ours"), "seven.affine", [frames])

    enroll, test = map(xvector, pairs[0][1:])
    ((expected,),) = describe_import(Path("ours")).backend.score_matrix(enroll, [1], test)
    assert np.loadtxt(scores, usecols=2)[0] == pytest.approx(expected, abs=1e-3)
    assert any(
        "SPEAKER" in each.read_text() for each in Path("results/diarization").rglob("*.rttm")
    )
    old, tuned = (load_file(f"results/models/{m}/weights.safetensors") for m in ("old", "tuned"))
    name = next(key for key in old if key.endswith("weight") and "classifier" not in key)
    np.testing.assert_allclose(tuned[name], old[name], atol=1e-5)
    assert project.table("models/tuned/history.tsv")
