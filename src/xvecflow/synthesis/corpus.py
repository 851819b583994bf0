"""A corpus of synthetic voices, written as a folder of speaker/session/file.wav."""

import wave
from itertools import groupby
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from xvecflow.config.synthesis import SynthesisSettings
from xvecflow.formats.atomic import atomic_path, write_text
from xvecflow.formats.rttm import REFERENCE_FILE, format_rttm
from xvecflow.synthesis.channel import draw_channel, record
from xvecflow.synthesis.conversations import conversations
from xvecflow.synthesis.draws import DRIFT_WITHIN_SESSION, generator
from xvecflow.synthesis.layout import recordings
from xvecflow.synthesis.source_filter import speak
from xvecflow.synthesis.spectra import FRAME_SECONDS, SAMPLE_RATE
from xvecflow.synthesis.voice import draw_voice, drift


def synthesise_corpus(settings: SynthesisSettings, output: Path) -> None:
    """Write the files that `layout.listed_files` names. None depends on how many there are."""
    if settings.conversations:
        _write_conversations(settings, output)
        return
    sessions = groupby(recordings(settings), lambda item: (item.voice_number, item.session_number))
    with atomic_path(output) as folder:
        for (voice_number, session_number), members in sessions:
            random = generator(settings.seed, voice_number, session_number)
            voice = drift(draw_voice(generator(settings.seed, voice_number)), random, 1.0)
            channel = draw_channel(random)
            for recording in members:
                random = generator(settings.seed, voice_number, session_number, recording.number)
                frames = round(settings.seconds * random.uniform(0.8, 1.2) / FRAME_SECONDS) + 1
                speech = speak(drift(voice, random, DRIFT_WITHIN_SESSION), frames, random)
                _write_wav(folder / recording.path, record(speech, channel, random))


def _write_conversations(settings: SynthesisSettings, output: Path) -> None:
    with atomic_path(output) as folder:
        reference = ""
        for name, samples, turns in conversations(settings):
            _write_wav(folder / f"{name}.wav", samples)
            reference += format_rttm(name, turns)
        write_text(folder / REFERENCE_FILE, reference)


def _write_wav(path: Path, samples: NDArray[np.float32]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file, wave.open(file, "wb") as wav:
        wav.setnchannels(1)
        wav.setsampwidth(2)
        wav.setframerate(SAMPLE_RATE)
        wav.writeframes(np.rint(samples * 32768).clip(-32768, 32767).astype(np.int16).tobytes())
