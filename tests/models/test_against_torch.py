"""Our weights go into compositions of torch's own layers, on [batch, channel, time] tensors."""

import pytest
import torch
from models.example_networks import DIM, random_network
from torch import nn
from torch.nn import functional

from xvecflow.models.xconfig import operations as op
from xvecflow.models.xconfig.interpreter.pooling import AttentivePooling

MEAN = "stats-layer name=stats config=mean+stddev(0:1:1:999)"


def built(*lines):
    """The network in float64, its weights by node, and features of an odd length."""
    network = random_network("\n".join(["input name=input", *lines, "output-layer name=output"]))
    state = network.double().state_dict()
    weights = {key.removeprefix("nodes/").replace("/", "."): each for key, each in state.items()}
    return network, weights, torch.randn(2, 21, DIM, dtype=torch.float64) + 1


def assert_pools_to(network, features, expected):
    """`expected` is [batch, dim, time]."""
    deviation = expected.var(2, correction=0).clamp_min(1e-10).sqrt()
    torch.testing.assert_close(network(features)[0], torch.cat([expected.mean(2), deviation], 1))


def conv1d(values, weights, name, dilation=1):
    weight = weights[f"{name}.weight"].unflatten(1, (-1, values.shape[1])).transpose(1, 2)
    return functional.conv1d(values, weight, weights[f"{name}.bias"], 1, "same", dilation)


def norm(values, weights, name):
    keys = ("running_mean", "running_var", "scale", "offset")
    return functional.batch_norm(values, *(weights[f"{name}.{key}"] for key in keys))


@pytest.mark.parametrize("variance", [False, True])
def test_mean_norm(variance):
    network, weights, features = built(
        f"mean-norm-layer name=m variance={variance}", "tanh-layer name=t", MEAN
    )
    values = features.mT
    values = functional.instance_norm(values) if variance else values - values.mean(2, True)
    assert_pools_to(network, features, conv1d(values, weights, "t.affine").tanh())


def test_ecapas_layers():
    network, weights, features = built(
        "conv1d-layer name=c dim=12 kernel-size=5 dilation=2",
        "se-res2-layer name=b groups=4 dilation=3 bottleneck-dim=5",
        MEAN,
    )

    def unit(values, convolution, batchnorm, dilation=1):
        return norm(conv1d(values, weights, convolution, dilation).relu(), weights, batchnorm)

    first = unit(features.mT, "c.conv", "c.batchnorm", 2)
    x1, x2, x3, x4 = unit(first, "b.affine1", "b.batchnorm1").chunk(4, dim=1)
    y1 = unit(x1, "b.res2.convolutions.0", "b.res2.norms.0", 3)
    y2 = unit(x2 + y1, "b.res2.convolutions.1", "b.res2.norms.1", 3)
    y3 = unit(x3 + y2, "b.res2.convolutions.2", "b.res2.norms.2", 3)
    last = unit(torch.cat([y1, y2, y3, x4], 1), "b.affine2", "b.batchnorm2")
    squeezed = conv1d(last.mean(2, keepdim=True), weights, "b.se.squeeze").relu()
    gate = conv1d(squeezed, weights, "b.se.excite").sigmoid()
    assert_pools_to(network, features, first + gate * last)


def test_resnets_layers():
    network, weights, features = built(
        "conv2d-layer name=c channels=3 stride=2 frequency-stride=1",
        "resnet-layer name=r channels=4 blocks=2 stride=2",
        MEAN,
    )

    def unit(image, convolution, batchnorm, stride=1):
        weight = weights[f"{convolution}.weight"].permute(0, 3, 2, 1)
        image = functional.conv2d(image, weight, None, stride, weight.shape[2] // 2)
        return norm(image, weights, batchnorm)

    def branch(image, block, stride):
        image = unit(image, f"{block}.conv1", f"{block}.batchnorm1", stride).relu()
        return unit(image, f"{block}.conv2", f"{block}.batchnorm2")

    image = unit(features.mT[:, None], "c.conv", "c.batchnorm", (1, 2)).relu()
    image = (branch(image, "r.1", 2) + unit(image, "r.1.shortcut", "r.1.batchnorm3", 2)).relu()
    image = (branch(image, "r.2", 1) + image).relu()
    assert image.shape == (2, 4, 4, 6)
    assert_pools_to(network, features, image.transpose(1, 2).flatten(1, 2))


@pytest.mark.parametrize("kind", ["plain-lstm-layer", "plain-blstm-layer"])
def test_lstm(kind):
    network, weights, features = built(f"{kind} name=l cell-dim=5", MEAN)
    reference = nn.LSTM(DIM, 5, batch_first=True, bidirectional="blstm" in kind).double()
    reference.load_state_dict(
        {
            key.rpartition(".")[2] + "_reverse" * ("backwards" in key): each
            for key, each in weights.items()
            if key.startswith("l.")
        }
    )
    assert_pools_to(network, features, reference(features)[0].mT)


def test_self_attention():
    network, weights, features = built(
        "self-attention-layer name=a heads=2 input=Append(0,1)", MEAN
    )
    reference = nn.MultiheadAttention(2 * DIM, 2, batch_first=True).double()
    names = {"in_proj_": "a.attention.project.", "out_proj.": "a.attention.combine."}
    reference.load_state_dict(
        {
            name + key: weights[ours + key]
            for name, ours in names.items()
            for key in ("weight", "bias")
        }
    )
    spliced = torch.cat([features[:, :-1], features[:, 1:]], 2)
    normalised = functional.rms_norm(spliced, [2 * DIM], eps=0)
    assert_pools_to(network, features, (spliced + reference(*[normalised] * 3)[0]).mT)


@pytest.mark.parametrize(("heads", "context"), [(6, True), (6, False), (2, True), (1, False)])
def test_attentive_pooling_and_its_gradient(heads, context):
    torch.manual_seed(0)
    pooling = AttentivePooling(6, op.AttentivePooling(99, 4, heads, context)).double()
    frames = (3 * torch.randn(2, 9, 6, dtype=torch.float64) + 1).requires_grad_()

    seen, weight = frames, pooling.hidden.weight
    if context:
        plain = [frames.mean(1, True), frames.std(1, correction=0, keepdim=True)]
        seen = torch.cat([frames, *(each.expand_as(frames) for each in plain)], 2)
        weight = torch.cat([weight, pooling.context.weight], 1)
    scores = pooling.score(functional.linear(seen, weight, pooling.hidden.bias).tanh())
    alpha = scores.softmax(1).repeat_interleave(6 // heads, dim=2)
    mean = (alpha * frames).sum(1)
    expected = torch.cat([mean, ((alpha * frames**2).sum(1) - mean**2).sqrt()], 1)

    ours, wanted = pooling(frames, None), [frames, *pooling.parameters()]
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(each.sin().sum(), wanted) for each in (ours, expected))
    )


@pytest.mark.parametrize("window", [9, 16, 999])
def test_strides_after_any_offsets_pool_the_frames_in_the_window(window):
    network, _, _ = built(
        "no-op-component name=n input=Append(-3,2)",
        "conv2d-layer name=a channels=2 kernel-size=1 stride=2",
        "conv2d-layer name=b channels=2 kernel-size=1 stride=3",
        f"stats-layer name=stats config=mean(0:1:1:{window})",
    )
    seen = []
    network.get_submodule(f"nodes/stats-pooling-0-{window}").register_forward_pre_hook(
        lambda _, inputs: seen.extend(inputs[1].tolist())
    )
    lengths = range(6, 31)
    network(torch.randn(len(lengths), 30, DIM).double(), torch.tensor(lengths))
    assert seen == [sum(time <= window for time in range(3, n - 2, 6)) for n in lengths]
