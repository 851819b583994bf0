"""The config that `xvecflow init` writes."""

import math
from pathlib import Path

import yaml

from xvecflow.cli.init_layout import FolderContents

_START = """\
# Check this with:  xvecflow run -n --configfile FILE
# Run it with:      xvecflow run --cores all --configfile FILE
# Results go to results/ in the working directory. A changed setting reruns only what depends on it.

# The defaults to start from: small (for CPUs), full (for GPUs), kaldi, or demo (a quick try).
# auto is full with a GPU, and small without.
preset: auto
"""
_SPLIT = "# One dataset is split by speaker into train, dev and test, and trial lists are made.\n"
_TRIALS = """
# Pairs to score. dev also chooses the layer and back end, and calibrates the system.
# Where there is no 'list', a balanced one is made.
"""
_SOUNDS = "\n# Recordings that are mixed into copies of the training audio.\n"
_NO_SOUNDS = "# augment: {noise: musan/noise, music: musan/music, rirs: RIRS_NOISES}\n"
_END = """
# To change the preset's choices, remove a '#'. `xvecflow network NAME` shows a network.
# network: etdnn
# train: {epochs: 10}
# features: {sample_rate: 8000}    # for telephone speech

# Several models, compared in one table.
# models: {first: {network: small}, second: {network: resnet6}}
"""


def config_text(layout: FolderContents) -> str:
    text = f"{_START}\n{_SPLIT * (len(layout.datasets) == 1)}datasets:\n"
    for name, dataset in layout.datasets.items():
        path = _quoted(dataset.path)
        value = f"{{path: {path}, part: {dataset.part}}}" if dataset.part else path
        text += f"  {name}: {value}    # {dataset.summary}\n"
    if layout.has_commands:
        text += "allow_commands: true    # the commands in wav.scp are run\n"
    if layout.trials:
        text += f"{_TRIALS}trials:\n"
    for name, listed in layout.trials.items():
        source = f"list: {_quoted(listed)}, " if listed else ""
        text += f"  {name}: {{{source}enroll: {name}, test: {name}}}\n"
    sounds = "".join(f"  {name}: {_quoted(path)}\n" for name, path in layout.sounds.items())
    return text + _SOUNDS + (f"augment:\n{sounds}" if sounds else _NO_SOUNDS) + _END


def _quoted(path: Path) -> str:
    return yaml.safe_dump(str(path), default_style='"', allow_unicode=True, width=math.inf).strip()
