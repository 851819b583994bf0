"""A corpus of synthetic voices, written as a folder of speaker/session/file.wav."""

import wave
from itertools import groupby
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from xvecflow.config.synthesis import SynthesisSettings
from xvecflow.formats.atomic import atomic_path
from xvecflow.synthesis.channel import draw_channel, record
from xvecflow.synthesis.layout import recordings
from xvecflow.synthesis.source_filter import speak
from xvecflow.synthesis.spectra import FRAME_SECONDS, SAMPLE_RATE
from xvecflow.synthesis.voice import draw_voice, drift

_DRIFT_WITHIN_SESSION = 0.4


def synthesise_corpus(settings: SynthesisSettings, output: Path) -> None:
    """Write the files that `layout.recordings` names. None depends on how many there are."""
    sessions = groupby(recordings(settings), lambda item: (item.voice_number, item.session_number))
    with atomic_path(output) as folder:
        for (voice_number, session_number), members in sessions:
            random = _generator(settings.seed, voice_number, session_number)
            voice = drift(draw_voice(_generator(settings.seed, voice_number)), random, 1.0)
            channel = draw_channel(random)
            for recording in members:
                random = _generator(settings.seed, voice_number, session_number, recording.number)
                frames = round(settings.seconds * random.uniform(0.8, 1.2) / FRAME_SECONDS) + 1
                speech = speak(drift(voice, random, _DRIFT_WITHIN_SESSION), frames, random)
                _write_wav(folder / recording.path, record(speech, channel, random))


def _generator(seed: int, *numbers: int) -> np.random.Generator:
    # In a plain list of seeds, a trailing zero would change nothing.
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=numbers))


def _write_wav(path: Path, samples: NDArray[np.float32]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file, wave.open(file, "wb") as wav:
        wav.setnchannels(1)
        wav.setsampwidth(2)
        wav.setframerate(SAMPLE_RATE)
        wav.writeframes(np.rint(samples * 32768).clip(-32768, 32767).astype(np.int16).tobytes())
