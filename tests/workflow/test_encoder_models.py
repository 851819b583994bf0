"""Models with a pretrained encoder, through Snakemake and then as systems."""

import json
import shutil
from pathlib import Path

import kaldi_native_io
import numpy as np
import onnxruntime
import pytest
import soundfile
from pretrained.mock_hub import MockHub
from projects import QUICK, ROOT, Project, voices
from safetensors.numpy import load_file
from tiny_encoders import publish

from xvecflow import InputError, System
from xvecflow.config.resolve import resolve_config
from xvecflow.export.onnx import export_onnx
from xvecflow.workflow import paths
from xvecflow.workflow.plan import Invocation, Plan
from xvecflow.workflow.resources.forecast import disk_items
from xvecflow.workflow.resources.sizes import Sizes

FEATURES = {"kind": "encoder", "source": "whisper", "layers": [1, 2], "window_frames": 30}
TABLE = "results/xvectors/frozen/embedding/test/xvector.ark"
MODELS = {"frozen": {}, "tuned": {"init": "frozen", "train": {"encoder": {"tune": "lora"}}}}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoders")
    voices(folder / "train", 4)
    voices(folder / "test", 2, first=50)
    publish("whisper", folder / "whisper")
    config = {
        "datasets": {"train": "train", "test": "test"},
        "features": FEATURES | {"vad": {"enabled": False}},
        "backends": {"cosine": {}},
        "models": MODELS,
    }
    project = Project(folder, QUICK | config)
    project.run(TABLE, "results/systems/frozen", "results/models/tuned/weights.safetensors")
    return project


@pytest.fixture
def plan(finished, monkeypatch):
    monkeypatch.chdir(finished.folder)

    def make(**changes):
        config, _ = resolve_config(finished.config | changes, "my.yaml", ROOT / "config", paths.PIN)
        return Plan(config, ROOT / "config/networks", Invocation(dry_run=True))

    return make


def test_only_lora_changes_the_encoder_and_only_its_queries_and_values(finished):
    published = load_file(finished.folder / "whisper/model.safetensors")
    changed = {}
    for model in MODELS:
        stored = load_file(finished.results / f"models/{model}/weights.safetensors")
        own = {k.removeprefix("encoder.backbone."): v for k, v in stored.items() if "backbone" in k}
        changed[model] = {k for k, v in own.items() if (v != published[f"model.encoder.{k}"]).any()}
        assert stored["layer_weights"].all()
    adapted = {f"layers.{n}.self_attn.{each}_proj.weight" for n in (0, 1) for each in "qv"}
    assert changed == {"frozen": set(), "tuned": adapted}


def test_the_system_and_its_onnx_file_give_the_xvectors_without_the_source(finished, tmp_path):
    system = shutil.copytree(finished.results / "systems/frozen", tmp_path / "system")
    table = finished.folder / TABLE
    with kaldi_native_io.SequentialFloatVectorReader(f"ark:{table}") as reader:
        name, expected = next((name, np.array(vector)) for name, vector in reader)
    audio = finished.folder / "test" / name
    source = (finished.folder / "whisper").rename(finished.folder / "away")
    try:
        np.testing.assert_allclose(System(system).embed(audio), expected, atol=1e-4)
        export_onnx(system, tmp_path / "model.onnx")
    finally:
        source.rename(finished.folder / "whisper")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    ((found,),) = session.run(None, {"samples": soundfile.read(audio, dtype="float32")[0][None]})
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_other_heads_and_training_share_the_cache_and_the_plan_counts_it(plan):
    before = plan()
    others = plan(models={"a": {"network": "ecapa512"}, "b": {"train": {"lr": 0.1}}})
    assert len(others.trainings) == 2
    assert others.encoded.keys() == before.encoded.keys()
    fewer = plan(features=FEATURES | {"layers": [1], "vad": {"enabled": False}})
    assert fewer.encoded.keys().isdisjoint(before.encoded)
    assert fewer.stores.keys() == before.stores.keys()
    assert not plan(train={"encoder": {"cache": False}}).encoded
    rounded = plan(train={"cpu_precision": "bfloat16"}).encoded
    assert rounded.keys().isdisjoint(before.encoded)
    assert all("bfloat16" in " ".join(each.flags) for each in rounded.values())

    items = [each for each in disk_items(before, Sizes(before)) if each.stage == "encoder"]
    written = sum(each.stat().st_size for each in Path("results").glob("*/*-encoded-*/*"))
    assert sum(each.size for each in items) == pytest.approx(written, rel=0.1)


@pytest.mark.parametrize("preset", ["small", "full", "kaldi"])
def test_every_preset_gives_a_light_head_and_chunks_of_two_to_three_seconds(plan, preset):
    models = plan(preset=preset, models=MODELS | {"plain": {"features": {"kind": "fbank"}}}).models
    for name in MODELS:
        settings = models[name].settings
        assert (settings.network, settings.features.frame_shift) == ("mhfa", 20)
        assert (settings.egs.min_frames, settings.egs.max_frames) == (100, 150)
        assert not settings.egs.min_utterance_frames
    assert models["plain"].settings.network != "mhfa"


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({"layers": [4]}, r"features\.layers: whisper has no layer 4\. Choose from 0 to 3"),
        ({"sample_rate": 8000}, r"features\.sample_rate: is 8000, but whisper takes 16000"),
        ({"window_frames": 201}, r"features\.window_frames: .* at most 200"),
        ({"source": "nowhere"}, r"features\.source: there is no .*config\.json"),
        ({"source": "bert"}, r"features\.source: .* model_type bert is not supported"),
        ({"source": None}, "needs a source"),
        ({"kind": "fbank"}, "is for an encoder, not fbank"),
    ],
)
def test_mistakes_are_reported_by_the_plan(finished, plan, features, message):
    (finished.folder / "bert").mkdir(exist_ok=True)
    (finished.folder / "bert/config.json").write_text(json.dumps({"model_type": "bert"}))
    with pytest.raises(InputError, match=message):
        plan(features=FEATURES | features)


def test_a_system_folder_can_be_tuned_and_other_models_cannot(finished, plan, tmp_path):
    system = shutil.copytree(finished.results / "systems/frozen", tmp_path / "system")
    tuned = {"init": str(system), "train": {"encoder": {"tune": "all"}}}
    spec = plan(features=None, models={"tuned": tuned}).networks["tuned"]
    assert spec.canonical() == plan().networks["frozen"].canonical()
    with pytest.raises(InputError, match="has no encoder to tune"):
        plan(features=None, models={"plain": {"train": tuned["train"]}})


def test_an_encoder_comes_from_the_hub_and_other_models_are_not_fetched(
    finished, plan, tmp_path, monkeypatch
):
    files = {each.name: each.read_bytes() for each in (finished.folder / "whisper").iterdir()}
    with MockHub(tmp_path) as hub:
        hub.use_in_this_process(monkeypatch)
        hub.publish("lab/whisper", files)
        hub.publish("lab/bert", files | {"config.json": b'{"model_type": "bert"}'})
        fetched = plan(features=finished.config["features"] | {"source": "hf://lab/whisper"})
        with pytest.raises(InputError, match="hf://lab/bert: the model_type bert"):
            plan(features=FEATURES | {"source": "hf://lab/bert"})
    assert fetched.encoded.keys() == plan().encoded.keys()
    assert "hf://lab/whisper" in fetched.imports.pins.commits
    assert len(list(tmp_path.rglob("model.safetensors"))) == 1


def test_the_plan_says_that_transformers_is_missing(plan, monkeypatch):
    monkeypatch.setattr("xvecflow.models.encoders.description.find_spec", lambda _: None)
    with pytest.raises(InputError, match="pip install transformers"):
        plan()
