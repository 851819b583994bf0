import numpy as np
import onnxruntime
import pytest
import soundfile
import torch

from xvecflow.features.front_end import FrontEnd
from xvecflow.models.modules.redimnet import ReDimNet
from xvecflow.models.pretrained.source import KALDI_FBANK


def features_of(speech, bins, frames):
    """Of four speakers."""
    front_end = FrontEnd(KALDI_FBANK.model_copy(update={"num_mel_bins": bins}))
    paths = [min(speaker.rglob("*.opus")) for speaker in sorted((speech / "dev").iterdir())[:4]]
    values = [front_end(soundfile.read(path, dtype="float32")[0]).values for path in paths]
    return torch.from_numpy(np.stack([each[50 : 50 + frames] for each in values]))


def relative_error(ours, theirs):
    return float(((ours - theirs).norm(dim=1) / theirs.norm(dim=1)).max())


@pytest.mark.parametrize(("size", "name"), [("small", "ReDimNetB1"), ("large", "ReDimNetB3")])
@torch.no_grad()
def test_against_wespeaker(oracles, speech, size, name):
    from wespeaker.models import redimnet

    torch.manual_seed(0)
    theirs, ours = getattr(redimnet, name)(feat_dim=72), ReDimNet(72, size)
    features = features_of(speech, 72, 61)
    # Mixes start even and norms as the identity, which would hide a wrong order.
    for key, parameter in theirs.named_parameters():
        if parameter.ndim == 1 or "inputs_weights" in key:
            parameter += 0.2 * torch.randn_like(parameter)
    for module in theirs.modules():
        if hasattr(module, "momentum"):
            module.momentum = None
    theirs(features)
    # Apart from the mixes, both define their tensors in the same order.
    mixes = [each[0] for each in list(theirs.backbone.inputs_weights)[1:]]
    rest = [each for key, each in theirs.state_dict().items() if "inputs_weights" not in key]
    keys = sorted(ours.state_dict(), key=lambda key: key.startswith("mixes."))
    ours.load_state_dict(dict(zip(keys, rest + mixes, strict=True)))
    # With random weights, the large size's 48 blocks magnify 32-bit rounding to nearly 1%.
    for network in (theirs.backbone, ours.stem, ours.stages, ours.mixes):
        network.double()
    for pooling in (theirs.pool, ours.pooling):
        pooling.register_forward_pre_hook(lambda _, inputs: inputs[0].float())
    features = features.double()
    expected = theirs.eval()(features)[-1]
    assert relative_error(ours.eval()(features), expected) < 1e-4
    assert relative_error(expected[1:], expected[:-1]) > 0.1


@pytest.mark.parametrize(("size", "in_paper"), [("small", 2.2e6), ("large", 3.0e6)])
def test_parameters_are_near_the_papers(size, in_paper):
    count = sum(each.numel() for each in ReDimNet(72, size).parameters())
    assert count == pytest.approx(in_paper, rel=0.08)


@pytest.mark.parametrize("size", ["small", "large"])
@pytest.mark.parametrize("bins", [13, 30, 48, 80])
@torch.no_grad()
def test_any_number_of_features_and_frames(size, bins):
    network = ReDimNet(bins, size, embedding_size=7).eval()
    pooled = []
    network.pooling.register_forward_hook(lambda *call: pooled.append(call[2]))
    for frames in (1, 5):
        embedding = network(torch.randn(1, frames, bins))
        assert embedding.shape == (1, 7)
        assert torch.equal(network.embedding(pooled[-1]), embedding)


def test_an_unknown_size_names_the_known_ones():
    with pytest.raises(ValueError, match="small, large, not 'b2'"):
        ReDimNet(72, "b2")


def test_it_learns_from_scratch(speech):
    torch.manual_seed(0)
    network, features = ReDimNet(24, embedding_size=4), features_of(speech, 24, 30)
    optimiser = torch.optim.Adam(network.parameters(), 1e-3)
    for _ in range(15):
        optimiser.zero_grad()
        loss = torch.nn.functional.cross_entropy(network(features), torch.arange(4))
        loss.backward()
        optimiser.step()
    assert loss < 0.1


@pytest.mark.parametrize("size", ["small", "large"])
def test_autocast(speech, size):
    torch.manual_seed(0)
    network, features = ReDimNet(16, size), features_of(speech, 16, 12)
    with torch.autocast("cpu", torch.bfloat16):
        rough = network(features).float()
    rough.square().mean().backward()
    assert all(each.grad.isfinite().all() for each in network.parameters())
    with torch.no_grad():
        assert torch.cosine_similarity(rough, network(features)).min() > 0.9


@torch.no_grad()
def test_onnx_export_takes_other_shapes(speech):
    network, dynamic = ReDimNet(30).eval(), torch.export.Dim.DYNAMIC
    program = torch.onnx.export(
        network,
        (torch.randn(2, 40, 30),),
        input_names=["x"],
        dynamic_shapes=({0: dynamic, 1: dynamic},),
        verbose=False,
    )
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    for features in (features_of(speech, 30, 77), torch.randn(1, 1, 30)):
        (found,) = session.run(None, {"x": features.numpy()})
        assert relative_error(torch.from_numpy(found), network(features)) < 1e-4
