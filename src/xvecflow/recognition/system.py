"""A trained system, ready to answer."""

import logging
import math
import os
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import cast

import numpy as np
from numpy.typing import NDArray

from xvecflow.errors import InputError
from xvecflow.formats.rttm import Turn
from xvecflow.metrics.calibration import Durations
from xvecflow.models.pretrained.sources import locate
from xvecflow.recognition.answers import DEFAULT_PRIOR, Identification, Rule, Verification, Voice
from xvecflow.recognition.enrollment import list_enrolled, list_voice
from xvecflow.recognition.inputs import Audio, FilePath, Loaded, is_pair, load
from xvecflow.recognition.speech_check import SpeechCheck
from xvecflow.recognition.stored import read_system

logger = logging.getLogger(__name__)

Enrollment = Voice | Audio | Sequence[Audio]
"""One speaker: a recording, a list of them, a folder of them, or what `enroll` made of those."""
Progress = Callable[[int, int], None]
"""Is told how many recordings or speakers are done, and of how many."""


class System:
    """A folder of results/systems, a Kaldi model's, or a published model, as a path or as
    `hf://owner/name[@revision]`. Whatever is wrong raises `InputError`.

    `device` is `auto`, `cpu`, `cuda` or `cuda:N`. Audio with under `min_speech` seconds of speech
    is refused. `sample_rate` is always that of bare arrays. A system whose network is the user's
    own Python is opened only with `trust_code`.
    """

    def __init__(
        self,
        folder: FilePath,
        *,
        device: str = "auto",
        min_speech: float = 0.5,
        trust_code: bool = False,
    ) -> None:
        if not 0 <= min_speech < math.inf:
            raise InputError(f"The least speech should be in seconds, like 0.5, not {min_speech}.")
        self.folder, _ = locate(os.fspath(folder))
        self._stored = read_system(self.folder, trust_code)
        self._features = self._stored.described.features
        self._check = SpeechCheck(self._features, min_speech)
        # Only now, as torch takes seconds to import.
        from xvecflow.recognition.engine import Engine

        self._engine = Engine(self.folder, self._stored, device, trust_code)

    @property
    def calibrated(self) -> bool:
        return self._stored.calibration is not None

    def embed(self, audio: Audio, *, sample_rate: int | None = None) -> NDArray[np.float32]:
        """Return the x-vector, as the network gives it."""
        return self._engine.embed(self._speech(audio, sample_rate))

    def verify(
        self,
        enrolled: Enrollment,
        audio: Audio,
        *,
        prior: float = DEFAULT_PRIOR,
        threshold: float | None = None,
        sample_rate: int | None = None,
    ) -> Verification:
        """Say whether both are one speaker, which beforehand has the probability `prior`."""
        rule = Rule(prior, threshold)
        voice = self.enroll(enrolled, sample_rate=sample_rate)
        scores, llrs = self._compare([voice], self._hear(audio, sample_rate))
        return rule.verify(scores[0], llrs[0] if llrs else None)

    def identify(
        self,
        enrolled: FilePath | Mapping[str, Enrollment],
        audio: Audio,
        *,
        prior: float = DEFAULT_PRIOR,
        threshold: float | None = None,
        sample_rate: int | None = None,
    ) -> Identification:
        """Say which of the enrolled speaks, if any. `prior` is the probability that one does."""
        rule, heard = Rule(prior, threshold), self._hear(audio, sample_rate)
        voices = self.enroll_speakers(enrolled, sample_rate=sample_rate)
        return rule.identify(list(voices), *self._compare(list(voices.values()), heard))

    def diarize(
        self,
        audio: Audio,
        *,
        speakers: int | None = None,
        threshold: float | None = None,
        sample_rate: int | None = None,
    ) -> list[Turn]:
        """Say who speaks when. With neither `speakers` nor `threshold`, they are counted."""
        check_stopping(speakers, threshold)
        loaded = self._speech(audio, sample_rate)
        turns = self._engine.diarize(loaded, speakers, threshold)
        if speakers and (found := len({turn.speaker for turn in turns})) < speakers:
            logger.warning(
                "%s: has speech for only %d of %d speakers.", loaded.name, found, speakers
            )
        return turns

    def enroll(
        self,
        audio: Enrollment,
        *,
        sample_rate: int | None = None,
        progress: Progress | None = None,
    ) -> Voice:
        """Embed one speaker once, for many comparisons.

        Of several recordings, those that cannot be used are left out with a warning.
        """
        if isinstance(audio, Voice):
            if audio.xvector.shape != (self._stored.backend.dim,):
                raise InputError(f"{self.folder}: did not enroll this voice. Enroll it again.")
            return audio
        recordings, heard, faults = _recordings(audio), [], []
        for done, recording in enumerate(recordings, 1):
            try:
                heard.append(self._hear(recording, sample_rate))
            except InputError as fault:
                faults.append(fault)
            if progress:
                progress(done, len(recordings))
        if not heard:
            raise faults[0] if faults else InputError("There is no recording to enroll. Give one.")
        for each in faults:
            logger.warning("%s The speaker is enrolled without it.", each)
        mean = np.mean([each.xvector for each in heard], axis=0)
        return Voice(mean, len(heard), sum(each.seconds for each in heard))

    def enroll_speakers(
        self,
        speakers: FilePath | Mapping[str, Enrollment],
        *,
        sample_rate: int | None = None,
        progress: Progress | None = None,
    ) -> dict[str, Voice]:
        """Enroll by name, from a mapping or from a folder with a file or a folder for each."""
        if not isinstance(speakers, Mapping | str | os.PathLike):
            raise InputError(
                'Enroll a folder, or speakers by name: {"ann": "a.wav", "bo": "b.wav"}.'
            )
        named = speakers if isinstance(speakers, Mapping) else list_enrolled(Path(speakers))
        if not named:
            raise InputError("Nobody is enrolled. Give at least one speaker.")
        voices = {}
        for done, (name, audio) in enumerate(named.items(), 1):
            try:
                voices[name] = self.enroll(audio, sample_rate=sample_rate)
            except InputError as fault:
                raise InputError(f"'{name}' cannot be enrolled: {fault}") from fault
            if progress:
                progress(done, len(named))
        return voices

    def _speech(self, audio: Audio, sample_rate: int | None) -> Loaded:
        loaded = load(audio, sample_rate, self._features)
        self._check(loaded)
        return loaded

    def _hear(self, audio: Audio, sample_rate: int | None) -> Voice:
        loaded = self._speech(audio, sample_rate)
        return Voice(
            self._engine.embed(loaded), 1, len(loaded.samples) / self._features.sample_rate
        )

    def _compare(self, voices: list[Voice], heard: Voice) -> tuple[list[float], list[float] | None]:
        models = np.array([voice.xvector for voice in voices])
        counts = [voice.recordings for voice in voices]
        scores = self._stored.backend.score_matrix(models, counts, heard.xvector[None])[:, 0]
        calibration = self._stored.calibration
        durations = Durations([voice.seconds for voice in voices], heard.seconds)
        return scores.tolist(), calibration.llrs(
            scores, durations
        ).tolist() if calibration else None


def check_stopping(speakers: int | None, threshold: float | None) -> None:
    if speakers is not None and threshold is not None:
        raise InputError("Give the number of speakers or a threshold, not both.")
    if speakers is not None and not (isinstance(speakers, Integral) and speakers >= 1):
        raise InputError(f"The number of speakers should be 1 or more, not {speakers!r}.")
    Rule(threshold=threshold)


def _recordings(audio: Audio | Sequence[Audio]) -> Sequence[Audio]:
    if isinstance(audio, str | os.PathLike):
        return list_voice(Path(audio)) if audio != "" and Path(audio).is_dir() else [audio]
    if isinstance(audio, list | tuple) and not is_pair(audio):
        return cast(Sequence[Audio], audio)
    return [cast(Audio, audio)]
