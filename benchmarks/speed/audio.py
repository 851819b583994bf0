"""The audio that both sides read, decoded once to 16-bit WAV."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import numpy as np
import soundfile

from xvecflow.audio.loader import AudioLoader
from xvecflow.audio.samples import Samples
from xvecflow.audio.source import AudioSource, UnusableAudio
from xvecflow.augment.simulated import coloured_noise, draw_noise, draw_room
from xvecflow.augment.sources import clip_files
from xvecflow.config.datasets import SynthesisSettings
from xvecflow.corpus.datasets.folder import list_folder
from xvecflow.corpus.utterances import Utterance
from xvecflow.synthesis.corpus import synthesise_corpus

from .commands import BenchmarkError

RATE = 16_000
# Synthesis is slow, and no stage is faster on a file that is repeated under another name.
_MOST_SYNTHETIC_SECONDS = 900
_VOICE_SECONDS = 8
_SIMULATED_CLIPS = {"rirs": 50, "noise": 150, "music": 5}


@dataclass(frozen=True)
class Wav:
    path: Path
    seconds: float
    speaker: str = ""

    @property
    def id(self) -> str:
        return self.path.stem

    @property
    def utterance(self) -> Utterance:
        return Utterance(self.id, self.speaker, "", AudioSource(str(self.path.absolute())))


class Speech:
    """Utterances in a fixed random order, which start over when the corpus is used up."""

    def __init__(self, corpus: Path | None, most_seconds: float) -> None:
        folder = corpus / "train" if corpus else _synthesise(most_seconds)
        self._wavs: list[Wav] = []
        self._more = self._repeated(list_folder(folder, None).utterances, folder)

    def first(self, seconds: float) -> list[Wav]:
        """Return at least this much speech, of two speakers or more."""
        total, speakers = 0.0, set()
        for number in count():
            if total >= seconds and len(speakers) > 1:
                break
            if number == len(self._wavs):
                self._wavs.append(next(self._more))
            total += self._wavs[number].seconds
            speakers.add(self._wavs[number].speaker)
        return self._wavs[:number]

    def snippets(self) -> list[Wav]:
        """Return the loudest third of a second of two speakers."""
        made = []
        for wav in {each.speaker: each for each in self.first(0)}.values():
            samples, _ = soundfile.read(wav.path, dtype="float32")
            start = max(int(np.abs(samples).argmax()) - RATE // 6, 0)
            path = Path("snippets") / wav.path.name
            made.append(_write(path, samples[start : start + RATE // 3], wav.speaker))
        return made

    def _repeated(self, utterances: list[Utterance], folder: Path) -> Iterator[Wav]:
        paths = (Path("speech") / f"utterance{number:07d}.wav" for number in count())
        loader, decoded = AudioLoader(RATE), []
        for index in np.random.default_rng(0).permutation(len(utterances)):
            try:
                samples = loader.load(utterances[index].audio).samples
            except UnusableAudio:
                continue
            decoded.append(_write(next(paths), samples, utterances[index].speaker))
            yield decoded[-1]
        if len({wav.speaker for wav in decoded}) < 2:
            raise BenchmarkError(f"{folder}: needs audio of two speakers, as speaker/.../file.")
        while True:
            for wav, path in zip(decoded, paths, strict=False):
                path.hardlink_to(wav.path)
                yield replace(wav, path=path)


def write_clips(corpus: Path | None, name: str, share: float) -> list[Wav]:
    """Fill the folder `name` with a share of the corpus's rirs, noise or music, or simulate it."""
    if corpus and (corpus / name).is_dir():
        files, loader = clip_files(name, corpus / name), AudioLoader(RATE)
        channel = 0 if name == "rirs" else None
        sources = [AudioSource(str(path), channel=channel) for path in files]
        sounds = _usable(loader, sources[: math.ceil(share * len(files))])
    else:
        random = np.random.default_rng(0)
        sounds = (_simulate(name, random) for _ in range(math.ceil(share * _SIMULATED_CLIPS[name])))
    return [_write(Path(name) / f"{number}.wav", each) for number, each in enumerate(sounds)]


def _usable(loader: AudioLoader, sources: list[AudioSource]) -> Iterator[Samples]:
    for source in sources:
        try:
            yield loader.load(source).samples
        except UnusableAudio:
            continue


def _simulate(name: str, random: np.random.Generator) -> Samples:
    if name == "music":
        sound = coloured_noise(60 * RATE, 1, RATE, random)
    else:
        sound = draw_room(RATE, random) if name == "rirs" else draw_noise(RATE, random)
    return 0.9 * sound / np.abs(sound).max()


def _synthesise(seconds: float) -> Path:
    speakers = max(math.ceil(min(seconds, _MOST_SYNTHETIC_SECONDS) / (4 * _VOICE_SECONDS)), 2)
    settings = SynthesisSettings(speakers=speakers, sessions=2, seconds=_VOICE_SECONDS)
    synthesise_corpus(settings, Path("voices"))
    return Path("voices").absolute()


def _write(path: Path, samples: Samples, speaker: str = "") -> Wav:
    path.parent.mkdir(exist_ok=True)
    soundfile.write(path, np.rint(samples * 32768).clip(-32768, 32767).astype(np.int16), RATE)
    return Wav(path, len(samples) / RATE, speaker)
