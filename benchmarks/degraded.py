"""Test speech with four kinds of degradation that were not seen in training."""

import shutil
from pathlib import Path

import numpy as np
import scipy.fft
import scipy.signal
import soundfile

from xvecflow.audio.loader import AudioLoader
from xvecflow.audio.samples import Samples, resample
from xvecflow.audio.source import AudioSource
from xvecflow.corpus.datasets.folder import audio_files
from xvecflow.corpus.datasets.listing import list_dataset

DEGRADATIONS = ("noise", "rooms", "telephone", "microphone")

_RATE, _TELEPHONE_RATE = 16_000, 8_000
_NOISE_SNR = 5
# Held out: whole kinds of noise, and the last rooms by name, as a building's are named alike.
_HELD_OUT = {"noise": 0.3, "rirs": 0.15}


def split_sounds(corpus: Path, folder: Path) -> None:
    """Copy the noises and rooms to `folder`/seen and `folder`/unseen."""
    for kind, share in _HELD_OUT.items():
        files = audio_files(corpus / kind)
        groups = sorted({file.relative_to(corpus / kind).parts[0] for file in files})
        unseen = groups[-max(1, round(share * len(groups))) :]
        for file in files:
            name = file.relative_to(corpus / kind)
            copy = folder / ("unseen" if name.parts[0] in unseen else "seen") / kind / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(file, copy)


def degrade(dataset: Path, trials: Path, unseen: Path, folder: Path) -> None:
    """Write the copies as `folder`/audio, and a trial list for each kind of degradation."""
    loader, random = AudioLoader(_RATE), np.random.default_rng(0)
    noises, rooms = (
        [loader.load(AudioSource(str(file))).samples for file in audio_files(unseen / kind)]
        for kind in ("noise", "rirs")
    )
    for utterance in list_dataset(dataset).utterances:
        clean = loader.load(utterance.audio).samples
        degraded = {
            "noise": _noisy(clean, noises[random.integers(len(noises))]),
            "rooms": scipy.signal.fftconvolve(clean, rooms[random.integers(len(rooms))]),
            "telephone": _band_limited(clean),
            "microphone": _recoloured(clean, random),
        }
        for kind, samples in degraded.items():
            path = folder / "audio" / _name(utterance.id, kind)
            path.parent.mkdir(parents=True, exist_ok=True)
            level = min(clean.std() / samples.std(), 0.99 / abs(samples).max())
            coding = (_TELEPHONE_RATE, "ULAW") if kind == "telephone" else (_RATE, "PCM_16")
            soundfile.write(path, level * samples[: len(clean)], *coding)
    rows = [line.split() for line in trials.read_text().splitlines()]
    for kind in DEGRADATIONS:
        lines = (f"{label} {enroll} {_name(test, kind)}\n" for label, enroll, test in rows)
        (folder / f"{kind}.txt").write_text("".join(lines))


def _name(utterance: str, kind: str) -> Path:
    return Path(utterance).with_name(f"{Path(utterance).stem}-{kind}.wav")


def _noisy(clean: Samples, noise: Samples) -> Samples:
    looped = np.resize(noise, len(clean))
    return clean + looped * clean.std() / max(looped.std(), 1e-6) * 10 ** (-_NOISE_SNR / 20)


def _band_limited(clean: Samples) -> Samples:
    band = scipy.signal.butter(6, (300, 3400), "bandpass", fs=_TELEPHONE_RATE, output="sos")
    return scipy.signal.sosfilt(band, resample(clean, _RATE, _TELEPHONE_RATE))


def _recoloured(clean: Samples, random: np.random.Generator) -> Samples:
    """Simulate another microphone: a gain of up to 6 dB up or down at each octave, interpolated."""
    octaves = np.arange(np.log2(62.5), np.log2(_RATE / 2) + 0.5)
    size = scipy.fft.next_fast_len(len(clean) + _RATE // 10, real=True)
    pitches = np.log2(scipy.fft.rfftfreq(size, 1 / _RATE).clip(1))
    decibels = np.interp(pitches, octaves, random.uniform(-6, 6, len(octaves)))
    return scipy.fft.irfft(scipy.fft.rfft(clean, size) * 10 ** (decibels / 20), size)
