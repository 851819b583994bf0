"""Damage that leaves a file's size and layout as they were."""

import json
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from diarization.segmenters import loudness_onnx
from export.model_folders import narrowed, our_model
from stored import egs_of, store, utterances_of
from training.jobs import Job, small_corpus

from xvecflow import InputError, System
from xvecflow.config.model_card import weights_key
from xvecflow.egs import checking
from xvecflow.egs.checking import Piece, checking_in_step
from xvecflow.egs.folder import EgsFolder
from xvecflow.egs.pack_stage import pack_egs
from xvecflow.features.store import Shard
from xvecflow.formats.arrays import decode_arrays, encode_arrays
from xvecflow.formats.checksums import CHECKSUMS, read_checksums, write_checksums
from xvecflow.formats.versioned import Format, read_json, write_json
from xvecflow.models.folder import publish_model
from xvecflow.models.pretrained.registry import describe_import
from xvecflow.system.importing import import_system
from xvecflow.workflow.plan.imports import check_weights_file

THING = Format("thing", 1, checksummed=True)
FIRST_RELEASE = Path(__file__).parents[1] / "releases/0.1"


def flip(path, at):
    content = bytearray(path.read_bytes())
    content[at] ^= 1
    path.write_bytes(content)


def replace_in(path, pattern, new):
    text, count = re.subn(pattern, new, path.read_text(), count=1)
    assert count
    path.write_text(text)


def test_no_flipped_bit_changes_what_an_array_file_gives():
    arrays = {"a": np.arange(6, dtype="i4").reshape(2, 3), "none": np.zeros((0, 2)), "b": np.e}
    blob = encode_arrays(THING, arrays, {"dim": 12})

    def as_lists(found):
        return {name: (each.dtype, each.shape, each.tolist()) for name, each in found.items()}

    whole = as_lists(safetensors.numpy.load(blob))
    assert whole["a"][2] == [[0, 1, 2], [3, 4, 5]]
    for bit in range(8 * len(blob)):
        changed = bytearray(blob)
        changed[bit // 8] ^= 1 << bit % 8
        with suppress(InputError):
            found, description = decode_arrays(Path("x"), THING, bytes(changed))
            assert (as_lists(found), description["dim"]) == (whole, 12)


def test_a_json_file_may_be_laid_out_again_but_not_changed(tmp_path):
    path = tmp_path / "thing.json"
    write_json(path, THING, {"threshold": 0.25, "pairs": {1: (2, "é")}})
    path.write_text(json.dumps(json.loads(path.read_text()), ensure_ascii=False))
    assert read_json(path, THING) == {"threshold": 0.25, "pairs": {"1": [2, "é"]}}
    replace_in(path, "0.25", "0.35")
    with pytest.raises(InputError, match=r"thing\.json: .*checksum differs.* Delete it"):
        read_json(path, THING)


@pytest.fixture(scope="module")
def whole_system(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checksums")
    import_system(our_model(folder / "model", narrowed("tdnn")), folder / "system")
    (folder / "system/segmentation.onnx").write_bytes(loudness_onnx())
    write_checksums(folder / "system")
    return folder / "system"


@pytest.fixture
def system(whole_system, tmp_path):
    return shutil.copytree(whole_system, tmp_path / "system")


def test_sha256sum_checks_every_file_of_a_system(whole_system, tmp_path):
    import_system(whole_system, tmp_path / "again")
    said = subprocess.check_output(
        ["sha256sum", "-c", CHECKSUMS], cwd=tmp_path / "again", text=True
    )
    files = {path.name for path in whole_system.iterdir()} - {CHECKSUMS}
    assert set(said.splitlines()) == {f"{name}: OK" for name in files}


@pytest.mark.parametrize("start", [0, 8192, -4096])
def test_weights_with_4_kb_zeroed_are_refused_wherever_they_are_read(system, tmp_path, start):
    weights = system / "weights.safetensors"
    content = np.fromfile(weights, np.uint8)
    content[start:][:4096] = 0
    content.tofile(weights)
    for read in (
        lambda: System(system),
        lambda: import_system(system, tmp_path / "again"),
        lambda: check_weights_file("models.m.init", system),
    ):
        with pytest.raises(InputError, match=r"weights\.safetensors: .*Copy the folder again\.$"):
            read()
    system.rename(tmp_path / "model")
    with pytest.raises(InputError, match=r"weights\.safetensors: .*Delete .*model and .*finished"):
        publish_model(tmp_path / "finished", tmp_path / "published/weights.safetensors")


@pytest.mark.parametrize(
    ("name", "pattern", "new"),
    [
        ("network.xconfig", r"Append\(-2,", "Append(-3,"),
        ("features.json", r'"low_freq": \d', '"low_freq": 7'),
        ("model.json", r'"min_chunk_size": 25', '"min_chunk_size": 24'),
    ],
)
def test_a_changed_description_is_refused_until_its_line_is_removed(system, name, pattern, new):
    replace_in(system / name, pattern, new)
    with pytest.raises(InputError, match=f"{name}: .*remove its line from {CHECKSUMS}.*Copy the"):
        System(system)
    replace_in(system / CHECKSUMS, f".*{name}\n", "")
    System(system)


def test_a_damaged_or_lost_segmentation_model_is_refused(system):
    flip(system / "segmentation.onnx", -20)
    with pytest.raises(InputError, match=r"segmentation\.onnx: .*checksum differs\)\. Copy the"):
        System(system)
    (system / "segmentation.onnx").unlink()
    with pytest.raises(InputError, match=r"has no segmentation\.onnx\)\. Copy the"):
        System(system)


def test_a_setting_that_users_may_edit_gives_one_warning(system, caplog):
    replace_in(system / "system.json", '"model": "system"', '"model": "mine"')
    System(system)
    assert caplog.text.count("system.json: has been changed since it was saved") == 1


def test_windows_line_ends_are_no_damage(system, caplog):
    for path in system.iterdir():
        if path.suffix in (".json", ".xconfig", ".config", ".sha256"):
            path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    System(system)
    assert "features.json" in read_checksums(system)
    assert "changed" not in caplog.text


def test_weights_of_an_earlier_release_keep_their_key_and_gain_a_checksum_when_copied(tmp_path):
    model, system = FIRST_RELEASE / "model", tmp_path / "system"
    import_system(model, system)
    assert weights_key(system) == weights_key(model)
    assert describe_import(system).model_key == describe_import(model).model_key
    flip(system / "weights.safetensors", -4)
    with pytest.raises(InputError, match=r"weights\.safetensors: .*checksum differs"):
        System(system)


@pytest.mark.parametrize(
    ("encoding", "frames", "at"),
    [("byte", 30, 0), ("byte", 30, 100), ("float32", 30, 100), ("float32", 100_000, 100)],
)
def test_a_damaged_utterance_is_named_and_the_others_still_read(tmp_path, encoding, frames, at):
    (path,) = store(tmp_path, utterances_of({"a": [frames, 30]}), encoding=encoding)
    Shard(path).check([0, 1])
    flip(path, at)
    shard = Shard(path)
    assert shard.values(1).shape == (30, 8)
    shard.check([1])
    for read in (lambda: shard.values(0), lambda: shard.check([0])):
        with pytest.raises(InputError, match=f"{path.name}: .*'a/0' differs.* Delete it"):
            read()


def test_a_damaged_archive_asks_for_its_folder_to_be_deleted(tmp_path):
    shards = store(tmp_path, utterances_of({f"s{n}": [60] * 10 for n in range(3)}))
    egs = EgsFolder(egs_of(tmp_path / "egs", shards, min_frames=20, max_frames=20))
    flip(egs.file("archive-000001"), -8)
    with pytest.raises(InputError, match=r"archive-000001.* Delete the folder .*egs and"):
        egs.examples("archive-000001")


@pytest.mark.parametrize("small_store", [True, False])
@pytest.mark.parametrize("reading", ["shards", "scratch", "packed"])
def test_no_model_comes_from_damaged_data(tmp_path, monkeypatch, reading, small_store):
    if not small_store:
        monkeypatch.setattr(checking, "_BYTES_CHECKED_FIRST", 0)
    corpus = small_corpus(tmp_path)
    victim, advice = corpus["shards"][1], "Delete it"
    if reading == "packed":
        pack_egs(corpus["egs"], corpus["shards"], tmp_path / "packed", 1, 1)
        corpus["packed"] = [tmp_path / "packed"]
        victim, advice = tmp_path / "packed/archive-000003", "Delete the folder"
    flip(victim, 5000)
    scratch = str(tmp_path) if reading == "scratch" else None
    job = Job(tmp_path / "job", corpus, epochs=1, scratch=scratch)
    with pytest.raises(InputError, match=f"^{victim}: .*damaged.* {advice}"):
        job.run_here()
    assert not (job.folder / "model").exists()
    assert job.saved_step == 0 or not small_store


def test_damaged_features_are_not_packed(tmp_path):
    corpus = small_corpus(tmp_path)
    flip(corpus["shards"][1], 5000)
    with pytest.raises(InputError, match=r"clean-1-of-2\.feats: "):
        pack_egs(corpus["egs"], corpus["shards"], tmp_path / "packed", 1, 1)


@pytest.mark.parametrize(("first_step", "expected"), [(0, range(10)), (60, range(5, 10))])
def test_a_large_store_is_checked_once_in_step_with_training(first_step, expected):
    checked = []
    pieces = [Piece(1 << 40, lambda n=n: checked.append(n)) for n in range(10)]
    with checking_in_step(pieces, first_step, 100) as advance:
        assert checked == []
        for step in range(first_step + 1, 101):
            advance(step)
            assert max(checked, default=0) <= step / 10
    assert checked == list(expected)
