"""The networks of the imported toolkits, as they are trained from nothing and exported."""

import pytest
import torch

from xvecflow.models.modules.built_in import build_built_in

SMALL = {
    "campplus": {"layers": [2, 1], "head_channels": 4},
    "wespeaker-resnet": {"depth": 18, "channels": 4},
    "wespeaker-ecapa": {"channels": 16, "pooled_channels": 24},
    "speechbrain-ecapa": {"channels": [16] * 3, "kernel_sizes": [5, 3, 1], "dilations": [1, 4, 1]},
    "speechbrain-xvector": {"channels": [16] * 5},
}
BINS = 23


def build(name):
    torch.manual_seed(0)
    return build_built_in(name, BINS, {**SMALL[name], "embedding_size": 12})


@pytest.mark.parametrize("name", SMALL)
@pytest.mark.parametrize("autocast", [False, True])
def test_gradients_are_finite_for_any_length_and_for_silence(name, autocast):
    network = build(name)
    # On a CPU with bfloat16 instructions, oneDNN miscomputes the weights' gradient of a strided
    # convolution whose input is one frame. A ResNet meets that with chunks of up to 4 frames.
    short = (5,) if autocast and name == "wespeaker-resnet" else (1, 2)
    for features in (
        *(torch.randn(3, size, BINS) for size in (*short, 207)),
        torch.zeros(3, 9, BINS),
    ):
        network.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            embeddings = network(features)
        assert embeddings.shape == (3, 12)
        (embeddings * torch.randn(3, 12)).sum().backward()
        assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


@pytest.mark.parametrize("name", SMALL)
def test_it_learns_to_tell_spectra_apart(name):
    network = build(name)
    optimiser, spectra = torch.optim.Adam(network.parameters(), 3e-3), torch.randn(4, 1, BINS)
    labels = torch.arange(16) % 4
    for _ in range(40):
        logits = network(spectra[labels] + torch.randn(16, 24, BINS))
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(logits, labels).backward()
        optimiser.step()
    assert (logits.argmax(dim=1) == labels).sum() >= 14


@pytest.mark.parametrize("name", ["campplus", "speechbrain-xvector"])
def test_an_export_of_shape_dependent_code_takes_any_length(name):
    import onnxruntime

    network, free = build(name).eval(), torch.export.Dim.DYNAMIC
    example = (torch.randn(2, 120, BINS),)
    program = torch.onnx.export(network, example, dynamic_shapes=({0: free, 1: free},))
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    for shape in ((1, 1), (3, 7), (1, 200), (2, 201), (1, 733)):
        features = torch.randn(*shape, BINS)
        (exported,) = session.run(None, {"features": features.numpy()})
        expected = network(features)
        torch.testing.assert_close(torch.from_numpy(exported), expected, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "args", "expected"),
    [
        ("campplus", {"embedding_size": 0}, "embedding_size must be a whole number above zero"),
        ("campplus", {"layers": 3}, "layers must be a list"),
        ("campplus", {"pooling": "max"}, "pooling must be one of TAP, TSDP, TSTP, ASTP"),
        ("campplus", {"pooling_epsilon": 0}, "pooling_epsilon must be between 0 and 1"),
        ("wespeaker-resnet", {"depth": 35}, "depth must be one of 18, 34"),
        ("wespeaker-ecapa", {"channels": 100}, "channels must be a multiple of 8"),
        ("wespeaker-ecapa", {"global_context": "no"}, "global_context must be true or false"),
        ("speechbrain-ecapa", {"channels": [8, 8]}, "channels must have at least 3 values"),
        ("speechbrain-ecapa", {"res2net_scale": 7}, "multiples of res2net_scale"),
        ("speechbrain-xvector", {"kernel_sizes": [4] * 5}, "kernel_sizes must be odd"),
    ],
)
def test_a_bad_argument_is_named(name, args, expected):
    with pytest.raises(ValueError, match=expected):
        build_built_in(name, BINS, args)
