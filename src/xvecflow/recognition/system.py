"""`System`, the Python API of a trained speaker recognition system."""

import logging
import math
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import wraps
from numbers import Integral
from pathlib import Path
from threading import Lock
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar, cast
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from xvecflow.arrays import Float64s
from xvecflow.backend.calibration import Durations
from xvecflow.backend.quality import QualityTerms, measure_tests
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
from xvecflow.recognition.audio_warnings import BYTES, VOICE
from xvecflow.recognition.embeddings import Embedding, Embeddings, as_rows, require_finite
from xvecflow.recognition.engine import Engine
from xvecflow.recognition.enrollment_checks import estimate_thresholds
from xvecflow.recognition.false_accepts import FalseAccept, Thresholds, parse_false_accept
from xvecflow.recognition.gallery import Gallery, as_gallery
from xvecflow.recognition.inputs import (
    Audio,
    AudioInput,
    FilePath,
    list_enrolled,
    list_recordings,
)
from xvecflow.recognition.lookup import DEFAULT_TOP, look_up, require_people
from xvecflow.recognition.naming import voices_of, with_names
from xvecflow.recognition.speech import (
    AudioSide,
    Channel,
    Marks,
    OneChannel,
    Progress,
    SpeechReader,
    check_enrolled_channel,
    for_channels,
    marked,
    read_marks,
)
from xvecflow.recognition.stored import read_system
from xvecflow.speech.marks import SpeechMarks
from xvecflow.speech.quality import QualityMeter, combined
from xvecflow.system.gallery_database import is_database
from xvecflow.system.gallery_index import GalleryIndex
from xvecflow.system.gallery_store import Model

logger = logging.getLogger(__name__)

Enrollment = Voice | Audio | Sequence[Audio]
"""One speaker: a recording, a list or folder of recordings, or the `Voice` from `enroll`."""

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


_UNCOVERED = "lies outside the range that the system was calibrated on, so the LLR is unreliable"
_POOR_ENROLLMENT = (
    "is below that of the enrolled audio in the calibration, so LLRs may be too low; enroll the "
    "better recording"
)


class _Test(NamedTuple):
    voice: Voice
    quality: Float64s | None
    """Its one row of measures, if the calibration uses them."""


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
    `vad`, `clustering` and `segmentation` replace the system's own settings. `threads` is the
    number of cores that onnxruntime may use for one recording, and by default all. A `precision` of
    `int8`, for a CPU with VNNI, or of `bfloat16`, for a GPU, is faster and less exact. Only some
    networks have an int8 form, and diarization does not use it.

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
        threads: int | None = None,
        precision: str = "float32",
    ) -> None:
        if min_speech is not None and not 0 <= min_speech < math.inf:
            raise InputError(f"The least speech should be in seconds, like 0.5, not {min_speech}.")
        if threads is not None and not (isinstance(threads, Integral) and threads >= 1):
            raise InputError(f"'threads' should be 1 or more, not {threads!r}.")
        self.folder, _ = locate(os.fspath(folder))
        # What to call it in a gallery, and in a command that the user is to type.
        self._name = str(folder) if "://" in str(folder) else str(self.folder.absolute())
        stored = read_system(self.folder, trust_code)
        source = os.fspath(segmentation) if segmentation else None
        self._stored = stored.using(vad, clustering, source)
        self._thresholds = Thresholds(self.folder, stored.dev_scores)
        self._speech_reader = SpeechReader(min_speech)
        self._warnings = self._speech_reader.warnings
        self._indexes: WeakKeyDictionary[Gallery, GalleryIndex] = WeakKeyDictionary()
        self._indexes_lock = Lock()
        self._engine = Engine(self.folder, self._stored, device, trust_code, threads, precision)
        if segmentation:
            # Load the segmentation model now, so that a fault in it is not blamed on the first
            # recording.
            _ = self._engine.diarizer

    @property
    def calibrated(self) -> bool:
        """Whether the results have likelihood ratios and probabilities, besides scores."""
        return self._stored.calibration is not None

    @property
    def runtime(self) -> str:
        """What computes the x-vectors: `onnxruntime` or `torch`. Diarization always needs torch."""
        return self._engine.runtime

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
        enrolled: Enrollment | Gallery,
        audio: Audio | Voice,
        *,
        name: str | None = None,
        prior: float = DEFAULT_PRIOR,
        threshold: float | None = None,
        false_accept: FalseAccept | None = None,
        sample_rate: int | None = None,
        channel: Channel = None,
        speech: Marks = None,
        progress: Progress | None = None,
    ) -> Verification | Any:
        """Decide whether `audio` is of the `enrolled` speaker, or of `name` in that gallery.

        `prior` is the probability of the same speaker before listening. With `threshold`, the raw
        score decides instead of the calibrated probability. With `false_accept`, such as 0.01 or
        "1%", that threshold is the one from `threshold_for`.
        """
        rule = DecisionRule(prior, threshold)
        rate = self._thresholds.check(false_accept, threshold)
        if name is None and (isinstance(enrolled, Gallery) or is_database(enrolled)):
            path = as_gallery(enrolled).path
            raise InputError(f"{path}: is a gallery. Say whom to verify, with name=.")
        voice = self.enroll(
            cast(Enrollment, enrolled) if name is None else self._voice_in(enrolled, name),
            sample_rate=sample_rate,
            channel=enrolled_channel_of(channel),
            speech=_file_of(speech),
        )
        if rate:
            rule = DecisionRule(prior, self._thresholds.find(rate, 1, [voice.recordings]))

        def answer(test: _Test) -> Verification:
            scores, llrs = self._compare([voice], test)
            return rule.verify(scores[0], llrs[0] if llrs else None)

        return _each(answer, self._tests(audio, sample_rate, channel, speech, progress))

    @_warning_once
    def identify(
        self,
        enrolled: Gallery | FilePath | Mapping[str, Enrollment],
        audio: Audio | Voice,
        *,
        top: int | None = None,
        prior: float = DEFAULT_PRIOR,
        threshold: float | None = None,
        false_accept: FalseAccept | None = None,
        sample_rate: int | None = None,
        channel: Channel = None,
        speech: Marks = None,
        progress: Progress | None = None,
    ) -> Identification | Any:
        """Decide which of the `enrolled` speakers is in `audio`, if any.

        `enrolled` is a gallery, or a folder or a mapping as for `enroll_speakers`. `top` limits
        the candidates that are listed, and changes no number. `prior` is the probability
        that the speaker is one of them. With `threshold`, the raw score decides. With
        `false_accept`, it is set so that this share of strangers is taken for any of them.
        """
        rule = DecisionRule(prior, threshold)
        rate = self._thresholds.check(false_accept, threshold)
        if top is not None and not (isinstance(top, Integral) and top >= 1):
            raise InputError(f"'top' should be 1 or more, not {top!r}.")
        # The test audio comes first, so that a fault in it is reported before a long enrollment.
        embedded = self._tests(audio, sample_rate, channel, speech, progress)

        def rule_for(speakers: int, recordings: set[int]) -> DecisionRule:
            if rate:
                return DecisionRule(prior, self._thresholds.find(rate, speakers, recordings))
            return rule

        if isinstance(enrolled, Gallery) or _is_file(enrolled):
            index, calibration = self._index_of(as_gallery(enrolled)), self._stored.calibration
            return _each(
                lambda test: look_up(index, *test, calibration, rule_for, top or DEFAULT_TOP),
                embedded,
            )
        voices = self.enroll_speakers(
            enrolled,
            sample_rate=sample_rate,
            channel=enrolled_channel_of(channel),
            speech=_file_of(speech),
        )
        rule = rule_for(len(voices), {voice.recordings for voice in voices.values()})

        def answer(test: _Test) -> Identification:
            found = rule.identify(list(voices), *self._compare(list(voices.values()), test))
            return replace(found, candidates=found.candidates[:top])

        return _each(answer, embedded)

    def score(self, enrolled: Embedding, test: Embedding, *, llr: bool = False) -> float:
        """Score two voices or x-vectors, without any audio.

        The result is the raw score, or with `llr` the calibrated log-likelihood ratio.
        """
        return float(self.score_matrix([enrolled], [test], llr=llr)[0, 0])

    def score_matrix(
        self, enrolled: Embeddings, tests: Embeddings, *, llr: bool = False
    ) -> NDArray[np.float64]:
        """Score each of `enrolled`, in the rows, against each of `tests`, in the columns.

        Both are lists of voices or x-vectors, or matrices with an x-vector in each row. A test
        voice counts as one recording, so swapping the two sides may change a PLDA score.
        """
        backend, calibration = self._stored.backend, self._stored.calibration
        if llr and not calibration:
            raise InputError(f"{self.folder}: is uncalibrated, so it gives scores and no LLRs.")
        rows, columns = (
            as_rows(each, backend.dim, self._check_voice) for each in (enrolled, tests)
        )
        scores = backend.score_matrix(rows.xvectors, rows.recordings, columns.xvectors)
        if not (llr and calibration):
            return scores
        if calibration.duration and np.isnan([*rows.seconds, *columns.seconds]).any():
            raise InputError(
                f"{self.folder}: its calibration needs the audio's length. Give each x-vector as "
                "Voice(xvector, 1, seconds)."
            )
        quality = None
        if calibration.quality:
            quality = measure_tests(backend, columns.xvectors, columns.qualities)
            self._warn_uncovered(calibration.quality, quality, VOICE)
        return calibration.llrs(scores, Durations(rows.seconds[:, None], columns.seconds), quality)

    @_warning_once
    def diarize(
        self,
        audio: Audio,
        *,
        speakers: int | None = None,
        min_speakers: int | None = None,
        max_speakers: int | None = None,
        threshold: float | None = None,
        gallery: Gallery | FilePath | None = None,
        name_threshold: float | None = None,
        sample_rate: int | None = None,
        channel: Channel = None,
        speech: Marks = None,
        progress: Progress | None = None,
    ) -> list[Turn] | Any:
        """Return the speaker turns of a recording, with their times in seconds.

        Give the number of `speakers` if it is known. Otherwise it is estimated, within
        `min_speakers` and `max_speakers`; `threshold` sets the score at which clustering stops.
        With a `gallery`, each speaker who is identified there gets that name. `name_threshold`
        decides this by the raw score instead of the calibrated probability.
        """
        count = check_stopping(speakers, threshold, min_speakers, max_speakers)
        if gallery is None and name_threshold is not None:
            raise InputError("A threshold for names needs a gallery to take the names from.")
        known = None if gallery is None else as_gallery(gallery)
        if known:
            name_threshold = self._name_threshold(known, name_threshold)

        def answer(side: AudioSide) -> list[Turn]:
            embedded = self._speech_reader.speech(side, self._stored.diarization_features)
            if not (turns := self._engine.diarize(embedded, count, threshold)):
                raise InputError(f"{side.name}: no speech: the segmentation model found none.")
            if (found := len({turn.speaker for turn in turns})) < count.least:
                self._warnings.add(
                    side.name, f"has speech for only {found} of {count.least} speakers"
                )
            if not known:
                return turns
            voices = voices_of(side, turns, self._stored.features, self._engine.embed)
            index, rule = self._index_of(known), DecisionRule(threshold=name_threshold)
            answers = {}
            for speaker, voice in voices.items():
                test = self._measured(voice, f"{side.name}, {speaker}")
                answers[speaker] = look_up(
                    index, *test, self._stored.calibration, lambda *_: rule, 1
                )
            return with_names(turns, answers, known)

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
        check_enrolled_channel(channel)
        if isinstance(audio, Voice):
            self._check_voice(audio)
            return audio
        recordings, embedded, faults = list_recordings(audio, self._warnings), [], []
        if len(recordings) > 1 and speech is not None and _file_of(speech) is None:
            raise InputError("Start and end times mark one recording. For several, give a file.")
        marks = read_marks(speech)
        for done, recording in enumerate(recordings, 1):
            name = BYTES
            try:
                name = (given := AudioInput(recording, sample_rate)).name
                own = channel if channel and given.channels > 1 else None
                name = AudioSide(given, own).name
                side = marked(AudioSide(given, own, is_enrolled=True), marks, required=False)
                embedded.append(self._embed_side(side))
            except InputError as fault:
                faults.append((name, fault))
            if progress:
                progress(done, len(recordings))
        if not embedded:
            raise (
                faults[0][1] if faults else InputError("There is no recording to enroll. Give one.")
            )
        for name, each in faults:
            self._warnings.add_left_out(name, each, "The speaker is enrolled without it.")
        mean = np.mean([each.xvector for each in embedded], axis=0)
        seconds = sum(each.seconds for each in embedded)
        quality = combined([each.quality for each in embedded])
        return Voice(mean, len(embedded), seconds, self._engine.model_key, quality)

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

    @property
    def _model(self) -> Model:
        return Model(self._engine.model_key, self._name, self._stored.backend.dim)

    def _index_of(self, gallery: Gallery) -> GalleryIndex:
        with self._indexes_lock:
            if gallery not in self._indexes:
                backend = self._stored.backend
                self._indexes[gallery] = GalleryIndex(gallery._store, self._model, backend)
            return self._indexes[gallery]

    def _voice_in(self, given: object, name: str) -> Voice:
        gallery = as_gallery(given)
        gallery.check(self)
        return gallery.voice(name)

    def _name_threshold(self, gallery: Gallery, given: float | None) -> float | None:
        """Check that names can be taken from the gallery, and return the threshold for that."""
        DecisionRule(threshold=given)
        gallery.check(self)
        require_people(len(gallery), gallery.path)
        if given is not None or self.calibrated:
            return given
        if not (estimate := estimate_thresholds(self, gallery)):
            raise InputError(
                f"{self.folder}: is uncalibrated, so it cannot decide who is enrolled. Give the "
                "score that counts as a match, with --name-threshold (name_threshold=)."
            )
        logger.warning(
            "%s is uncalibrated, so a speaker is named from a score of %.3f, which is only an "
            "estimate. To choose another, give --name-threshold.",
            *(self.folder, estimate.match),
        )
        return estimate.match

    def _check_voice(self, voice: Voice) -> None:
        is_foreign = voice.model is not None and voice.model != self._engine.model_key
        if is_foreign or np.shape(voice.xvector) != (self._stored.backend.dim,):
            raise InputError(f"{self.folder}: did not enroll this voice. Enroll it again.")
        if not voice.recordings >= 1:
            raise InputError(f"A voice has 1 or more recordings, not {voice.recordings}.")
        require_finite(voice.xvector)

    def _tests(
        self,
        audio: Audio | Voice,
        sample_rate: int | None,
        channel: Channel,
        speech: Marks,
        progress: Progress | None,
    ) -> _Test | list[_Test | None]:
        if isinstance(audio, Voice):
            self._check_voice(audio)
            return self._measured(audio, VOICE)

        def embed(side: AudioSide) -> _Test:
            return self._measured(self._embed_side(side), side.name)

        given = AudioInput(audio, sample_rate)
        return for_channels(given, channel, speech, progress, embed, self._warnings)

    @property
    def _quality_terms(self) -> QualityTerms | None:
        return self._stored.calibration.quality if self._stored.calibration else None

    def _measured(self, voice: Voice, name: str) -> _Test:
        if not (terms := self._quality_terms):
            return _Test(voice, None)
        rows = measure_tests(self._stored.backend, np.array([voice.xvector]), [voice.quality])
        self._warn_uncovered(terms, rows, name)
        return _Test(voice, rows)

    def _warn_uncovered(self, terms: QualityTerms, rows: NDArray[np.float64], name: str) -> None:
        with self._warnings.together():
            for measure, figures in (each for row in rows for each in terms.outside(row)):
                self._warnings.add(name, f"its {measure} {_UNCOVERED}", f" ({figures})")

    def _embed_side(self, side: AudioSide) -> Voice:
        features, terms = self._stored.features, self._quality_terms
        meter = QualityMeter(features.sample_rate, side.marks) if terms else None
        xvector = self._engine.embed(self._speech_reader.speech(side, features, meter), side.name)
        quality = meter.result() if meter else None
        if terms and quality and side.is_enrolled:
            for measure, figures in terms.below_enrollments(quality):
                self._warnings.add(side.name, f"its {measure} {_POOR_ENROLLMENT}", f" ({figures})")
        return Voice(xvector, 1, side.audio.seconds or 0.0, quality=quality)

    def _compare(self, voices: list[Voice], test: _Test) -> tuple[list[float], list[float] | None]:
        models = np.array([voice.xvector for voice in voices])
        counts = [voice.recordings for voice in voices]
        scores = self._stored.backend.score_matrix(models, counts, test.voice.xvector[None])[:, 0]
        if not (calibration := self._stored.calibration):
            return scores.tolist(), None
        durations = Durations([voice.seconds for voice in voices], test.voice.seconds)
        return scores.tolist(), calibration.llrs(scores, durations, test.quality).tolist()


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


def _is_file(given: object) -> bool:
    return isinstance(given, str | os.PathLike) and os.path.isfile(given)  # noqa: PTH113


def _each(
    answer: Callable[[_Test], Result], tests: _Test | list[_Test | None]
) -> Result | list[Result | None]:
    if isinstance(tests, list):
        return [None if each is None else answer(each) for each in tests]
    return answer(tests)
