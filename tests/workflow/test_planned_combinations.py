"""Encoders, teachers, clustered speakers and conditions together, as the plan sees them."""

import shutil

import numpy as np
import pytest
import soundfile
from projects import ROOT, all_pairs, voices, voxceleb_list
from tiny_encoders import publish

from xvecflow import InputError
from xvecflow.config.resolve import resolve_config
from xvecflow.workflow import paths
from xvecflow.workflow.plan import Invocation, Plan

PEER = str(ROOT / "tests/releases/0.1/model")
WITH_ENCODER = str(ROOT / "tests/releases/encoder-1/whisper")
ENCODER = {"kind": "encoder", "source": "whisper", "layers": [1]}
STUDENT = {"train": {"teacher": "peer"}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("combinations")
    voices(folder / "train", 2)
    for name in ("flat", "music"):
        (folder / name).mkdir()
    flat = {name: name.replace("/", "_") for name in voices(folder / "test", 2, first=50)}
    for name, copy in flat.items():
        shutil.copy(folder / "test" / name, folder / "flat" / copy)
    pairs = [(same, flat[a], flat[b]) for same, a, b in all_pairs(list(flat))]
    (folder / "flat.txt").write_text(voxceleb_list(pairs))
    soundfile.write(folder / "music/tone.wav", np.sin(np.arange(8000)) / 2, 16_000)
    publish("whisper", folder / "whisper")
    return folder


@pytest.fixture
def plan(folder, monkeypatch):
    monkeypatch.chdir(folder)

    def make(**settings):
        written = {"preset": "small", "datasets": {"train": "train", "test": "test"}} | settings
        config, _ = resolve_config(written, "my.yaml", ROOT / "config", paths.PIN)
        return Plan(config, ROOT / "config/networks", Invocation(dry_run=True))

    return make


def clustered(path):
    return {"path": path, "speakers": {"cluster": "peer"}}


@pytest.mark.parametrize(
    ("peer", "encoding"),
    [
        ({"features": ENCODER}, "float32"),
        ({"import": WITH_ENCODER}, "float32"),
        ({"features": ENCODER, "train": {"encoder": {"tune": "all"}}}, "byte"),
        ({"import": PEER}, "byte"),
    ],
)
def test_a_frozen_encoder_teaches_and_clusters_from_exact_samples(plan, peer, encoding):
    datasets = {"train": "train", "calls": clustered("flat")}
    planned = plan(datasets=datasets, models={"peer": peer, "student": STUDENT})
    model = planned.models["peer"]
    (taught,), (labelled,) = (each.stores for each in model.teachings)
    assert (taught.encoding, labelled.encoding) == (encoding, encoding)
    assert model.stores[taught.source.key] == taught


def test_chunks_suit_the_front_end_that_init_brings(plan):
    models = {
        "frozen": {},
        "peer": {"import": PEER},
        "of_peer": {"init": "peer"},
        "of_folder": {"init": PEER},
    }
    beside = plan(features=ENCODER, models=models).config.models
    assert [beside[name].egs.max_frames for name in ("frozen", "of_peer", "of_folder")] == [
        150,
        200,
        200,
    ]
    models = {"old": {"import": WITH_ENCODER}, "a": {"init": "old"}, "b": {"init": WITH_ENCODER}}
    behind = plan(models=models).config.models
    assert [behind[name].egs.max_frames for name in "ab"] == [150, 150]


@pytest.mark.parametrize(
    "tuned",
    [{"init": "frozen", "features": {"layers": [2]}}, {"init": WITH_ENCODER, "features": ENCODER}],
)
def test_an_encoder_beside_init_is_named_as_the_fault(plan, tuned):
    with pytest.raises(InputError, match=r"tuned\.features: the front end comes from its init"):
        plan(models={"frozen": {"features": ENCODER}, "tuned": tuned})


def test_only_settings_of_tuning_that_have_an_effect_retrain(plan):
    def planned(**encoder):
        return plan(features=ENCODER, train={"encoder": encoder})

    idle = planned(tune="all", cache=False, lora_rank=2)
    assert idle.trainings.keys() == planned(tune="all").trainings.keys()
    assert idle.warnings == ["models.default: train.encoder.lora_rank does nothing with tune: all."]
    others = [{"tune": "all", "lr": 0.1}, {"tune": "lora"}, {"tune": "lora", "lora_rank": 2}]
    assert (
        len({*idle.trainings, *(name for each in others for name in planned(**each).trainings)})
        == 4
    )


def test_test_speakers_in_a_clustered_dataset_are_warned_of(plan):
    datasets = {"train": "train", "calls": clustered("test"), "test": "test"}
    peer = {"import": PEER}
    (caveat,) = plan(datasets=datasets, models={"peer": peer, "new": {"data": "calls"}}).caveats
    assert "2 of its datasets' speakers" in caveat
    assert not plan(datasets=datasets, models={"peer": peer}).caveats


@pytest.mark.parametrize(("calls", "new"), [("flat", STUDENT), (clustered("flat"), {})])
def test_unlabelled_test_audio_that_is_trained_on_is_warned_of(plan, calls, new):
    settings = {
        "datasets": {"train": "train", "calls": calls, "test": "flat"},
        "trials": {"test": "flat.txt"},
    }
    models = {"peer": {"import": PEER}, "new": new}
    assert not plan(**settings, models=models).caveats
    (caveat,) = plan(
        **settings, models=models | {"new": new | {"data": ["train", "calls"]}}
    ).caveats
    assert "the audio of 'test' is also trained on" in caveat


def test_a_lone_clustered_dataset_is_trained_on_whole(plan):
    models = {"peer": {"import": PEER}, "tuned": {"init": "peer"}}
    planned = plan(datasets={"train": clustered("flat")}, models=models)
    assert (list(planned.datasets), planned.trials) == (["train"], {})


def test_a_student_of_unlabelled_audio_is_told_which_back_end_to_use(plan):
    models = {"peer": {"import": PEER}, "student": STUDENT}
    settings = {"datasets": {"train": "flat"}, "trials": {}, "models": models}
    with pytest.raises(InputError, match=r"student\.data: .* use only .backends"):
        plan(**settings)
    assert len(plan(**settings, backends={"cosine": {"kind": "cosine"}}).trainings) == 1


@pytest.mark.parametrize("kind", ["music", "babble"])
def test_a_noise_that_is_trained_on_as_another_kind_is_refused(plan, kind):
    settings = {"trials": {"test": {"conditions": "noise"}}, "conditions": {"noise": "music"}}
    with pytest.raises(InputError, match=rf"tone\.wav is also in augment\.{kind}"):
        plan(**settings, augment={kind: "music"})
    assert "test-noise" in plan(**settings, augment={kind: "music", "kinds": ["noise"]}).trials


def test_settings_of_conditions_that_no_list_names_are_warned_of(plan):
    (warning,) = plan(conditions={"snr": 0}).warnings
    assert warning.startswith("conditions: has no effect")
    assert not plan(conditions={"seconds": 1}, trials={"test": {"conditions": "short"}}).warnings
