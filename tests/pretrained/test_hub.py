import json
import os
import subprocess
import sys
import time

import pytest
from conftest import unavailable
from huggingface_hub import constants, hf_hub_download, scan_cache_dir
from pretrained.mock_hub import MockHub

from xvecflow.errors import InputError
from xvecflow.models.pretrained import hub as hub_module
from xvecflow.models.pretrained import transformers
from xvecflow.models.pretrained.hub import download

PATTERNS = (*transformers.HUB_FILES, "*.onnx", "config.yaml", "*.pt", "*.bin")
ADDRESS = "hf://lab/model"
WESPEAKER = {"config.yaml": b"model: ResNet34", "avg_model.pt": b"first"}
WAVLM = json.dumps({"model_type": "wavlm", "architectures": ["WavLMForXVector"]}).encode()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with MockHub(tmp_path / "home") as hub:
        hub.use_in_this_process(monkeypatch)
        yield hub


def weights(snapshot):
    return (snapshot.path / "avg_model.pt").read_bytes()


@pytest.mark.parametrize(
    ("named", "needed", "spare", "model"),
    [
        ("", "config.yaml avg_model.pt", "a.onnx README.md old/avg_model.pt", ""),
        ("", "config.json model.safetensors", "pytorch_model.bin training_args.bin", ""),
        ("", "config.json pytorch_model.bin", "training_args.bin optimizer.pt a.onnx", ""),
        (
            "",
            "config.json model.safetensors.index.json model-1-of-2.safetensors "
            "model-2-of-2.safetensors",
            "pytorch_model.bin",
            "",
        ),
        ("", "onnx/a.onnx", "config.yaml README.md", "onnx/a.onnx"),
        ("/b.onnx", "b.onnx", "a.onnx avg_model.pt", "b.onnx"),
        ("/v2/b.pt", "v2/b.pt v2/config.yaml", "v2/a.pt v2/a.onnx config.yaml", "v2/b.pt"),
        ("/v2/", "v2/a.pt v2/config.yaml", "a.pt config.yaml", "v2"),
    ],
)
def test_only_the_needed_files_are_fetched(hub, named, needed, spare, model):
    commit = hub.publish("lab/model", dict.fromkeys(f"{needed} {spare}".split(), WAVLM))
    snapshot = download(ADDRESS + named, PATTERNS)
    root = hub.home / "hub" / "models--lab--model" / "snapshots" / commit
    assert snapshot == (root / model, commit)
    fetched = {str(path.relative_to(root)) for path in root.rglob("*") if path.is_file()}
    assert fetched == set(needed.split())


def test_python_is_never_fetched(hub):
    hub.publish("lab/model", WESPEAKER | {"custom.py": b"pass"})
    download(ADDRESS, ["*"])
    with pytest.raises(InputError, match=r"no model file 'custom\.py'"):
        download(f"{ADDRESS}/custom.py", ["*"])
    assert sorted(hub.downloads) == sorted(WESPEAKER)


def test_revisions_and_the_pin(hub):
    first = hub.publish("lab/model", WESPEAKER)
    hub.publish("lab/model", WESPEAKER, "v1")
    hub.publish("lab/model", WESPEAKER | {"avg_model.pt": b"proposed"}, "refs/pr/3")
    assert download(ADDRESS, PATTERNS).commit == first
    second = hub.publish("lab/model", WESPEAKER | {"avg_model.pt": b"second"})
    assert download(ADDRESS, PATTERNS).commit == second
    assert weights(download(ADDRESS, PATTERNS)) == b"second"
    assert weights(download(f"{ADDRESS}@v1", PATTERNS)) == b"first"
    assert weights(download(f"{ADDRESS}@{first}", PATTERNS)) == b"first"
    assert weights(download(f"{ADDRESS}@main", PATTERNS, first)) == b"first"
    assert download(f"{ADDRESS}@refs/pr/3/avg_model.pt", PATTERNS).path.read_bytes() == b"proposed"
    assert scan_cache_dir(hub.home / "hub").warnings == []


def test_a_cached_pin_makes_no_request(hub):
    hub.publish("lab/model", WESPEAKER)
    snapshot = download(ADDRESS, PATTERNS)
    hub.requests.clear()
    assert download(ADDRESS, PATTERNS, snapshot.commit) == snapshot
    assert hub.requests == []
    (snapshot.path / "avg_model.pt").resolve().unlink()
    assert weights(download(ADDRESS, PATTERNS, snapshot.commit)) == b"first"


@pytest.mark.parametrize("trouble", ["offline", "refusing", "silent"])
def test_a_cached_model_needs_no_hub(hub, monkeypatch, trouble):
    hub.publish("lab/model", WESPEAKER)
    snapshot = download(ADDRESS, PATTERNS)
    hub.publish("lab/model", WESPEAKER | {"avg_model.pt": b"second"})
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", trouble == "offline")
    monkeypatch.setattr(hub_module, "_TIMEOUT_SECONDS_IF_CACHED", 0.2)
    hub.silent = trouble == "silent"
    if trouble == "refusing":
        hub.stop()
    start = time.monotonic()
    assert download(ADDRESS, PATTERNS) == snapshot
    assert time.monotonic() - start < 5


def test_what_another_program_cached_works_offline(hub):
    hub.publish("lab/model", WESPEAKER)
    for name in WESPEAKER:
        hf_hub_download("lab/model", name)
    hub.stop()
    assert weights(download(ADDRESS, PATTERNS)) == b"first"


def test_half_a_download_is_not_taken_for_the_model(hub, monkeypatch):
    hub.publish("lab/model", WESPEAKER)
    download(ADDRESS, PATTERNS)
    second = hub.publish("lab/model", WESPEAKER | {"avg_model.pt": b"second", "mean.pt": b"mean"})
    hub.failing.add("mean.pt")
    with pytest.raises(InputError, match="HTTP 500"):
        download(ADDRESS, PATTERNS)
    with monkeypatch.context() as offline:
        offline.setattr(constants, "HF_HUB_OFFLINE", True)
        with pytest.raises(InputError, match="not wholly in the cache, and HF_HUB_OFFLINE"):
            download(ADDRESS, PATTERNS, second)
        assert weights(download(ADDRESS, PATTERNS)) == b"first"
    hub.failing.clear()
    assert (download(ADDRESS, PATTERNS, second).path / "mean.pt").read_bytes() == b"mean"


@pytest.mark.parametrize(
    "address", ["", "model", "lab/", "lab/a b", "lab/a--b", "lab/m@", "lab/m@..", "lab/m/../a"]
)
def test_a_malformed_address(hub, address):
    with pytest.raises(InputError, match="Write hf://owner/name"):
        download(f"hf://{address}", PATTERNS)
    assert hub.requests == []


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("lab/nothing", "no such model, or it is private"),
        ("lab/gated", "is gated.*hf auth login"),
        ("lab/model@v9", "no revision 'v9'"),
        ("lab/model/avg_modl.pt", "no model file 'avg_modl.pt'. Did you mean 'avg_model.pt'"),
        ("lab/several@main", "2 ONNX models. Name one, as in hf://lab/several@main/a.onnx"),
        ("lab/empty", "holds no model"),
        ("lab/bert", "architecture BertModel .* not supported"),
    ],
)
def test_each_refusal_is_one_line_and_costs_no_weights(hub, address, message):
    hub.publish("lab/model", WESPEAKER)
    hub.publish("lab/gated", WESPEAKER)
    hub.gated.add("lab/gated")
    hub.publish("lab/several", {"a.onnx": b"a", "b.onnx": b"b"})
    hub.publish("lab/empty", {"README.md": b"Soon."})
    bert = b'{"model_type": "bert", "architectures": ["BertModel"]}'
    hub.publish("lab/bert", {"config.json": bert, "model.safetensors": b"large"})
    with pytest.raises(InputError, match=f"^hf://{address}: .*{message}.*$"):
        download(f"hf://{address}", PATTERNS)
    assert set(hub.downloads) <= {"config.json"}


def test_a_hub_that_cannot_be_reached(hub):
    hub.stop()
    with pytest.raises(InputError, match=r"cannot be reached \(.*refused\)"):
        download(ADDRESS, PATTERNS)


def test_a_fresh_process_is_quiet_and_imports_no_torch(hub, tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    (folder / "avg_model.pt").write_bytes(b"first")
    commit = hub.publish("lab/model", folder)
    script = (
        "import sys; from xvecflow.models.pretrained.hub import download; "
        f"print(download({ADDRESS!r}, ['*.pt']).commit, 'torch' in sys.modules)"
    )
    for offline in "01":
        environment = os.environ | hub.environment | {"HF_HUB_OFFLINE": offline}
        done = subprocess.run(
            [sys.executable, "-c", script], env=environment, capture_output=True, text=True
        )
        assert (done.stdout, done.stderr) == (f"{commit} False\n", "")


def test_real_repositories(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    address = "hf://openai/whisper-tiny/preprocessor_config.json"
    try:
        snapshot = download(address, PATTERNS)
    except InputError as error:
        unavailable(f"needs the Hugging Face hub: {error}")
    assert json.loads(snapshot.path.read_text())["sampling_rate"] == 16000
    with pytest.raises(InputError, match="architecture Wav2Vec2ForCTC"):
        download("hf://facebook/wav2vec2-base-960h", PATTERNS)
    assert max(path.stat().st_size for path in tmp_path.rglob("*")) < 1e6
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert download(address, PATTERNS) == download(address, PATTERNS, snapshot.commit) == snapshot
