"""`System`, the Python API of a trained speaker recognition system."""

import math
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import wraps
from numbers import Integral
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from xvecflow.backend.calibration import Durations
from xvecflow.diarization.clustering.labels import SpeakerCount
from xvecflow.errors import InputError
from xvecflow.formats.rttm import Turn
from xvecflow.models.pretrained.registry import locate
from xvecflow.recognition.answers import (
    DEFAULT_PRIOR,
    DecisionRule,
    Identification,
    Verification,
    Voice,
)
from xvecflow.recognition.audio_warnings import AudioWarnings
from xvecflow.recognition.false_accepts import FalseAccept, Thresholds, parse_false_accept
from xvecflow.recognition.inputs import (
    Audio,
    AudioInput,
    FilePath,
    is_pair,
    list_enrolled,
    list_voice,
)
from xvecflow.recognition.speech import (
    AudioSide,
    Channel,
    Marks,
    OneChannel,
    Progress,
    SpeechReader,
    check_channel,
    for_channels,
    marked,
    read_marks,
)
from xvecflow.recognition.stored import read_system
from xvecflow.speech.marks import SpeechMarks

Enrollment = Voice | Audio | Sequence[Audio]
"""One speaker: a recording, a list or folder of recordings, or the `Voice` from `enroll`."""

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _warning_once(
    method: Callable[Concatenate["System", Arguments], Result],
) -> Callable[Concatenate["System", Arguments], Result]:
    """Make a method give one warning for each kind, with a count, as it ends."""

    @wraps(method)
    def counting(self: "System", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with self.counting_warnings():
            return method(self, *args, **kwargs)

    return counting


class System:
    """A trained system that embeds, verifies, identifies and diarizes recordings.

    `folder` is a folder under results/systems, a Kaldi model's folder, or a published model, as a
    path or as `hf://owner/name[@revision]`. Any fault in the input raises `InputError`.

    `device` is `auto`, `cpu`, `cuda` or `cuda:N`. Audio with under `min_speech` seconds of speech
    is refused; by default that is 0.5 for decisions, while `embed` takes less with a warning.
    A system whose network is the user's own Python is opened only with `trust_code`.
    `vad`, `clustering` and `segmentation` replace the system's own settings.

    The methods share four keywords. `sample_rate` is the rate of audio that is given as a bare
    array. `channel` is a number from 1, `mix` or `each`; with `each` the result is a list with an
    answer for each channel, and None for a channel without speech. `speech` marks the speech
    instead of the VAD, as an RTTM or segments file or as (start, end) pairs in seconds. `progress`
    is called with the work done so far and the total.
    """

    def __init__(
        self,
        folder: FilePath,
        *,
        device: str = "auto",
        min_speech: float | None = None,
        trust_code: bool = False,
        vad: str | None = None,
        clustering: str | None = None,
        segmentation: FilePath | None = None,
    ) -> None:
        if min_speech is not None and not 0 <= min_speech < math.inf:
            raise InputError(f"The least speech should be in seconds, like 0.5, not {min_speech}.")
        self.folder, _ = locate(os.fspath(folder))
        stored = read_system(self.folder, trust_code)
        source = os.fspath(segmentation) if segmentation else None
        self._stored = stored.using(vad, clustering, source)
        self._thresholds = Thresholds(self.folder, stored.dev_scores)
        self._speech_reader = SpeechReader(min_speech)
        self._warnings = self._speech_reader.warnings
        # Imported only now, so that a wrong path is reported before torch takes its seconds to
        # load.
        from xvecflow.recognition.engine import Engine

        self._engine = Engine(self.folder, self._stored, device, trust_code)
        if segmentation:
            # Load the segmentation model now, so that a fault in it is not blamed on the first
            # recording.
            _ = self._engine.diarizer

    @property
    def calibrated(self) -> bool:
        """Whether the results have likelihood ratios and probabilities, besides scores."""
        return self._stored.calibration is not None

    @property
    def warning_counts(self) -> dict[str, int]:
        """For each kind of warning about audio, how many recordings have had it."""
        return dict(self._warnings.counts)

    def counting_warnings(self) -> AbstractContextManager[None]:
        """Hold back the warnings about audio within a `with` block. As it ends, one is logged for
        each kind, with the number of recordings."""
        return self._warnings.together()

    def threshold_for(
        self, false_accept: FalseAccept, *, speakers: int = 1, recordings: int | Collection[int] = 1
    ) -> float:
        """Return the score at which this share of strangers is accepted, going by the dev scores.

        A stranger is accepted by reaching it against any of the enrolled `speakers`. `recordings`
        is the number that each is enrolled with, or a collection of those numbers.
        """
        sizes = recordings if isinstance(recordings, Collection) else [recordings]
        return self._thresholds.find(parse_false_accept(false_accept), speakers, sizes)

    @_warning_once
    def embed(
        self,
        audio: Audio,
        *,
        sample_rate: int | None = None,
        channel: Channel = None,
        speech: Marks = None,
        progress: Progress | None = None,
    ) -> NDArray[np.float32] | Any:
        """Return the x-vector, as the network gives it."""

        def answer(side: AudioSide) -> NDArray[np.float32]:
            return self._embed_side(side._replace(is_only_embedded=True)).xvector

        given = AudioInput(audio, sample_rate)
        return for_channels(given, channel, speech, progress, answer, self._warnings)

    @_warning_once
    def verify(
        self,
        enrolled: Enrollment,
        audio: Audio,
        *,
        prior: float = DEFAULT_PRIOR,
        threshold: float | None = None,
        false_accept: FalseAccept | None = None,
        sample_rate: int | None = None,
        channel: Channel = None,
        speech: Marks = None,
        progress: Progress | None = None,
    ) -> Verification | Any:
        """Decide whether `audio` is of the `enrolled` speaker.

        `prior` is the probability of the same speaker before listening. With `threshold`, the raw
        score decides instead of the calibrated probability. With `false_accept`, such as 0.01 or
        "1%", that threshold is the one from `threshold_for`.
        """
        rule = DecisionRule(prior, threshold)
        rate = self._thresholds.check(false_accept, threshold)
        voice = self.enroll(
            enrolled,
            sample_rate=sample_rate,
            channel=enrolled_channel_of(channel),
            speech=_file_of(speech),
        )
        if rate:
            rule = DecisionRule(prior, self._thresholds.find(rate, 1, [voice.recordings]))

        def answer(side: AudioSide) -> Verification:
            scores, llrs = self._compare([voice], self._embed_side(side))
            return rule.verify(scores[0], llrs[0] if llrs else None)

        given = AudioInput(audio, sample_rate)
        return for_channels(given, channel, speech, progress, answer, self._warnings)

    @_warning_once
    def identify(
        self,
        enrolled: FilePath | Mapping[str, Enrollment],
        audio: Audio,
        *,
        prior: float = DEFAULT_PRIOR,
        threshold: float | None = None,
        false_accept: FalseAccept | None = None,
        sample_rate: int | None = None,
        channel: Channel = None,
        speech: Marks = None,
        progress: Progress | None = None,
    ) -> Identification | Any:
        """Decide which of the `enrolled` speakers is in `audio`, if any.

        `enrolled` is a folder or a mapping, as for `enroll_speakers`. `prior` is the probability
        that the speaker is one of them. With `threshold`, the raw score decides. With
        `false_accept`, it is set so that this share of strangers is taken for any of them.
        """
        rule = DecisionRule(prior, threshold)
        rate = self._thresholds.check(false_accept, threshold)
        # The test audio comes first, so that a fault in it is reported before a long enrollment.
        given = AudioInput(audio, sample_rate)
        embedded = for_channels(given, channel, speech, progress, self._embed_side, self._warnings)
        voices = self.enroll_speakers(
            enrolled,
            sample_rate=sample_rate,
            channel=enrolled_channel_of(channel),
            speech=_file_of(speech),
        )
        if rate:
            sizes = {voice.recordings for voice in voices.values()}
            rule = DecisionRule(prior, self._thresholds.find(rate, len(voices), sizes))

        def answer(voice: Voice) -> Identification:
            return rule.identify(list(voices), *self._compare(list(voices.values()), voice))

        return (
            [each and answer(each) for each in embedded]
            if isinstance(embedded, list)
            else answer(embedded)
        )

    @_warning_once
    def diarize(
        self,
        audio: Audio,
        *,
        speakers: int | None = None,
        min_speakers: int | None = None,
        max_speakers: int | None = None,
        threshold: float | None = None,
        sample_rate: int | None = None,
        channel: Channel = None,
        speech: Marks = None,
        progress: Progress | None = None,
    ) -> list[Turn] | Any:
        """Return the speaker turns of a recording, with their times in seconds.

        Give the number of `speakers` if it is known. Otherwise it is estimated, within
        `min_speakers` and `max_speakers`; `threshold` sets the score at which clustering stops.
        """
        count = check_stopping(speakers, threshold, min_speakers, max_speakers)

        def answer(side: AudioSide) -> list[Turn]:
            embedded = self._speech_reader.speech(side, self._stored.diarization_features)
            if not (turns := self._engine.diarize(embedded, count, threshold)):
                raise InputError(f"{side.name}: no speech: the segmentation model found none.")
            if (found := len({turn.speaker for turn in turns})) < count.least:
                self._warnings.add(
                    side.name, f"has speech for only {found} of {count.least} speakers"
                )
            return turns

        given = AudioInput(audio, sample_rate)
        return for_channels(given, channel, speech, progress, answer, self._warnings)

    @_warning_once
    def enroll(
        self,
        audio: Enrollment,
        *,
        sample_rate: int | None = None,
        channel: OneChannel = None,
        speech: Marks = None,
        progress: Progress | None = None,
    ) -> Voice:
        """Embed one speaker's recordings once, for use in many comparisons.

        Among several recordings, those that cannot be used are left out with a warning. `channel`
        applies to those with several channels, and a `speech` file to those that it names.
        """
        check_channel(channel)
        if channel != enrolled_channel_of(channel):
            raise InputError("A voice is enrolled from one channel. Give its number, or 'mix'.")
        if isinstance(audio, Voice):
            if audio.xvector.shape != (self._stored.backend.dim,):
                raise InputError(f"{self.folder}: did not enroll this voice. Enroll it again.")
            return audio
        recordings, embedded, faults = _recordings(audio, self._warnings), [], []
        if len(recordings) > 1 and speech is not None and _file_of(speech) is None:
            raise InputError("Start and end times mark one recording. For several, give a file.")
        marks = read_marks(speech)
        for done, recording in enumerate(recordings, 1):
            given = AudioInput(recording, sample_rate)
            own = None
            try:
                own = channel if channel and given.channels > 1 else None
                side = marked(AudioSide(given, own, is_enrolled=True), marks, required=False)
                embedded.append(self._embed_side(side))
            except InputError as fault:
                faults.append((AudioSide(given, own).name, fault))
            if progress:
                progress(done, len(recordings))
        if not embedded:
            raise (
                faults[0][1] if faults else InputError("There is no recording to enroll. Give one.")
            )
        for name, each in faults:
            self._warnings.add_left_out(name, each, "The speaker is enrolled without it.")
        mean = np.mean([each.xvector for each in embedded], axis=0)
        return Voice(mean, len(embedded), sum(each.seconds for each in embedded))

    @_warning_once
    def enroll_speakers(
        self,
        speakers: FilePath | Mapping[str, Enrollment],
        *,
        sample_rate: int | None = None,
        channel: OneChannel = None,
        speech: FilePath | SpeechMarks | None = None,
        progress: Progress | None = None,
    ) -> dict[str, Voice]:
        """Enroll several speakers, from a mapping of names to audio, or from a folder that has a
        file or a subfolder for each."""
        if not isinstance(speakers, Mapping | str | os.PathLike):
            raise InputError(
                'Enroll a folder, or speakers by name: {"ann": "a.wav", "bo": "b.wav"}.'
            )
        named = (
            speakers
            if isinstance(speakers, Mapping)
            else list_enrolled(Path(speakers), self._warnings)
        )
        if not named:
            raise InputError("Nobody is enrolled. Give at least one speaker.")
        voices, marks = {}, _file_of(speech)
        for done, (name, audio) in enumerate(named.items(), 1):
            try:
                voices[name] = self.enroll(
                    audio, sample_rate=sample_rate, channel=channel, speech=marks
                )
            except InputError as fault:
                raise InputError(f"'{name}' cannot be enrolled: {fault}") from fault
            if progress:
                progress(done, len(named))
        return voices

    def _embed_side(self, side: AudioSide) -> Voice:
        xvector = self._engine.embed(
            self._speech_reader.speech(side, self._stored.features), side.name
        )
        return Voice(xvector, 1, side.audio.seconds or 0.0)

    def _compare(
        self, voices: list[Voice], embedded: Voice
    ) -> tuple[list[float], list[float] | None]:
        models = np.array([voice.xvector for voice in voices])
        counts = [voice.recordings for voice in voices]
        scores = self._stored.backend.score_matrix(models, counts, embedded.xvector[None])[:, 0]
        calibration = self._stored.calibration
        durations = Durations([voice.seconds for voice in voices], embedded.seconds)
        return scores.tolist(), calibration.llrs(
            scores, durations
        ).tolist() if calibration else None


def check_stopping(
    speakers: int | None, threshold: float | None, least: int | None, most: int | None
) -> SpeakerCount:
    if speakers is not None and threshold is not None:
        raise InputError("Give the number of speakers or a threshold, not both.")
    if speakers is not None and (least is not None or most is not None):
        raise InputError("Give the number of speakers or bounds on it, not both.")
    for number in (speakers, least, most):
        if number is not None and not (isinstance(number, Integral) and number >= 1):
            raise InputError(f"The number of speakers should be 1 or more, not {number!r}.")
    if least and most and least > most:
        raise InputError(f"There cannot be at least {least} speakers and at most {most}.")
    DecisionRule(threshold=threshold)
    return SpeakerCount.of(speakers, least, most)


def enrolled_channel_of(channel: Channel) -> OneChannel:
    """Return the channel for enrolled audio, to which `each` does not apply."""
    return None if channel == "each" else channel


def _file_of(speech: Marks) -> SpeechMarks | None:
    """Return the marks if they come from a file, which may also name enrolled recordings. Bare
    times apply to the test audio alone."""
    marks = read_marks(speech)
    return marks if isinstance(marks, SpeechMarks) else None


def _recordings(audio: Audio | Sequence[Audio], warnings: AudioWarnings) -> Sequence[Audio]:
    if isinstance(audio, str | os.PathLike):
        return (
            list_voice(Path(audio), warnings) if audio != "" and Path(audio).is_dir() else [audio]
        )
    if isinstance(audio, list | tuple) and not is_pair(audio):
        return cast(Sequence[Audio], audio)
    return [cast(Audio, audio)]
