"""From audio files to embeddings, beside the toolkits' own networks and their ONNX exports."""

import os
import shlex
import sys
from collections.abc import Collection, Mapping, Sequence
from functools import cache, partial
from importlib.machinery import PathFinder
from itertools import cycle
from json import loads
from pathlib import Path

import numpy as np
import soundfile

from xvecflow.models.folder import read_spec

from .agreement import relative_error, require_close
from .audio import RATE
from .commands import CORES, LOG, BenchmarkError, module
from .inputs import Inputs
from .timing import TWO_CORES, MultiplyAdds, Side, StageBenchmark
from .toolkits import PACKAGES

_SHORTEST, _LONGEST, _VERIFIED_SECONDS = 2, 20, 5
# Enough that the work in int8 outlasts the start-up.
_FILES = {"campplus": 36, "ecapa": 36, "resnet": 18}
_OUTPUT = "xvectors.npy"
# What the installed command does.
_XVECFLOW = [sys.executable, "-c", "from xvecflow.cli import main; main()"]


def require_peers(onnx: bool) -> None:
    for name in ("speakerlab", "wespeaker", *["kaldi_native_fbank"] * onnx):
        if not PathFinder.find_spec(name, [*sys.path, str(PACKAGES)]):
            raise BenchmarkError(f"The package {name} is not in {PACKAGES}. Run: make oracles")


def prepare(inputs: Inputs, network: str, peers: Collection[str]) -> StageBenchmark:
    # Longest first, so that neither of two cores is left with a long file at the end.
    lengths = np.linspace(_LONGEST, _SHORTEST, inputs.scaled(_FILES[network], 2)).tolist()
    files, idle = _cut(inputs, network, lengths), _cut(inputs, "idle", [_SHORTEST / 2])
    folder = _models(inputs, network)
    if "onnx" in peers:
        from .toolkit_models import export

        export(network, folder)

    def ours(given: Sequence[Path], out: Path, copies: int = 1, precision: str = "float32") -> str:
        named = [_copy(path, n) for path in given for n in range(copies if given is files else 1)]
        options = "--output", out / _OUTPUT, "--precision", precision
        return _xvecflow("embed", folder / "system", *named, *options)

    def peer(side: str, given: Sequence[Path], out: Path) -> str:
        return module("toolkits", side, network, folder, out / _OUTPUT, *given)

    sides = [Side("ours", ours), Side(TWO_CORES, partial(ours, copies=2), cores=2)][: len(CORES)]
    for side in sorted(peers):
        command = partial(ours, precision=side) if side == "int8" else partial(peer, side)
        sides.append(Side(side, command))
    seconds = sum(lengths)
    # The start-up's own second of audio is taken off with it.
    frames = 100 * (seconds - _SHORTEST / 2)
    work = f"{len(files)} files, {seconds:.0f} s"
    multiply_adds = MultiplyAdds(frames * read_spec(folder / "system").multiply_adds)
    return StageBenchmark(work, sides, idle, files, _check, multiply_adds)


def prepare_verify(inputs: Inputs) -> StageBenchmark:
    folder, files = _models(inputs, "campplus"), _cut(inputs, "verify", [_VERIFIED_SECONDS] * 2)
    sides = [
        Side("ours", lambda two, _: _xvecflow("verify", folder / "system", *two, "--json")),
        Side("toolkit", lambda two, _: module("toolkits", "verify", "campplus", folder, "", *two)),
    ]
    return StageBenchmark(f"two files of {_VERIFIED_SECONDS} s", sides, None, files, _check_scores)


def _xvecflow(*arguments: object) -> str:
    return shlex.join([*_XVECFLOW, *map(str, arguments), "--device", "cpu"])


@cache
def _models(inputs: Inputs, network: str) -> Path:
    # Imported here, since it imports torch.
    from .toolkit_models import write_models

    write_models(network, folder := Path("models", network), _cut(inputs, "settling", [1.5] * 6))
    return folder


def _cut(inputs: Inputs, name: str, lengths: Sequence[float]) -> list[Path]:
    """Write files of these lengths in seconds, from the utterances joined end to end."""
    wavs, paths = cycle(inputs.speech.first(sum(lengths))), []
    Path(name).mkdir(exist_ok=True)
    for number, seconds in enumerate(lengths):
        samples, wanted = np.zeros(0, np.int16), round(seconds * RATE)
        while len(samples) < wanted:
            samples = np.append(samples, soundfile.read(next(wavs).path, dtype="int16")[0])
        paths.append(Path(name, f"{number}.wav"))
        soundfile.write(paths[-1], samples[:wanted], RATE)
    return paths


def _copy(path: Path, number: int) -> Path:
    copy = path.with_stem(f"{path.stem}-{number}")
    if not copy.exists():
        os.link(path, copy)
    return copy


def _check(outs: Mapping[str, Path]) -> str:
    found = {side: np.load(out / _OUTPUT) for side, out in outs.items()}
    ours, rounded = found.pop("ours"), found.pop("int8", None)
    errors = [relative_error(ours, each[:: len(each) // len(ours)]) for each in found.values()]
    agreement = require_close("embeddings", max(errors), 1e-3)
    if rounded is None:
        return agreement
    return f"{agreement}, and {require_close('those in int8', relative_error(rounded, ours), 0.5)}"


def _check_scores(outs: Mapping[str, Path]) -> str:
    ours, theirs = ((outs[side] / LOG).read_text().splitlines()[-1] for side in ("ours", "toolkit"))
    return require_close("scores", abs(loads(ours)[0]["score"] - float(theirs)), 1e-3)
