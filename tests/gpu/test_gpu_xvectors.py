import numpy as np
import pytest
import torch
from models.example_networks import DIM, SHIPPED, random_network, shipped

from xvecflow.extraction.extractor import Extractor

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("name", sorted(path.stem for path in SHIPPED.iterdir()))
def test_xvectors_equal_the_cpus_alone_and_in_padded_batches(name):
    network, random = random_network(shipped(name)), np.random.default_rng(0)
    for key, values in network.state_dict().items():
        # Units that a random network left dead would magnify rounding a thousand times.
        if key.endswith("running_var"):
            values.clamp_(min=0.1)
    layers = [network.spec.default_layer]
    lengths = [200, 9, 193, 185, 61, 200, 57]
    features = [3 * random.standard_normal((length, DIM), np.float32) for length in lengths]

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
