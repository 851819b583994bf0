"""What stops a run at `snakemake -n`, or at least before training."""

from pathlib import Path

import pytest
from projects import QUICK, ROOT, Project, voices

from xvecflow.config.gpu import gpu_count
from xvecflow.config.resolve import resolve_config
from xvecflow.errors import InputError
from xvecflow.workflow.plan import Invocation, Plan

DATA = {"datasets": {"train": "train", "test": "test"}}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name in ("train/a/1", "train/a/2", "train/b/1", "test/b/1", "test/c/1", "flat/1"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / f"{name}.wav").touch()
    (tmp_path / "piped").mkdir()
    (tmp_path / "piped/wav.scp").write_text("a touch ran |\n")
    (tmp_path / "bad.txt").write_text("1 b/1 b/1\n0 b/1 c/1\n2 c/1 b/1\n")
    (tmp_path / "blind.txt").write_text("b/1 c/1\n")
    (tmp_path / "others.csv").write_text("speaker,sex\nid1,F\n")
    (tmp_path / "overlap.txt").write_text("b\n")
    (tmp_path / "extract.config").write_text("output-node name=output input=tdnn6.affine\n")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def diarized(**settings):
    return {"datasets": {"train": "train", "talks": {"path": "flat", "diarize": settings}}}


def plan(config):
    resolved, _ = resolve_config(QUICK | DATA | config, "my.yaml", ROOT / "config", Path("pin"))
    return Plan(resolved, ROOT / "config/networks", Invocation())


@pytest.mark.parametrize("extract", ["tdnn6.affine", "extract.config"])
def test_a_frame_level_layer_fails_the_dry_run_in_a_few_lines(folder, extract):
    config = DATA | {"models": {"m": {"network": "etdnn", "extract": extract}}}
    output = Project(folder, config).run("-n", succeeds=False)
    assert "frame" in output
    assert "tdnn11.affine" in output
    assert "512" in output
    assert len(output.splitlines()) <= 10
    assert not (folder / "results").exists()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"network": "etdn"}, "Did you mean 'etdnn'?"),
        ({"extract": "tdnn6.afine"}, "tdnn6.affine"),
        ({"extract": "exp/extract.config"}, "exp/extract.config: "),
        ({"egs": {"min_frames": 10}}, "egs.min_frames is 10, but tiny needs 15"),
        ({"augment": {"rirs": "rooms"}}, "rooms: does not exist"),
        ({"datasets": {"train": "trian", "test": "test"}}, "datasets.train: "),
        ({"datasets": {"train": "flat", "test": "test"}}, "'1.wav' in the dataset 'train' has no"),
        ({"datasets": {"train": "piped", "test": "test"}}, "allow_commands: true"),
        ({"datasets": {"all": "train"}}, "speakers"),
        ({"metadata": "people.csv"}, "metadata: "),
        ({"metadata": "bad.txt"}, "bad.txt, line 1: no header names a column of speakers"),
        ({"metadata": "others.csv", "trials": {"test": {}}}, "like 'id1', and theirs like 'b'"),
        ({"trials": {"test": "bad.txt"}}, "bad.txt, line 3"),
        ({"trials": {"test": {"tune_on": "tset"}}}, "no trial list 'tset'. Did you mean 'test'?"),
        ({"trials": {"test": {"tune_on": True}}}, "tune_on: should be the name of one trial list"),
        ({"trials": {"test": {"list": "blind.txt", "tune_on": "test"}}}, "does not label both"),
        ({"backends": {"plda": {"adapt": "tset"}}}, "plda.adapt: there is no dataset 'tset'. Did"),
        ({"backends": {"plda": {"cohort": "trian"}}}, "cohort: there is no dataset 'trian'. Did"),
        ({"backends": {"plda": {"cohort": ["train"]}}}, "cohort: should be the name of one"),
        ({"backends": {"cosine": {"adapt": "test", "adapt_method": "plda"}}}, "no PLDA to adapt"),
        ({"backends": {"cosine": {"whiten_shrinkage": 0.5}}}, "does nothing without 'whiten'"),
        (
            {
                "datasets": {"train": "train", "flat": "flat"},
                "backends": {"cosine": {"data": "flat", "whiten": True}},
            },
            "backends.cosine.data: '1.wav' in the dataset 'flat' has no speaker",
        ),
        ({"trials": {"test": {"diarize": True}}}, "name the sides to diarize: [test]"),
        ({"trials": {"test": {"diarize": ["tset"]}}}, "should be 'enroll' or 'test'"),
        ({"trials": {"test": {"stop": "threshold"}}}, "does nothing without 'diarize'"),
        ({"trials": {"test": {"diarize": "test", "stop": "threshold"}}}, "and there is none"),
        ({"trials": {"test": {"list": "blind.txt", "assist": "bad.txt"}}}, "bad.txt, line 1"),
        ({"trials": {"test": {"enroll": "train", "test": "test"}}}, "add 'list: FILE'"),
        ({"diarization": {"shift": 2}}, "would skip speech"),
        ({"diarization": {"tune_on": "test"}}, "'test' is no dataset with 'diarize' and a"),
        (diarized(reference="bad.txt"), "bad.txt, line 1: should be 'SPEAKER"),
        (diarized(refrence="x"), "Did you mean 'reference'?"),
        (diarized(speakers="reference"), "need a 'reference'"),
        (diarized(speakers=0), "should be a number from 1"),
        (diarized(speakers="counts"), "counts: no such file"),
        ({"fusions": {"f": ["default"]}}, "fusions.f.systems: name two or more"),
        ({"fusions": {"default": ["a", "b"]}}, "a model has this name too"),
        (
            {"fusions": {"f": ["default", "default/tdnn6/plda"]}},
            "no system 'default/tdnn6/plda'. Did you mean 'default/tdnn6.affine/plda'?",
        ),
        (
            {
                "datasets": {
                    "train": {"path": "train", "exclude_speakers": "overlap.txt"},
                    "t": "test",
                }
            },
            "has only the speaker 'a'",
        ),
    ],
)
def test_planning_refuses(folder, config, message):
    with pytest.raises(InputError) as raised:
        plan(config)
    assert message in str(raised.value)
    assert not (folder / "ran").exists()


def test_speakers_in_both_training_and_evaluation_are_a_warning(folder):
    (caveat,) = plan({}).caveats
    assert "trials.test: 1 of its datasets' speakers, such as 'b'" in caveat


def test_unlabelled_audio_gets_xvectors_and_no_list(folder):
    planned = plan({"datasets": {"train": "train", "flat": "flat"}})
    assert planned.trials == {}
    assert [dataset.name for dataset in planned.models["default"].datasets] == ["flat", "train"]


@pytest.mark.skipif(gpu_count() > 0, reason="needs a machine with no GPU")
def test_a_missing_gpu_stops_a_local_run_at_once(folder):
    output = Project(folder, DATA | {"train": {"device": "cuda"}}).run(succeeds=False)
    assert "train.device is 'cuda', but this machine has no GPU" in output
    assert not (folder / "results").exists()


def test_too_much_bad_audio_stops_the_run_before_training(tmp_path):
    voices(tmp_path / "train", 2)
    for name in voices(tmp_path / "test", 3, 100)[::3]:
        (tmp_path / "test" / name).write_text("not audio")
    project = Project(tmp_path, QUICK | DATA | {"augment": {"copies": 0}})
    output = project.run(succeeds=False)
    assert "33% of the dataset 'test' is unusable" in output[-400:]
    assert len(project.table("data/test/skipped.tsv")) == 4
    assert not (project.results / "trained").exists()
    project.config["max_skipped"] = 0.5
    project.run("features")


def test_only_a_labelled_dev_list_calibrates_by_default(folder):
    def tune_on(dev):
        return plan({"trials": {"dev": {"test": "test", **dev}, "test": {}}}).tuning.tune_on

    assert tune_on({}) == {"dev": "dev", "test": "dev"}
    assert tune_on({"list": "blind.txt"}) == {}
    assert tune_on({"tune_on": False}) == {"test": "dev"}


def test_copies_are_extracted_only_on_request_and_their_absence_is_a_warning(folder):
    assert not plan({}).models["default"].copies
    asking = {"backends": {"plda": {"copies": "all"}, "cosine": {"copies": "all"}}}
    assert len(plan(asking).models["default"].copies) == 1
    warnings = plan(asking | {"augment": {"copies": 0}}).warnings
    assert "backends.plda.copies: the model 'default' makes no such copies" in warnings[0]


def test_centring_on_a_dataset_or_joining_it_keeps_its_list(folder):
    assert list(plan({"backends": {"plda": {"center": "test"}}}).trials) == ["test"]
    assert list(plan({"datasets": DATA["datasets"] | {"long": {"from": "test"}}}).trials) == [
        "test",
        "long",
    ]


def test_speakers_excluded_from_a_derived_dataset_are_not_augmented_or_heard(folder):
    (folder / "train/z").mkdir()
    (folder / "train/z/1.wav").touch()
    datasets = {"all": "train", "train": {"from": "all", "exclude_speakers": "overlap.txt"}}
    (copies,) = plan({"datasets": datasets}).augmented.values()
    assert copies.excluded == ["b"]


@pytest.mark.parametrize(
    ("test", "message"),
    [
        (
            {"from": "whole", "exclude_speakers": "out.txt"},
            "line 1: 'voice101/session0/voice101-0-0.wav' is not in the dataset 'test'",
        ),
        ({"from": ["whole", "twin"]}, "is in more than one of the datasets that it joins"),
    ],
)
def test_ids_that_a_derived_dataset_lacks_or_repeats_stop_the_run(tmp_path, test, message):
    voices(tmp_path / "train", 2)
    voices(tmp_path / "twin", 1, 100)
    ids = voices(tmp_path / "whole", 2, 100)
    (tmp_path / "out.txt").write_text("voice101\n")
    (tmp_path / "list.txt").write_text(f"0 {ids[0]} {ids[4]}\n1 {ids[0]} {ids[1]}\n")
    datasets = {"train": "train", "whole": "whole", "twin": "twin", "test": test}
    project = Project(tmp_path, QUICK | {"datasets": datasets, "trials": {"test": "list.txt"}})
    targets = ("results/work/trials/test.safetensors", "results/data/test/utterances.tsv")
    assert message in project.run(*targets, succeeds=False)[-500:]


def test_int8_extraction_is_checked_and_needs_no_gpu(folder, monkeypatch):
    monkeypatch.setattr("xvecflow.config.cpu.cpu_flags", lambda: frozenset(["avx_vnni"]))
    tdnn, resnet = ({"extract_precision": "int8", "network": each} for each in ("tdnn", "resnet6"))
    assert "int8" not in " ".join(plan(tdnn).warnings)
    assert "int8 covers only 0%" in " ".join(plan(resnet).warnings)
    (model,) = plan(tdnn | {"train": {"device": "auto"}}).models.values()
    assert model.extraction_settings.device == "cpu"
    monkeypatch.setattr("xvecflow.extraction.int8_checks.find_spec", lambda name: name != "onnx")
    with pytest.raises(InputError, match=r"extract_precision: .* pip install onnx"):
        plan(tdnn)
    small = {"channels": 8, "pooled_channels": 8}
    ecapa = tdnn | {"network": "wespeaker-ecapa", "network_args": small}
    assert "int8" not in " ".join(plan(ecapa).warnings)
    with pytest.raises(InputError, match="no int8 form, since the x-vector is taken from inside"):
        plan(ecapa | {"extract": "pool"})


def test_a_decay_meant_for_muon_and_a_cohort_of_trial_speakers_are_warned_of(folder):
    sgd = {"preset": "small", "train": {"optimizer": "sgd"}}
    assert "weight_decay is 0.15, which keeps sgd" in " ".join(plan(sgd).warnings)
    datasets = {"train": {"path": "train"}, "test": "others"}
    for name in ("c/1", "d/1"):
        (folder / "others" / name).parent.mkdir(parents=True)
        (folder / "others" / f"{name}.wav").touch()
    cohort = {"datasets": datasets, "backends": {"cosine": {"cohort": "test"}}}
    assert "are also in a cohort" in " ".join(plan(cohort).caveats)


@pytest.mark.parametrize(
    ("features", "colouring"),
    [({"cmn": "level"}, 4), ({}, 0), ({"cmn_window": 0}, 4), ({"kind": "mfcc"}, 0)],
)
def test_only_features_that_keep_a_microphones_response_are_coloured(folder, features, colouring):
    (training,) = plan({"features": features, "train": {"colouring": 4}}).trainings.values()
    assert training.settings.colouring == colouring


def test_the_analysis_follows_what_metadata_and_a_datasets_columns_say(folder):
    def planned(table, metadata="speaker,sex\nb,F\n"):
        (folder / "test.csv").write_text(table)
        (folder / "people.csv").write_text(metadata)
        datasets = {"train": "train", "test": "test.csv"}
        return plan({"datasets": datasets, "trials": {"test": {}}, "metadata": "people.csv"})

    table = "path,speaker,device\ntest/b/1.wav,b,phone\ntest/c/1.wav,c,mic\n"
    first = planned(table)
    assert any("lacks 1 of the 2 speakers" in each and "'c'" in each for each in first.warnings)
    assert planned(table.replace(",", ";")).analysis.key == first.analysis.key
    assert planned(table, "speaker,sex\nb,M\n").analysis.key != first.analysis.key
    edited = planned(table.replace("mic", "phone"))
    assert edited.analysis.key != first.analysis.key
    assert edited.stores.keys() == first.stores.keys()
