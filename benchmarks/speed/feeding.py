"""An epoch's batches for ECAPA-512, with augmentation and without the network.

Ours reads copies that were stored beforehand, and WeSpeaker augments each chunk as it is read.
"""

import time
from collections.abc import Mapping
from pathlib import Path

from xvecflow.config.augment import AugmentSettings

from .agreement import require_equal
from .audio import write_clips
from .commands import job, run
from .inputs import Dataset, Inputs
from .kaldi_tables import write_lines
from .steps import FBANK, FRAMES, draw_egs, printed, self_timed, store_features
from .timing import StageBenchmark

_SECONDS, _BATCHES, _BATCH_SIZE = 300, 8, 128
_FOLDERS = ("rirs", "noise", "music")
_SETTINGS = AugmentSettings(
    speeds=(0.9, 1.1), kinds=("reverb", "noise", "music"), **{name: name for name in _FOLDERS}
)


def prepare(inputs: Inputs) -> StageBenchmark:
    for name in _FOLDERS:
        write_clips(inputs.corpus, name, min(inputs.scale, 1))
    data = Dataset(Path("feeding"), inputs.speech.first(inputs.scaled(_SECONDS, 30)))
    listed = write_lines(data.folder / "wavs.txt", (f"{w.path} {w.speaker}" for w in data.wavs))
    started = time.perf_counter()
    clean, copies = store_features(data), data.folder / "copies.shard"
    options = {"table": data.table, "clean": [clean], "features": FBANK, "augment": _SETTINGS}
    run(job("augment", data.folder, output=copies, **options), data.folder)
    egs = draw_egs(clean, copies)
    storing, batches = time.perf_counter() - started, inputs.scaled(_BATCHES, 1)

    work = (
        f"{batches} x {_BATCH_SIZE} chunks of {FRAMES} frames from {data.minutes:.1f} min of audio,"
        f" whose copies we stored once, in {storing:.1f} s"
    )
    files = {"ours": (egs, clean, copies), "wespeaker": (listed, *_FOLDERS)}
    sizes = (batches, _BATCH_SIZE, FRAMES)
    sides = [self_timed("feeding_sides", side, *sizes, *each) for side, each in files.items()]
    return StageBenchmark(work, sides, None, None, _check)


def _check(outs: Mapping[str, Path]) -> str:
    """The sides draw their own chunks and clips, so only the amounts can be compared."""
    ours, theirs = (printed(outs[side])["result"] for side in ("ours", "wespeaker"))
    require_equal("their batches", ours, theirs)
    return f"both gave {ours}"
