import itertools

import numpy as np
import pytest
import torch
from models.example_networks import DIM, TANGLED, random_network, shipped, without_dead_units

from xvecflow.extraction.extractor import CPU_BATCH_FRAMES, WINDOW_BATCHES, Extractor

CPU = torch.device("cpu")
LAYER = "tdnn6.affine"


def utterances(lengths):
    rng = np.random.default_rng(0)
    return [rng.standard_normal((n, DIM), np.float32) * rng.uniform(1, 5) for n in lengths]


def extract(network, features, layer=LAYER, **settings):
    found = Extractor(network, [layer], CPU, **settings).extract(features)
    return np.array([vectors[layer] for vectors in found])


def forward(network, frames):
    with torch.no_grad():
        return network(torch.from_numpy(frames)[None], layers=[LAYER])[0][0].numpy()


def record_batches(network):
    shapes = []
    network.register_forward_pre_hook(lambda _, arguments: shapes.append(arguments[0].shape[:2]))
    return shapes


@pytest.mark.parametrize(
    ("text", "layers"),
    [(shipped("tiny"), ["tdnn6", LAYER]), (TANGLED, ["embedding", "stats", "last"])],
    ids=["tiny", "tangled"],
)
def test_same_xvector_alone_or_in_any_batch(text, layers):
    network = random_network(text)
    features = utterances([1, 15, 25, 1201, *np.random.default_rng(1).integers(2, 700, 110)])
    extractor = Extractor(network, layers, CPU, max_chunk=500)
    alone = [next(extractor.extract([frames])) for frames in features]
    shapes = record_batches(network)
    together = list(extractor.extract(features))
    assert len(shapes) < len(features) / 2
    for layer in layers:
        ours = np.array([vectors[layer] for vectors in together])
        assert ours.dtype == np.float32
        assert np.isfinite(ours).all()
        np.testing.assert_allclose(ours, [each[layer] for each in alone], rtol=0, atol=1e-5)


def test_long_input_is_averaged_by_length_and_its_short_tail_padded():
    network = random_network(shipped("tiny"))
    (frames,) = utterances([204])
    tail = frames[[200] * 10 + [200, 201, 202, 203] + [203] * 11]
    parts = [forward(network, part) for part in (frames[:100], frames[100:200], tail)]
    expected = np.average(parts, axis=0, weights=[100, 100, 4])
    np.testing.assert_allclose(extract(network, [frames], max_chunk=100)[0], expected, atol=1e-5)


def test_padding_reaches_the_receptive_field():
    network = random_network(shipped("tiny"))
    (frame,) = utterances([1])
    expected = forward(network, frame.repeat(15, axis=0))
    np.testing.assert_allclose(extract(network, [frame], min_chunk=1)[0], expected, atol=1e-5)


def test_no_frame_is_lost_to_a_short_pooling_window():
    features = utterances([350])
    narrow = extract(random_network(shipped("tiny"), max_chunk_size=100), features)
    chunked = extract(random_network(shipped("tiny")), features, max_chunk=100)
    np.testing.assert_array_equal(narrow, chunked)


def test_two_hours_go_through_one_chunk_at_a_time():
    network = random_network(shipped("tiny").replace("dim=64", "dim=8").replace("dim=192", "dim=8"))
    shapes = record_batches(network)
    (chunk,) = utterances([10_000])
    (ours,) = extract(network, [np.tile(chunk, (72, 1))])
    assert shapes == [(1, 10_000)] * 72
    np.testing.assert_allclose(ours, forward(network, chunk), atol=1e-5)


def test_look_ahead_and_batches_are_bounded():
    network = random_network(shipped("tiny"))
    shapes, read = record_batches(network), itertools.count()
    endless = (np.zeros((200, DIM), np.float32) for _ in read)
    next(Extractor(network, [LAYER], CPU).extract(endless))
    assert next(read) <= WINDOW_BATCHES * CPU_BATCH_FRAMES // 200 + 1
    assert max(rows * frames for rows, frames in shapes) <= CPU_BATCH_FRAMES


@pytest.mark.parametrize("name", ["tiny", "ecapa512", "resnet6"])
def test_bfloat16_changes_an_xvector_only_by_its_rounding(name):
    network, features = without_dead_units(random_network(shipped(name))), utterances([40, 38, 25])
    layer = network.spec.default_layer
    exact, rounded = (
        np.array([each[layer] for each in extractor.extract(features)])
        for extractor in (
            Extractor(network, [layer], torch.device("cpu"), bfloat16=asked)
            for asked in (False, True)
        )
    )
    errors = np.linalg.norm(rounded - exact, axis=1) / np.linalg.norm(exact, axis=1)
    assert errors.min() > 1e-4
    assert errors.max() < 0.05


@pytest.fixture
def matmul():
    """The GPU's matrix settings, with TF32 turned on by a caller."""
    settings = torch.backends.cuda.matmul
    before, settings.fp32_precision = settings.fp32_precision, "tf32"
    yield settings
    settings.fp32_precision = before


def test_extraction_amid_training_is_exact_and_leaves_no_trace(matmul):
    network, features = random_network(shipped("tiny")), utterances([40, 90])
    expected = extract(network, features)
    seen = []
    network.register_forward_pre_hook(lambda *_: seen.append(matmul.fp32_precision))
    with torch.autocast("cpu", torch.bfloat16):
        np.testing.assert_array_equal(extract(network.train(), features), expected)
    assert set(seen) == {"ieee"}
    assert matmul.fp32_precision == "tf32"
    assert network.training
    network(torch.randn(2, 30, DIM))[0].sum().backward()


def test_no_utterances_give_no_xvectors():
    assert len(extract(random_network(shipped("tiny")), [])) == 0


@pytest.mark.parametrize("shape", [(0, DIM), (30, DIM + 1), (30,)])
def test_features_of_the_wrong_shape_are_refused(shape):
    with pytest.raises(ValueError, match=r"expected \[1 or more frames, 7\]"):
        extract(random_network(shipped("tiny")), [np.zeros(shape, np.float32)])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_gpu_agrees_with_cpu():
    network, features = random_network(shipped("tdnn")), utterances([1, 200, 190, 12_000])
    expected = extract(network, features)
    found = Extractor(network, [LAYER], torch.device("cuda")).extract(features)
    np.testing.assert_allclose([vectors[LAYER] for vectors in found], expected, atol=1e-5)
