"""Int8 extraction, against float32."""

import numpy as np
import pytest
import torch
from export.model_folders import our_model, our_xvectors
from models.example_networks import DIM, TANGLED, random_network, shipped

from xvecflow.config.model_card import WEIGHTS
from xvecflow.extraction.extractor import Extractor, Int8Extractor
from xvecflow.extraction.stage import extract_xvectors
from xvecflow.features.store import Entry, write_shard
from xvecflow.formats.xvectors import XvectorShard
from xvecflow.models.weights import load_network
from xvecflow.system.importing import import_system

SUMMED = """
input name=input
relu-batchnorm-layer name=a dim=40
relu-batchnorm-layer name=b dim=40 target-rms=2
relu-batchnorm-layer name=c dim=50 input=Append(Sum(Scale(-0.5, a), b@1), a@-2)
stats-layer name=stats config=mean+stddev(0:1:1:${max_chunk_size})
affine-layer name=embedding dim=20
output-layer name=output
"""

BLOCKS = """
input name=input
conv1d-layer name=a dim=64 kernel-size=5
se-res2-layer name=b groups=2 bottleneck-dim=8
conv1d-layer name=c dim=96 kernel-size=1 input=Append(a, b)
attentive-stats-layer name=stats global-context=true
affine-layer name=embedding dim=20
output-layer name=output
"""


def utterances(*lengths):
    random = np.random.default_rng(0)
    return [
        (random.normal(size=(length, DIM)) * random.uniform(1, 4, DIM)).astype(np.float32)
        for length in lengths
    ]


@pytest.mark.parametrize(
    ("text", "layers"),
    [
        (shipped("small"), ["tdnn6.affine", "tdnn6"]),
        (BLOCKS, ["embedding"]),
        (TANGLED, ["embedding"]),
        (SUMMED, ["embedding"]),
    ],
    ids=["small", "blocks", "tangled", "summed"],
)
def test_xvectors_differ_from_float32s_by_rounding_only(text, layers):
    network, given = random_network(text), utterances(90, 260, 60, 88)
    exact = list(Extractor(network, layers, torch.device("cpu"), max_chunk=200).extract(given))
    rounded = list(Int8Extractor(network, layers, max_chunk=200).extract(given))
    for layer in layers:
        expected, found = (np.array([each[layer] for each in side]) for side in (exact, rounded))
        error = np.linalg.norm(found - expected) / np.linalg.norm(expected - expected.mean(0))
        # A residual sum has no zeros to keep, and is rounded more coarsely.
        assert 1e-4 < error < (0.25 if text == BLOCKS else 0.1)


def test_an_xvector_does_not_depend_on_its_neighbours():
    extractor = Int8Extractor(random_network(SUMMED), ["embedding"])
    quiet, other = utterances(90, 88)
    (alone,), (together, _) = extractor.extract([quiet]), extractor.extract([quiet, 100 * other])
    np.testing.assert_array_equal(alone["embedding"], together["embedding"])


def test_the_job_takes_the_precision_it_is_given(tmp_path):
    model, given = our_model(tmp_path / "model", SUMMED), utterances(90, 70)
    (model / "extract.config").write_text("output-node name=output input=embedding\n")
    with write_shard(tmp_path / "shard", "source", DIM, "float32") as writer:
        for number, values in enumerate(given):
            writer.add(Entry(f"u{number}", "speaker", 1.0), values)
    files = model / WEIGHTS, tmp_path / "shard", [model / "extract.config"], tmp_path / "out"
    # It runs on a CPU, whatever device trains.
    extract_xvectors(*files, ["layer"], device="cuda", precision="int8")
    expected = Int8Extractor(load_network(model), ["embedding"]).extract(given)
    np.testing.assert_array_equal(
        XvectorShard(tmp_path / "out").vectors("layer"), [each["embedding"] for each in expected]
    )


def test_the_job_runs_a_built_in_module_in_int8(campplus_checkpoint, tmp_path):
    import_system(campplus_checkpoint, model := tmp_path / "cam")
    (tmp_path / "extract.config").write_text("output-node name=output input=embedding\n")
    given = np.random.default_rng(0).standard_normal((90, 80), np.float32)
    with write_shard(tmp_path / "shard", "source", 80, "float32") as writer:
        writer.add(Entry("u", "speaker", 1.0), given)
    files = model / WEIGHTS, tmp_path / "shard", [tmp_path / "extract.config"], tmp_path / "out"
    extract_xvectors(*files, ["layer"], device="cuda", precision="int8")
    (exact,) = our_xvectors(model, "embedding", [given])
    (rounded,) = XvectorShard(tmp_path / "out").vectors("layer")
    assert 0.01 < np.linalg.norm(rounded - exact) / np.linalg.norm(exact) < 0.2
