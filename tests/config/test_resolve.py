import json
import shutil
from pathlib import Path

import jsonschema
import pytest
import yaml

from xvecflow.config import gpu
from xvecflow.config.presets import pin_preset
from xvecflow.config.reference import page_text, schema_text
from xvecflow.config.resolve import resolve_config
from xvecflow.config.yaml_files import read_yaml, to_plain_dicts
from xvecflow.errors import InputError

CONFIG = Path(__file__).parents[2] / "config"
DATA = "datasets: {train: a, test: b}\n"


@pytest.fixture
def resolve(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu, "gpu_count", lambda: 0)

    def run(text, folder=CONFIG):
        config, preset = resolve_config(yaml.safe_load(text), "my.yaml", folder, tmp_path / "pin")
        pin_preset(preset, tmp_path / "pin")
        return config

    return run


def test_a_model_overrides_the_top_level_which_overrides_the_preset(resolve):
    config = resolve(
        DATA + "train: {epochs: 7, lr: 1e-3}\nmodels: {a: , b: {train: {loss: softmax}}}"
    )
    a, b = (config.models[name].train for name in "ab")
    assert (a.epochs, a.lr, a.loss) == (7, 0.001, "am")
    assert (b.epochs, b.lr, b.loss) == (7, 0.001, "softmax")


def test_named_sections_replace_the_defaults(resolve):
    config = resolve(DATA + "backends: {plda: {lda_dim: 20}}")
    assert (list(config.datasets), list(config.models)) == (["train", "test"], ["default"])
    assert {name: each.kind for name, each in config.backends.items()} == {"plda": "plda"}


def test_another_kind_of_feature_has_its_own_size(resolve):
    assert resolve(DATA + "features: {kind: mfcc}").models["default"].features.dim == 30
    assert resolve(DATA + "features: {cmn_window: 0}").models["default"].features.dim == 48


def test_a_models_other_kind_keeps_the_size_that_the_user_set(resolve):
    models = "models: {b: {features: {kind: mfcc}}}\n"
    assert resolve(DATA + models).models["b"].features.dim == 30
    assert resolve(DATA + models + "features: {num_mel_bins: 80}").models["b"].features.dim == 80


def test_one_dataset_is_split_in_three(resolve):
    config = resolve("datasets: {all: a}\nmodels: {m: {data: all}}")
    assert {name: each.part for name, each in config.datasets.items()} == {
        part: part for part in ("train", "dev", "test")
    }
    assert (list(config.trials), config.models["m"].data) == (["dev", "test"], ("train",))


@pytest.mark.parametrize(
    ("device", "gpus", "network"),
    [
        ("auto", 0, "resnet6"),
        ("auto", 1, "resnet34"),
        ("cuda", 0, "resnet34"),
        ("cpu", 1, "resnet6"),
    ],
)
def test_auto_picks_by_device(resolve, monkeypatch, device, gpus, network):
    monkeypatch.setattr(gpu, "gpu_count", lambda: gpus)
    assert resolve(DATA + f"train: {{device: {device}}}").network == network


def test_pinned_defaults_outlast_another_machine_and_release(resolve, tmp_path, monkeypatch):
    first = resolve(DATA)
    later = shutil.copytree(CONFIG, tmp_path / "later")
    for preset in ("small", "full"):
        (later / "presets" / f"{preset}.yaml").write_text("network: new\nbackends: {plda: }")
    monkeypatch.setattr(gpu, "gpu_count", lambda: 1)
    assert resolve(DATA, later) == first
    assert resolve(DATA + "preset: kaldi", later).network == "tdnn"
    (tmp_path / "pin").unlink()
    assert resolve(DATA, later).network == "new"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DATA + "train: {epoch: 3}", "train.epoch: unknown key. Did you mean 'epochs'?"),
        (DATA + "epochs: 3", "epochs: unknown key. Did you mean 'train.epochs'?"),
        (DATA + "models: {m: {features: {vad: {enabld: no}}}}", "Did you mean 'enabled'?"),
        ("datasets: {train: {form: [a]}}", "datasets.train.form: unknown key. Did you mean 'from'"),
        (DATA + "train: {zzz: 1}", "The keys here are: device, gpu_step"),
        (DATA + "train: {batch_size: many}", "train.batch_size: should be a valid integer"),
        (DATA + "train: {lr: .nan}", "train.lr: should be a finite number"),
        (DATA + "train: fast", "train: should hold 'key: value' pairs, not 'fast'"),
        (DATA + "egs: {min_frames: 500}", "min_frames (500) is above max_frames (200)"),
        (DATA + "preset: tiny", "preset: should be 'auto', 'small'"),
        (DATA + "models: {../up: }", "names become folders"),
        (DATA + "models: [a]", "models: should hold 'key: value' pairs"),
        (DATA + "backends: {mine: {}}", "backends.mine.kind: is missing"),
        (DATA + "backends: {cosine: {cohort_top: 50}}", "does nothing without 'cohort'"),
        (DATA + "backends: {}", "backends: is empty"),
        (DATA + "trials: {t: {list: f, test: tset}}", "no dataset 'tset'. Did you mean 'test'?"),
        (DATA + "trials: {t: {enroll: train, test: test}}", "add 'list: FILE'"),
        ("datasets: {a: x, b: y}", "models.default.data: there is no dataset 'train'"),
        ("datasets: {train: {from: b}, b: {from: train}}", "'from' forms a cycle"),
        ("datasets: {train: {path: a, from: b}}", "exactly one of 'path', 'from'"),
        ("datasets:", "datasets: is empty"),
    ],
)
def test_faults_name_the_file_the_key_and_the_fix(resolve, text, message):
    with pytest.raises(InputError, match=r"^my\.yaml: ") as raised:
        resolve(text)
    assert message in str(raised.value)
    assert "\n" not in str(raised.value)


def test_a_repeated_key_is_refused(tmp_path):
    (tmp_path / "a.yaml").write_text("train: {epochs: 1}\negs: {}\ntrain: {lr: 0.1}\n")
    with pytest.raises(InputError, match="line 3: 'train' is given twice"):
        read_yaml(tmp_path / "a.yaml")


def test_absurd_nesting_and_aliases_are_refused():
    wide = ["x"] * 10
    for _ in range(12):
        wide = [wide] * 10
    circular = {}
    circular["self"] = circular
    for config in ({"wide": wide}, circular):
        with pytest.raises(InputError, match="nested over 20 deep or holds over 100,000"):
            to_plain_dicts(config, "my.yaml")


def test_the_reference_and_schema_are_current():
    assert (CONFIG / "README.md").read_text() == page_text(CONFIG), "run: make reference"
    assert (CONFIG / "schema.json").read_text() == schema_text(), "run: make reference"


def test_the_schema_takes_shorthands_and_refuses_unknown_keys():
    schema = json.loads(schema_text())
    for path in CONFIG.rglob("*.yaml"):
        jsonschema.validate(read_yaml(path), schema)
    jsonschema.validate(yaml.safe_load(DATA + "trials: {test: f}\nextract: auto"), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"train": {"epoch": 3}}, schema)
