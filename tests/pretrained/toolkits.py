"""What the tests of WeSpeaker, 3D-Speaker and SpeechBrain share."""

import subprocess
import sys

import pytest
import soundfile
import torch
from torch import nn

from xvecflow.errors import InputError
from xvecflow.features.front_end import FrontEnd
from xvecflow.models.pretrained.checkpoints import load_published

# With these, CAM++ has one segment, exactly one, and two and a part.
SECONDS = (1.234, 2.015, 4.5)


def voices(speech, seconds=SECONDS, skip=0):
    """Return samples of these durations, each of another speaker."""
    speakers = sorted(folder for folder in (speech / "dev").iterdir() if folder.is_dir())[skip:]
    clips = []
    for speaker, duration in zip(speakers, seconds, strict=False):
        file = next(f for f in sorted(speaker.rglob("*.opus")) if soundfile.info(f).duration > 6)
        samples, rate = soundfile.read(file, dtype="float32")
        clips.append(torch.from_numpy(samples[rate // 2 :][: round(duration * rate)]))
    return clips


@torch.no_grad()
def settle(model, front_end, speech, seconds=1.0, speakers=6):
    """Give a random network the batch norm statistics of real speech, and uneven scales."""
    for name, module in model.named_modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            module.momentum = None
            module.reset_running_stats()
            if module.affine:
                module.weight.uniform_(0.5, 1.5)
                module.bias.normal_(0, 0.2)
            # At full strength, a deep random ResNet's branches amplify rounding a thousandfold.
            if name.endswith("bn3"):
                module.weight *= 0.2
    clips = voices(speech, [seconds] * speakers, skip=len(SECONDS))
    model.train()(torch.stack([front_end(clip) for clip in clips]))
    return model.eval()


@torch.no_grad()
def assert_same_embeddings(published, reference, clips):
    """`reference` is the toolkit's own way from samples to an embedding."""
    network, front_end = load_published(published), FrontEnd(published.features)
    ours = torch.cat(
        [network(torch.from_numpy(front_end(clip.numpy()).values)[None]) for clip in clips]
    )
    theirs = torch.stack([reference(clip).flatten() for clip in clips])
    sizes = theirs.norm(dim=1)
    error = ((ours - theirs).norm(dim=1) / sizes).max()
    apart = torch.pdist(theirs).min() / sizes.max()
    print(f"relative error {error:.1e}, speakers apart by {apart:.2f}")
    assert error < 1e-3
    assert apart > 0.1


def refusal(source, path):
    """Return the message with which the import fails."""
    with pytest.raises(InputError) as raised:
        load_published(source.read(path, {}))
    message = str(raised.value)
    assert "\n" not in message
    return message


def assert_found_without_torch(source, path):
    code = (
        f"import pathlib, sys, {source.__name__} as source;"
        "assert source.files(pathlib.Path(sys.argv[1])); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, path], check=True)
