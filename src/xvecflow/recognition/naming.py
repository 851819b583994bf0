"""Putting the names of enrolled people on the speakers that diarization found."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from itertools import pairwise

import numpy as np

from xvecflow.arrays import Float32s
from xvecflow.audio.samples import Samples
from xvecflow.config.features import FeatureSettings
from xvecflow.formats.rttm import Span, Turn
from xvecflow.recognition.answers import Identification, Voice
from xvecflow.recognition.inputs import AudioBlock
from xvecflow.recognition.speech import MIN_SPEECH, AudioSide, SpeechBlock, SpeechCheck
from xvecflow.speech.quality import quality_of

_MOST_SECONDS = 120
"""How much of a speaker's audio is used to identify them."""


def voices_of(
    side: AudioSide,
    turns: Sequence[Turn],
    features: FeatureSettings,
    embed: Callable[[Iterable[SpeechBlock], str], Float32s],
) -> dict[str, Voice]:
    """Join each speaker's turns, and embed them as one recording. A speaker with too little
    speech for a decision is left out."""
    rate, spans = features.sample_rate, _longest_spans(turns)
    pieces: dict[str, list[Samples]] = {speaker: [] for speaker in spans}
    for block in side.audio.blocks(features, side.number):
        for speaker, own in spans.items():
            for span in own:
                start, end = (max(0, round((time - block.offset) * rate)) for time in span)
                pieces[speaker].append(block.samples[start:end].copy())
    voices = {}
    for speaker, own_pieces in pieces.items():
        joined = AudioBlock(0, np.concatenate(own_pieces), True)
        if len(joined.samples) < features.frame_samples:
            continue
        seconds = len(joined.samples) / rate
        # Where the user marked the speech, the turns lie within it and need no detector.
        marks = None if side.marks is None else np.array([[0, seconds]])
        check = SpeechCheck(features, MIN_SPEECH, marks)
        if (frames := check.speech(joined)) is not None and check.is_enough_to_decide:
            xvector = embed([SpeechBlock(joined, frames)], side.name)
            voices[speaker] = Voice(xvector, 1, seconds, quality=quality_of(joined.samples, rate))
    return voices


def with_names(
    turns: Sequence[Turn], answers: Mapping[str, Identification], enrolled: Container[str]
) -> list[Turn]:
    """Diarization has told the speakers apart, so a name goes only to the one who fits it best."""
    names: dict[str, str] = {}
    for speaker in sorted(answers, key=lambda each: -answers[each].candidates[0].score):
        if (name := answers[speaker].speaker) is not None and name not in names.values():
            names[speaker] = name
    for speaker in {turn.speaker for turn in turns} - set(names):
        label = speaker
        while label in enrolled:  # somebody may really be enrolled as 'speaker1'
            label += "?"
        names[speaker] = label
    return [turn._replace(speaker=names[turn.speaker]) for turn in turns]


def _longest_spans(turns: Sequence[Turn]) -> dict[str, list[Span]]:
    """Return each speaker's longest stretches without overlap, up to the limit, in order."""
    events = sorted(
        (time, step, turn.speaker)
        for turn in turns
        for time, step in ((turn.start, 1), (turn.end, -1))
    )
    alone: list[Turn] = []
    speaking: list[str] = []
    for (time, step, speaker), (until, _, _) in pairwise(events):
        if step > 0:
            speaking.append(speaker)
        else:
            speaking.remove(speaker)
        if len(speaking) == 1 and until > time:
            alone.append(Turn(time, until, speaking[0]))
    spans: dict[str, list[Span]] = {}
    left: dict[str, float] = {}
    for start, end, speaker in sorted(alone, key=lambda turn: turn.start - turn.end):
        if (length := min(end - start, left.setdefault(speaker, _MOST_SECONDS))) > 0:
            spans.setdefault(speaker, []).append((start, start + length))
            left[speaker] -= length
    return {speaker: sorted(own) for speaker, own in spans.items()}
