import copy

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from models.example_networks import DIM, TANGLED, padded, random_network, shipped

from xvecflow.models.xconfig.graph import build_graph
from xvecflow.models.xconfig.interpreter.layers import BatchNorm, Dropout
from xvecflow.models.xconfig.interpreter.network import Network
from xvecflow.models.xconfig.interpreter.pooling import StatsPooling

EXAMPLES = pytest.mark.parametrize("text", [shipped("tiny"), TANGLED], ids=["tiny", "tangled"])


def test_tdnn_follows_the_formula():
    network = random_network(shipped("tiny"))
    state = {key: values.double().numpy() for key, values in network.state_dict().items()}

    def affine(layer, values):
        return (
            values @ state[f"nodes/{layer}/affine.weight"].T + state[f"nodes/{layer}/affine.bias"]
        )

    def batchnorm(layer, values):
        centred = values - state[f"nodes/{layer}/batchnorm.running_mean"]
        return centred / np.sqrt(state[f"nodes/{layer}/batchnorm.running_var"] + 0.001)

    features = torch.randn(1, 40, DIM)
    frames = features[0].double().numpy()
    for number, offsets in enumerate([range(-2, 3), [-2, 0, 2], [-3, 0, 3], [0], [0]], start=1):
        times = range(-offsets[0], len(frames) - offsets[-1])
        spliced = np.array([np.concatenate([frames[t + o] for o in offsets]) for t in times])
        frames = batchnorm(f"tdnn{number}", np.maximum(affine(f"tdnn{number}", spliced), 0))
    stats = np.concatenate([frames.mean(0), np.sqrt(np.maximum(frames.var(0), 1e-10))])
    expected = [affine("tdnn6", stats), stats, batchnorm("tdnn6", affine("tdnn6", stats))]

    with torch.no_grad():
        ours = [*network(features, layers=["tdnn6.affine", "stats"]), *network(features)]
    for actual, wanted in zip(ours, expected, strict=True):
        np.testing.assert_allclose(actual[0], wanted, atol=5e-6)


OFFSETS = st.lists(st.integers(-4, 4), min_size=1, max_size=4)


@given(OFFSETS, OFFSETS, st.integers(-6, 6), st.integers(0, 30))
def test_any_offsets_pool_exactly_the_frames_that_exist(first, second, skip, extra):
    network = random_network(
        "input name=input\n"
        f"affine-layer name=a dim=3 input=Append({str(first)[1:-1]})\n"
        f"no-op-component name=b input=Append({str(second)[1:-1]}, input@{skip})\n"
        "stats-layer name=stats config=mean(0:1:1:25)\n"
        "output-layer name=output"
    )
    weight, bias = (network.state_dict()[f"nodes/a.{key}"] for key in ("weight", "bias"))

    def frames_of_b(features):
        inputs = dict(enumerate(features))
        a = {
            t: weight @ torch.cat([inputs[t + o] for o in first]) + bias
            for t in range(-4, 30)
            if all(t + o in inputs for o in first)
        }
        return [
            torch.cat([*(a[t + o] for o in second), inputs[t + skip]])
            for t in range(26)
            if all(t + o in a for o in second) and t + skip in inputs
        ]

    shortest = network.graph.receptive_field
    lengths = [shortest, shortest + extra]
    features = padded(lengths)
    assert not frames_of_b(features[0, : shortest - 1])
    (ours,) = network(features, torch.tensor(lengths))
    for row, length in enumerate(lengths):
        expected = torch.stack(frames_of_b(features[row, :length])).mean(0)
        torch.testing.assert_close(ours[row], expected)


@EXAMPLES
@pytest.mark.parametrize("filler", [torch.nan, torch.inf, 1e30])
def test_padding_never_reaches_an_embedding(text, filler):
    network = random_network(text)
    lengths = [60, network.graph.receptive_field, 33]
    features = padded(lengths, filler)
    (together,) = network(features, torch.tensor(lengths, dtype=torch.int32))
    alone = [network(row[None, :n])[0] for row, n in zip(features, lengths, strict=True)]
    torch.testing.assert_close(together, torch.cat(alone), rtol=0, atol=1e-5)


@EXAMPLES
def test_padding_changes_neither_gradients_nor_statistics(text):
    plain = random_network(text.replace("proportion=0.2", "proportion=0")).double().train()
    masked = copy.deepcopy(plain)
    features = padded([30, 30, 30, 45])[:3].double()
    plain(features[:, :30])[0].sin().sum().backward()
    masked(features, torch.tensor([30, 30, 30]))[0].sin().sum().backward()
    torch.testing.assert_close(masked.state_dict(), plain.state_dict())
    for ours, expected in zip(masked.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, expected.grad)


def test_batch_norm_trains_on_the_real_frames_of_unequal_rows():
    lengths = [9, 2, 5]
    frames = padded(lengths)
    ours, reference = BatchNorm(DIM, 1.0), torch.nn.BatchNorm1d(DIM, eps=0.001, affine=False)
    real = ~frames.isnan().any(2)
    torch.testing.assert_close(ours(frames, torch.tensor(lengths))[real], reference(frames[real]))
    torch.testing.assert_close(ours.running_mean, reference.running_mean)
    torch.testing.assert_close(ours.running_var, reference.running_var)


@pytest.mark.parametrize("lengths", [None, torch.tensor([6, 2, 4])])
def test_pooling_gradient_matches_finite_differences(lengths):
    torch.manual_seed(0)
    frames = torch.randn(3, 6, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: StatsPooling(stddev=True)(x, lengths), frames)


@pytest.mark.parametrize("lengths", [None, torch.tensor([2000])])
def test_pooling_half_precision_neither_overflows_nor_rounds(lengths):
    frames = torch.tensor([1000.0, 400.0], dtype=torch.float16).repeat(1000).view(1, -1, 1)
    assert StatsPooling(stddev=True)(frames, lengths).tolist() == [[700.0, 300.0]]


@EXAMPLES
@pytest.mark.parametrize("dtype", [None, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("lengths", [None, torch.tensor([30, 25, 20])], ids=["full", "padded"])
@pytest.mark.parametrize("constant_rows", [0, 1, 3])
def test_gradients_are_finite_in_every_precision(text, dtype, lengths, constant_rows):
    network, features = random_network(text).train(), torch.randn(3, 30, DIM)
    features[:constant_rows] = 1
    last = network.graph.output.terms[0].node
    with torch.autocast("cpu", dtype, enabled=dtype is not None):
        stats, hidden = network(features, lengths, ["stats", last])
        loss = torch.nn.functional.cross_entropy(network.classifier(hidden), torch.arange(3))
    # With no variance in the whole batch, each batch norm multiplies gradients by 32, which
    # float16 holds only once a gradient scaler has backed off.
    (loss * (2**-8 if dtype is torch.float16 and constant_rows == 3 else 1)).backward()
    assert stats.dtype == torch.float32
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


def test_a_batch_of_one_trains():
    network = random_network(shipped("tiny")).train()
    network(torch.randn(1, 30, DIM))[0].sum().backward()
    assert next(network.parameters()).grad.abs().sum() > 0


@EXAMPLES
@pytest.mark.parametrize("training", [True, False])
def test_forward_reads_no_value_on_the_host(text, training):
    """Meta tensors hold no values, so any read that would stall a GPU raises."""
    network = random_network(text).train(training).to("meta")
    (hidden,) = network(torch.empty(2, 30, DIM, device="meta"), torch.tensor([30, 20]))
    assert hidden.shape == (2, network.classifier.in_features)


def test_only_the_needed_nodes_run_and_each_once():
    network = random_network(TANGLED)
    ran = []
    for name, module in network.named_children():
        module.register_forward_hook(lambda *_, name=name: ran.append(name))
    network(torch.randn(1, 30, DIM), layers=["means", "means-pooling-0-10000"])
    assert ran == ["nodes/ahead/affine", "nodes/ahead/sigmoid", "nodes/means-pooling-0-10000"]


@pytest.mark.parametrize(
    ("mask", "extremes", "shared_over_time", "at_test"),
    [
        ("per-value", (0, 1), False, 0.8),
        ("per-dim", (0, 1.25), True, 1),
        ("continuous", (0.6, 1.4), True, 1),
    ],
)
def test_dropout_scales_as_kaldis(mask, extremes, shared_over_time, at_test):
    torch.manual_seed(0)
    dropout, ones = Dropout(0.2, mask), torch.ones(100, 3, 100)
    dropped = dropout(ones, None)
    assert (dropped.min().item(), dropped.max().item()) == pytest.approx(extremes, abs=0.01)
    assert dropped.mean().item() == pytest.approx(at_test, abs=0.02)
    assert torch.equal(dropped[:, 0], dropped[:, 1]) == shared_over_time
    torch.testing.assert_close(dropout.eval()(ones, None), ones * at_test)


def test_state_dict_keys_follow_any_layer_name():
    network = random_network(
        "input name=input\n"
        "batchnorm-layer name=train dim=4\n"
        "linear-component name=a.b dim=4\n"
        "linear-component name=a_b dim=4\n"
        "stats-layer name=forward config=mean(0:1:1:99)\n"
        "affine-layer name=classifier dim=3\n"
        "output-layer name=graph"
    )
    assert set(safetensors.torch.load(safetensors.torch.save(network.state_dict()))) == {
        "nodes/train/affine.weight",
        "nodes/train/affine.bias",
        "nodes/train/batchnorm.running_mean",
        "nodes/train/batchnorm.running_var",
        "nodes/a/b.weight",
        "nodes/a_b.weight",
        "nodes/classifier.weight",
        "nodes/classifier.bias",
        "classifier.weight",
        "classifier.bias",
    }
    assert network(torch.randn(2, 9, DIM))[0].shape == (2, 3)


@EXAMPLES
def test_the_graph_counts_the_parameters_that_torch_makes(text):
    network = random_network(text)
    assert network.graph.parameters == sum(each.numel() for each in network.parameters())
    assert network.classifier.weight.std() > 0


def test_misuse_is_named():
    network = random_network(shipped("tiny"))
    with pytest.raises(ValueError, match=r"15 or more frames, 7\].*\[1, 14, 7\]"):
        network(torch.zeros(1, 14, DIM))
    with pytest.raises(ValueError, match=r"frames, 7\].*\[1, 20, 8\]"):
        network(torch.zeros(1, 20, 8))
    with pytest.raises(ValueError, match="'tdnn5' is no segment-level"):
        network(torch.zeros(1, 20, DIM), layers=["tdnn5"])
    with pytest.raises(ValueError, match=r"2 lengths or a \[2, 20\] mask, not .* \[2, 19\]"):
        network(torch.zeros(2, 20, DIM), torch.ones(2, 19, dtype=torch.bool))
    with pytest.raises(ValueError, match="number of speakers"):
        Network(build_graph(TANGLED, "x", feat_dim=DIM, num_targets=None))
