"""Conversations among synthetic voices: turns one after another, each voice on its own channel."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from xvecflow.config.synthesis import SynthesisSettings
from xvecflow.formats.rttm import Turn
from xvecflow.synthesis.channel import draw_channel, record
from xvecflow.synthesis.draws import DRIFT_WITHIN_SESSION, generator
from xvecflow.synthesis.layout import FEWEST_VOICES, MOST_VOICES, conversation_names, speaker_name
from xvecflow.synthesis.source_filter import speak
from xvecflow.synthesis.spectra import FRAME_SECONDS, SAMPLE_RATE
from xvecflow.synthesis.voice import draw_voice, drift


def conversations(
    settings: SynthesisSettings,
) -> Iterator[tuple[str, NDArray[np.float32], list[Turn]]]:
    """Yield each one's name, samples and turns. The voices are those of the same numbers and
    seed in any other synthetic corpus, on other occasions."""
    for number, name in enumerate(conversation_names(settings)):
        # Four numbers, so that no session or recording has the same draws.
        random = generator(settings.seed, settings.first_speaker, number, 0, 0)
        count = random.integers(FEWEST_VOICES, min(MOST_VOICES, settings.speakers), endpoint=True)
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
