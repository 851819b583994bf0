"""From a route's form to the JSON of the command of the same name."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from typing import Any, cast

from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException

from xvecflow.errors import InputError
from xvecflow.recognition import records
from xvecflow.recognition.answers import DecisionRule
from xvecflow.recognition.gallery import Gallery
from xvecflow.recognition.inputs import AudioInput
from xvecflow.recognition.records import Answer, Record
from xvecflow.recognition.speech import Channel, OneChannel, check_enrolled_channel, read_channel
from xvecflow.recognition.system import System, check_stopping, enrolled_channel_of
from xvecflow.server import forms
from xvecflow.server.uploads import audio_of, name_of
from xvecflow.system.gallery_store import clean_name

Job = Callable[[], list[Record]]
"""The part of a request that needs the network."""


class Service:
    """A method that returns a `Job` checks its form first, so that a fault in it need not queue."""

    def __init__(self, system: System, gallery: Gallery | None) -> None:
        self._system, self._gallery = system, gallery
        if gallery:
            gallery.check(system)

    def embed(self, form: forms.AudioForm) -> Job:
        return _for_each_file(form, self._system.embed, records.xvector_fields)

    def verify(self, form: forms.VerifyForm) -> Job:
        system, name = self._system, form.name
        decision = self._decision(form)
        if (name is None) == (not form.enrolled):
            raise InputError("Give either 'name', from the gallery, or recordings as 'enrolled'.")
        if name is not None and form.enroll_channel is not None:
            raise InputError("'enroll_channel' applies to 'enrolled', and not to a name.")
        channel = enrolled_channel_of(read_channel(form.channel))
        if form.enroll_channel is not None:
            channel = _one_channel(form.enroll_channel)
        gallery = None if name is None else self._gallery_with(name)
        enrolled = str(gallery.path) if gallery else ", ".join(map(name_of, form.enrolled))
        fields = partial(records.verification_fields, enrolled, name, system.calibrated)

        def job() -> list[Record]:
            if gallery and name is not None:
                gallery.check(system)
                voice = gallery.voice(name)
            else:
                voice = system.enroll(list(map(audio_of, form.enrolled)), channel=channel)
            return _for_each_file(form, partial(system.verify, voice, **decision), fields)()

        return job

    def identify(self, form: forms.IdentifyForm) -> Job:
        system, gallery = self._system, self._gallery_with()
        answer = partial(system.identify, gallery, top=form.top, **self._decision(form))
        fields = partial(records.identification_fields, system.calibrated)
        return _for_each_file(form, answer, fields)

    def diarize(self, form: forms.DiarizeForm) -> Job:
        check_stopping(form.speakers, form.threshold, form.min_speakers, form.max_speakers)
        if form.name_threshold is not None and not form.names:
            raise InputError("'name_threshold' needs names=true.")
        answer = partial(
            self._system.diarize,
            speakers=form.speakers,
            min_speakers=form.min_speakers,
            max_speakers=form.max_speakers,
            threshold=form.threshold,
            gallery=self._gallery_with() if form.names else None,
            name_threshold=form.name_threshold,
        )
        return _for_each_file(form, answer, records.turn_fields)

    def enroll(self, form: forms.EnrollForm) -> Job:
        gallery, name = self._gallery_with(), clean_name(form.name)
        channel = _one_channel(form.channel)
        DecisionRule(threshold=form.threshold)

        def job() -> list[Record]:
            audio = list(map(audio_of, form.file))
            results = gallery.enroll(
                self._system, name, audio, threshold=form.threshold, channel=channel
            )
            return list(map(asdict, results))

        return job

    def people(self) -> list[Record]:
        return [each._asdict() for each in self._gallery_with().people()]

    def remove(self, form: forms.RemoveForm) -> list[Record]:
        if form.recording and len(form.name) > 1:
            raise InputError("With 'recording', give one name.")
        gallery = self._gallery_with(*form.name)
        if form.recording:
            return [gallery.remove_recordings(form.name[0], *form.recording)._asdict()]
        return [each._asdict() for each in gallery.remove(*form.name)]

    def _gallery_with(self, *names: str) -> Gallery:
        if not self._gallery:
            raise HTTPException(404, "This server has no gallery. Start it with --gallery FILE.")
        for name in map(clean_name, names):
            if name not in self._gallery:
                raise HTTPException(404, f"'{name}' is not enrolled. GET /people shows who is.")
        return self._gallery

    def _decision(self, form: forms.VerifyForm | forms.IdentifyForm) -> dict[str, Any]:
        DecisionRule(form.prior, form.threshold)
        if form.false_accept is not None:
            self._system._thresholds.check(form.false_accept, form.threshold)
        return {"prior": form.prior, "threshold": form.threshold, "false_accept": form.false_accept}


def _one_channel(text: str | None) -> OneChannel:
    check_enrolled_channel(channel := read_channel(text))
    return cast(OneChannel, channel)


def _for_each_file(
    form: forms.AudioForm,
    answer: Callable[..., Answer],
    fields: Callable[[Answer], Mapping[str, object]],
) -> Job:
    """`answer` is a method of the system, which is given each recording and its channel."""
    channel = read_channel(form.channel)

    def record(upload: UploadFile, side: int | None) -> Record:
        name = name_of(upload)
        outcome: Answer | InputError
        try:
            outcome = answer(audio_of(upload), channel=side or channel)
        except InputError as fault:
            if not str(fault).startswith((f"{name}: ", f"{name}, channel ")):
                raise  # the fault is in the options or the gallery, so no file can be answered
            outcome = InputError(str(fault))
        return records.file_record(name, side, outcome, fields)

    def job() -> list[Record]:
        found = []
        for upload in form.file:
            try:
                sides = _sides(upload, channel)
            except InputError as fault:
                found.append(records.file_record(name_of(upload), None, fault, fields))
            else:
                found += [record(upload, side) for side in sides]
        return found

    return job


def _sides(upload: UploadFile, channel: Channel) -> list[int | None]:
    if channel != "each":
        return [None]
    return [*range(1, AudioInput(audio_of(upload), None).channels + 1)]
