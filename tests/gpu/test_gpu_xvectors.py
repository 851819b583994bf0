import numpy as np
import pytest
import torch
from models.example_networks import (
    SHIPPED,
    SMALL_MODULES,
    random_network,
    shipped,
    small_module,
    without_dead_units,
)

from xvecflow.extraction.extractor import Extractor

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("name", [*sorted(path.stem for path in SHIPPED.iterdir()), *SMALL_MODULES])
def test_xvectors_equal_the_cpus_alone_and_in_padded_batches(name):
    network = small_module(name, 8) if name in SMALL_MODULES else random_network(shipped(name))
    random = np.random.default_rng(0)
    without_dead_units(network)
    layers = [network.spec.default_layer]
    lengths = [200, 9, 193, 185, 61, 200, 57]
    features = [
        3 * random.standard_normal((length, network.spec.feature_dim), np.float32)
        for length in lengths
    ]

    def xvectors(extractor, utterances):
        return np.array([each[layers[0]] for each in extractor.extract(utterances)])

    expected = xvectors(Extractor(network, layers, torch.device("cpu")), features)
    extractor = Extractor(network, layers, torch.device("cuda"))
    batched = xvectors(extractor, features)
    solo = np.concatenate([xvectors(extractor, [each]) for each in features])
    # Several windows, of which one is read while the one before is under way.
    extractor.batch_frames = 20
    for found in (batched, solo, xvectors(extractor, features)):
        errors = np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)
        # TF32 would be some 1e-3 away.
        assert errors.max() < 5e-5
    rounded = xvectors(Extractor(network, layers, torch.device("cuda"), bfloat16=True), features)
    errors = np.linalg.norm(rounded - expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert 1e-4 < np.median(errors) < 0.1
