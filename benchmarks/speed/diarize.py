"""Diarizing one long recording, beside pyannote's pipeline with the same two models."""

import shlex
import sys
from collections.abc import Iterator, Mapping
from functools import partial
from importlib.machinery import PathFinder
from itertools import cycle
from pathlib import Path

import soundfile

from xvecflow.audio.loader import AudioLoader
from xvecflow.audio.samples import Samples
from xvecflow.audio.source import AUDIO_SUFFIXES, AudioSource, UnusableAudio
from xvecflow.config.datasets import SynthesisSettings
from xvecflow.formats.rttm import Turn, read_rttm
from xvecflow.metrics.der import compare
from xvecflow.synthesis.corpus import conversations

from .audio import RATE
from .commands import CORES, BenchmarkError, module
from .inputs import Inputs
from .pyannote_pipeline import SEGMENTATION
from .results import LESS_ACCURATE
from .timing import TWO_CORES, Side, StageBenchmark
from .toolkits import ONNX, PACKAGES

_RTTM = "turns.rttm"
_SECONDS, _IDLE_SECONDS = 1800, 5
_VOICES = SynthesisSettings(speakers=8, conversations=30, seconds=4)
# Speech that a side does not find costs it no time.
_MOST_MISSED = 0.25


def prepare(inputs: Inputs) -> StageBenchmark:
    full, idle, models = Path("talk.wav"), Path("start.wav"), Path("models", "diarize")
    write_campplus(models)
    folder = inputs.corpus and inputs.corpus / "test-conversations"
    folder = folder if folder and folder.is_dir() else None
    seconds = inputs.scaled(_SECONDS, 2 * _IDLE_SECONDS)
    reference = join_conversations(folder, seconds, full)
    soundfile.write(idle, soundfile.read(full, _IDLE_SECONDS * RATE, dtype="int16")[0], RATE)

    def ours(audio: Path, out: Path) -> str:
        command = Path(sys.executable).with_name("xvecflow"), "diarize", models / "system", audio
        options = "--segmentation", SEGMENTATION, "--rttm", out / _RTTM, "--device", "cpu"
        return shlex.join(map(str, (*command, *options)))

    def peer(audio: Path, out: Path) -> str:
        return module("pyannote_pipeline", models / ONNX, out / _RTTM, audio)

    sides = [Side("ours", ours), Side(TWO_CORES, ours, cores=2)][: len(CORES)]
    speakers = len({turn.speaker for turn in reference})
    work = f"{seconds / 60:.1f} min, {speakers} {'speakers' if folder else 'synthetic voices'}"
    check = partial(_check, reference, folder is not None)
    return StageBenchmark(work, [*sides, Side("pyannote", peer)], idle, full, check)


def write_campplus(folder: Path) -> None:
    """Write the published CAM++ as our system, and as ONNX for pyannote."""
    has_pipeline = PathFinder.find_spec("lightning", [*sys.path, str(PACKAGES)])
    if not (has_pipeline and SEGMENTATION.exists()):
        raise BenchmarkError(f"pyannote's pipeline is not in {PACKAGES}. Run: make oracles")
    # Imported here, since it imports torch.
    from .toolkit_models import export, write_models

    write_models("campplus", folder, [])
    export("campplus", folder)


def join_conversations(folder: Path | None, seconds: float, path: Path) -> list[Turn]:
    """Write the conversations of a folder, or else synthetic ones, end to end. Return the turns."""
    turns: list[Turn] = []
    with soundfile.SoundFile(path, "w", RATE, 1, "PCM_16") as file:
        for samples, own in cycle(_conversations(folder)):
            if (start := file.frames / RATE) >= seconds:
                break
            file.write(samples[: round(seconds * RATE) - file.frames].clip(-1, 1))
            turns += [Turn(start + a, min(start + b, seconds), name) for a, b, name in own]
    return [turn for turn in turns if turn.start < seconds]


def _conversations(folder: Path | None) -> Iterator[tuple[Samples, list[Turn]]]:
    if folder is None:
        yield from (each[1:] for each in conversations(_VOICES))
        return
    reference, loader = read_rttm(folder / "reference.rttm"), AudioLoader(RATE)
    audio = (each for each in sorted(folder.iterdir()) if each.suffix in AUDIO_SUFFIXES)
    if not (files := [each for each in audio if each.stem in reference]):
        raise BenchmarkError(f"{folder}: has no audio that its reference.rttm names.")
    for file in files:
        try:
            yield loader.load(AudioSource(str(file))).samples, reference[file.stem]
        except UnusableAudio as reason:
            raise BenchmarkError(f"{file}: {reason}. Replace it.") from reason


def _check(reference: list[Turn], is_real: bool, outs: Mapping[str, Path]) -> str:
    rates = {}
    for side, out in outs.items():
        found = [turn for turns in read_rttm(out / _RTTM).values() for turn in turns]
        errors = compare(reference, found).errors
        rates[side] = errors.wrong / errors.speech
        if (missed := errors.missed / errors.speech) > _MOST_MISSED:
            raise BenchmarkError(f"diarize: the side '{side}' misses {missed:.0%} of the speech.")
    if not is_real:
        return "both find the speech, but these models cannot tell such voices apart"
    ours, theirs = rates["ours"], rates["pyannote"]
    return f"DER {ours:.1%} / {theirs:.1%}" + LESS_ACCURATE * (ours > theirs)
