"""From WAV files to the stored, normalised frames of speech."""

import math
from collections.abc import Mapping
from pathlib import Path
from statistics import median

from xvecflow.features.store import Shard

from .agreement import relative_error, require_close
from .inputs import CONF, SHARD, Dataset, Inputs
from .kaldi_tables import read_matrices
from .timing import Side, StageBenchmark, with_two_cores


def prepare(inputs: Inputs) -> StageBenchmark:
    data = inputs.training
    sides = [*with_two_cores(Side("ours", Dataset.features_job)), Side("kaldi", _kaldi)]
    return StageBenchmark(f"{data.minutes:.1f} min of audio", sides, inputs.snippets, data, _check)


def kaldi_mfcc(wav_scp: Path, ark: Path | str) -> str:
    return f"compute-mfcc-feats --config={CONF}/mfcc.conf scp:{wav_scp} ark:{ark}"


def _kaldi(data: Dataset, out: Path) -> str:
    """Kaldi's recipe also compresses the raw features. That has no counterpart in ours."""
    return (
        f"{kaldi_mfcc(data.wav_scp, out / 'raw.ark')}\n"
        f"compute-vad --config={CONF}/vad.conf ark:{out}/raw.ark ark:{out}/vad.ark\n"
        f"apply-cmvn-sliding --config={CONF}/cmn.conf ark:{out}/raw.ark ark:- |"
        f" select-voiced-frames ark:- ark,s,cs:{out}/vad.ark ark:- |"
        f" copy-feats --compress=true ark:- ark:{out}/feats.ark"
    )


def _check(outs: Mapping[str, Path]) -> str:
    """Both sides quantise to one byte per value, but not in the same way."""
    ours, theirs = Shard(outs["ours"] / SHARD), read_matrices(outs["kaldi"] / "feats.ark")
    frames = sum(map(len, theirs.values()))
    require_close("counts of speech frames", abs(ours.frames.sum() / frames - 1), 0.01)
    errors = [
        relative_error(ours.values(entry), theirs[key])
        for entry, key in enumerate(ours.utterances)
        if len(theirs.get(key, ())) == ours.frames[entry]
    ]
    return require_close("stored features", median(errors or [math.inf]), 0.03)
