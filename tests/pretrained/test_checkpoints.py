"""Reading checkpoints as data, and loading them strictly."""

import os

import pytest
import safetensors.torch
import torch

from xvecflow.errors import InputError
from xvecflow.models.modules.built_in import build_built_in
from xvecflow.models.pretrained.checkpoints import load_published
from xvecflow.models.pretrained.source import KALDI_FBANK, Published, read_tensors

WEIGHT = torch.arange(600.0)
ARGS = {"channels": [4], "kernel_sizes": [3], "dilations": [1], "embedding_size": 2}


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize(
    "content",
    [{"weight": WEIGHT}, {"module.weight": WEIGHT}, {"epoch": 3, "state_dict": {"weight": WEIGHT}}],
    ids=["plain", "distributed", "wrapped"],
)
def test_the_usual_forms_are_read(tmp_path, content, is_zip):
    torch.save(content, tmp_path / "model", _use_new_zipfile_serialization=is_zip)
    torch.testing.assert_close(read_tensors(tmp_path / "model"), {"weight": WEIGHT})


def test_a_pickle_is_not_run(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"weight": MakesFolder()}, tmp_path / "model.pt")
    with pytest.raises(InputError, match="is not a plain checkpoint"):
        read_tensors(tmp_path / "model.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["model.pt", "model.safetensors"])
@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (lambda content: content[:-700], "truncated or no checkpoint"),
        (lambda _: b"", "truncated or no checkpoint"),
        (lambda _: b"<!DOCTYPE html><title>403</title>", "truncated or no checkpoint"),
        (lambda _: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_damaged_file_is_reported(tmp_path, name, damage, expected):
    path = tmp_path / name
    (torch.save if name.endswith(".pt") else safetensors.torch.save_file)({"weight": WEIGHT}, path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=f"{name}: .*{expected}"):
        read_tensors(path)


def test_a_missing_file_is_reported(tmp_path):
    with pytest.raises(InputError, match="cannot be read: No such file"):
        read_tensors(tmp_path / "model.pt")


@pytest.mark.parametrize("content", [WEIGHT, {}, {"epoch": 3}])
def test_other_content_is_reported(tmp_path, content):
    torch.save(content, tmp_path / "model.pt")
    with pytest.raises(InputError, match="holds no state dict"):
        read_tensors(tmp_path / "model.pt")


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"embedding.weight": None, "embedding.bias": None}, "'embedding.weight' (and 1 more)."),
        ({"extra": WEIGHT}, "has a spare tensor, 'extra'."),
        ({"embedding.bias": WEIGHT}, "'embedding.bias' is [600], and the network needs [2]"),
        ({"embedding.bias": torch.tensor([0, torch.nan])}, "'embedding.bias' is not finite"),
    ],
)
def test_loading_is_strict(tmp_path, changes, expected):
    changed = build_built_in("speechbrain-xvector", 80, ARGS).state_dict() | changes
    tensors = {name: tensor for name, tensor in changed.items() if tensor is not None}
    with pytest.raises(InputError) as raised:
        load_published(Published("speechbrain-xvector", ARGS, KALDI_FBANK, tmp_path, tensors))
    assert expected in str(raised.value)
