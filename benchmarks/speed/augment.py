"""One corrupted copy of each utterance, as far as its features.

Ours also detects speech, subtracts the mean and selects frames, which Kaldi leaves for later.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from random import Random

from xvecflow.augment.augmenter import NOISE_GAP_SECONDS
from xvecflow.config.augment import AugmentSettings
from xvecflow.features.store import Shard

from .agreement import require_close, require_equal
from .audio import Wav, write_clips
from .commands import job, run
from .features import kaldi_mfcc
from .inputs import FEATURES, SHARD, Dataset, Inputs
from .kaldi_tables import read_matrices, write_lines
from .timing import Side, StageBenchmark, with_two_cores

_SECONDS = 1500
_FOLDERS = ("rirs", "noise", "music")
_SETTINGS = AugmentSettings(**{name: name for name in _FOLDERS})
_COPIES = "copies.scp"


def prepare(inputs: Inputs) -> StageBenchmark:
    clips = {name: write_clips(inputs.corpus, name, min(inputs.scale, 1)) for name in _FOLDERS}
    data = Dataset(Path("augment"), inputs.speech.first(inputs.scaled(_SECONDS, 30)))
    for each in (inputs.snippets, data):
        _list_copies(each, clips)
    sides = [*with_two_cores(Side("ours", _ours)), Side("kaldi", _kaldi)]
    return StageBenchmark(f"{data.minutes:.1f} min of audio", sides, inputs.snippets, data, _check)


def _ours(data: Dataset, out: Path) -> str:
    return job(
        *("augment", out),
        table=data.table,
        clean=[data.shard.path],
        output=out / SHARD,
        features=FEATURES,
        augment=_SETTINGS,
    )


def _kaldi(data: Dataset, out: Path) -> str:
    mfcc = kaldi_mfcc(data.folder / _COPIES, "-")
    return f"{mfcc} | copy-feats --compress=true ark:- ark:{out}/raw.ark"


def _list_copies(data: Dataset, clips: Mapping[str, Sequence[Wav]]) -> None:
    """Give Kaldi, for each utterance, the kind of copy that our job makes of it."""
    out, random = data.folder / "trial", Random(0)
    run(_ours(data, out), out)
    copies, wavs = Shard(out / SHARD), {wav.id: wav for wav in data.wavs}
    lines = []
    for key, kind in zip(copies.utterances, copies.corruptions, strict=True):
        options = _options(kind, wavs[key], {**clips, "babble": data.wavs}, random)
        lines.append(f"{key} wav-reverberate --shift-output=true {options} {wavs[key].path} - |")
    write_lines(data.folder / _COPIES, lines)


def _options(kind: str, wav: Wav, clips: Mapping[str, Sequence[Wav]], random: Random) -> str:
    if kind == "reverb":
        return f"--impulse-response={random.choice(clips['rirs']).path}"
    signals, starts = [], []
    if kind == "noise":
        start = 0.0
        while start < wav.seconds:
            clip = random.choice(clips[kind])
            signals.append(str(clip.path))
            starts.append(start)
            start += clip.seconds + NOISE_GAP_SECONDS
    else:
        count = random.choice(_SETTINGS.babble_talkers) if kind == "babble" else 1
        for clip in random.choices(clips[kind], k=count):
            signals.append(f"wav-reverberate --duration={wav.seconds} {clip.path} - |")
            starts.append(0)
    snrs = random.choices(getattr(_SETTINGS, f"{kind}_snrs"), k=len(signals))
    lists = {"additive-signals": signals, "start-times": starts, "snrs": snrs}
    return " ".join(f"--{name}='{','.join(map(str, each))}'" for name, each in lists.items())


def _check(outs: Mapping[str, Path]) -> str:
    """The sides draw their own clips, so only the amounts can be compared."""
    ours, theirs = Shard(outs["ours"] / SHARD), read_matrices(outs["kaldi"] / "raw.ark")
    require_equal("their copies", ours.utterances, list(theirs))
    seconds = sum(map(len, theirs.values())) * FEATURES.frame_shift / 1000
    require_close("lengths of copies", abs(ours.seconds.sum() / seconds - 1), 0.01)
    kinds = sorted(Counter(ours.corruptions).items())
    return "both made " + ", ".join(f"{count} {kind}" for kind, count in kinds)
