"""Training steps from stored data: ours, and those of WeSpeaker's modules in a plain loop."""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from xvecflow.config.egs import EgsSettings
from xvecflow.config.features import FeatureSettings
from xvecflow.corpus.selection import Selection
from xvecflow.models.modules.definitions import describe_module

from .agreement import require_close, require_equal
from .commands import LOG, job, module, run
from .inputs import SHARD, SOURCE, Dataset, Inputs
from .timing import Side, StageBenchmark

FBANK = FeatureSettings(
    kind="fbank", num_mel_bins=80, high_freq=0, window_type="hamming", vad={"enabled": False}
)
FRAMES = 200
# Our name for each network, and its batch size.
_WORK = {
    "campplus": ("campplus", 16),
    "ecapa": ("wespeaker-ecapa", 16),
    "resnet": ("wespeaker-resnet", 8),
}
_SECONDS = 120


def prepare(inputs: Inputs, network: str) -> StageBenchmark:
    name, batch_size = _WORK[network]
    batch_size, steps = min(inputs.scaled(batch_size, 4), batch_size), inputs.scaled(1, 1)
    folder = describe_module(name, {}, FBANK.dim, False, Path("steps", network)).folder
    arguments = (network, steps, batch_size, folder, *_stored(inputs))
    work = f"{steps} x {batch_size} chunks of {FRAMES} frames, after a first step"
    sides = [self_timed("steps_sides", side, *arguments) for side in ("ours", "wespeaker")]
    return StageBenchmark(work, sides, None, None, _check)


def self_timed(script: str, side: str, *arguments: object) -> Side:
    """A side that prints its own seconds, since starting torch would outlast its work."""
    command = module(script, side, *arguments)
    return Side(side, lambda *_: command, counted=lambda out: printed(out)["seconds"])


def printed(out: Path) -> Any:
    return json.loads((out / LOG).read_text().splitlines()[-1])


def store_features(data: Dataset) -> Path:
    shard = data.folder / SHARD
    settings = {"source": SOURCE, "features": FBANK, "encoding": "byte", "min_speech_frames": 1}
    run(
        job("compute_features", data.folder, table=data.table, output=shard, **settings),
        data.folder,
    )
    return shard


def draw_egs(clean: Path, *augmented: Path) -> Path:
    egs = EgsSettings(min_frames=FRAMES, max_frames=FRAMES, archives=1, heldout_utterances=1)
    out, shards = clean.parent, {"clean": [clean], "augmented": list(augmented)}
    data = Selection(source=SOURCE)
    run(job("make_egs", out, output=out / "egs", data=data, egs=egs, **shards), out)
    return out / "egs"


@cache
def _stored(inputs: Inputs) -> tuple[Path, Path]:
    shard = store_features(Dataset(Path("steps"), inputs.speech.first(_SECONDS)))
    return draw_egs(shard), shard


def _check(outs: Mapping[str, Path]) -> str:
    ours, theirs = (np.array(printed(outs[side])["result"]) for side in ("ours", "wespeaker"))
    require_equal("their steps", len(ours), len(theirs))
    return require_close("losses", np.abs(ours / theirs - 1).max(), 1e-3)
