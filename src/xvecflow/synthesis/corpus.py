"""Writing a synthetic corpus: speaker/session/file.wav, or conversations with a reference RTTM."""

import wave
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from xvecflow.config.datasets import SynthesisSettings
from xvecflow.formats.atomic import atomic_path, write_text
from xvecflow.formats.rttm import REFERENCE_FILE, Turn, format_rttm
from xvecflow.synthesis.channel import FRAME_SECONDS, SAMPLE_RATE, draw_channel, record
from xvecflow.synthesis.layout import (
    MAX_VOICES,
    MIN_VOICES,
    conversation_names,
    recordings,
    speaker_name,
)
from xvecflow.synthesis.source_filter import speak
from xvecflow.synthesis.voice import draw_voice, drift

DRIFT_WITHIN_SESSION = 0.4


def synthesise_corpus(settings: SynthesisSettings, output: Path) -> None:
    """Write the files that `layout.listed_files` names. Adding files does not change the others."""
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


def conversations(
    settings: SynthesisSettings,
) -> Iterator[tuple[str, NDArray[np.float32], list[Turn]]]:
    """Yield each conversation's name, samples and turns, which do not overlap.

    A voice is the same speaker as in any synthetic corpus with its number and seed, in a new
    session.
    """
    for number, name in enumerate(conversation_names(settings)):
        # A key of four numbers, so that no session or recording shares these draws.
        random = generator(settings.seed, settings.first_speaker, number, 0, 0)
        count = random.integers(MIN_VOICES, min(MAX_VOICES, settings.speakers), endpoint=True)
        numbers = settings.first_speaker + random.choice(settings.speakers, count, replace=False)
        people = [
            (n, drift(draw_voice(generator(settings.seed, n)), random, 1.0), draw_channel(random))
            for n in numbers.tolist()
        ]
        parts, turns, now = [], [], 0.0
        for voice_number, voice, channel in people * settings.utterances:
            frames = round(settings.seconds * random.uniform(0.8, 1.2) / FRAME_SECONDS) + 1
            speech = speak(drift(voice, random, DRIFT_WITHIN_SESSION), frames, random)
            parts.append(record(speech, channel, random))
            turns.append(Turn(now, now + len(parts[-1]) / SAMPLE_RATE, speaker_name(voice_number)))
            now = turns[-1].end
        yield name, np.concatenate(parts), turns


def generator(seed: int, *numbers: int) -> np.random.Generator:
    """Return the random numbers of a voice, a session or a recording."""
    # A spawn key, because a plain list of seeds ignores trailing zeros.
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=numbers))
