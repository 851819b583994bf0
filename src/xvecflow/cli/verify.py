"""`xvecflow verify`."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from xvecflow.cli import batch, options
from xvecflow.cli.gallery import open_enrolled
from xvecflow.cli.terminal import percent, print_table, say
from xvecflow.errors import InputError
from xvecflow.progress import showing_progress

if TYPE_CHECKING:
    from xvecflow.recognition.answers import Verification

_DECISIONS = {True: "same speaker", False: "different speakers", None: "none: uncalibrated"}


def verify(
    folder: options.SystemFolder,
    enrolled: Annotated[
        str,
        typer.Argument(
            metavar="ENROLLED", help="A recording of one speaker, a folder of them, or a gallery."
        ),
    ],
    files: options.Files,
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="Whom to verify, if ENROLLED is a gallery."),
    ] = None,
    prior: Annotated[
        float, typer.Option(metavar="P", help="The probability, beforehand, of the same speaker.")
    ] = 0.5,
    threshold: options.Threshold = None,
    false_accept: options.FalseAccept = None,
    as_json: options.Json = False,
    channel: options.Channel = None,
    enroll_channel: options.EnrollChannel = None,
    vad: options.Vad = None,
    speech: options.Speech = None,
    min_speech: options.MinSpeech = 0.5,
    device: options.Device = "auto",
    trust_code: options.TrustCode = False,
) -> None:
    """Say whether recordings are of the same speaker."""
    batch.leave_cores_to_the_network()
    from xvecflow.recognition.answers import DecisionRule
    from xvecflow.recognition.records import verification_fields

    DecisionRule(prior, threshold)
    rate = batch.parse_rate(false_accept, threshold)
    chosen, marks = batch.parse_channel(channel), batch.read_marks(speech)
    enrolled_on = batch.enrolled_channel(enroll_channel, chosen)
    gallery = open_enrolled(enrolled, enroll_channel, must_be_gallery=name is not None)
    if gallery and name is None:
        raise InputError(f"{enrolled}: is a gallery. Say whom to verify, with --name NAME.")
    stored = gallery.voice(name) if gallery and name is not None else None
    with batch.open_system(folder, device, min_speech, trust_code, vad=vad) as system:
        system._thresholds.check(rate, threshold)
        if gallery:
            gallery.check(system)
        with showing_progress("Enrolling") as progress:
            voice = system.enroll(
                stored or enrolled, channel=enrolled_on, speech=marks, progress=progress
            )
        if rate:
            threshold = system.threshold_for(rate, recordings=voice.recordings)
        batch.warn_if_uncalibrated(system, threshold)
        found = batch.answer_each(
            "Verifying",
            batch.list_files(files, chosen),
            partial(system.verify, voice, prior=prior, threshold=threshold),
            chosen,
            marks,
        )
    if as_json:
        found.print_json(partial(verification_fields, enrolled, name, system.calibrated))
    elif found.answers:
        header = ["file", "score", *["LLR", "P(same)"] * system.calibrated, "decision"]
        rows = [[file.name, *_cells(answer)] for file, answer in found.answers]
        terms = [f"at a prior of {prior:g}"] * system.calibrated
        terms += batch.threshold_terms(threshold, rate)
        # A folder of several people would otherwise be averaged unnoticed.
        pooled = f" ({voice.recordings} recordings, as one speaker)" * (voice.recordings > 1)
        whom = f"{name} in {enrolled}" if gallery else enrolled
        say(", ".join([f"Against {whom}{pooled}", *terms]) + ":")
        print_table(header, rows, "<" + ">" * (len(header) - 2) + "<")
    found.finish()


def _cells(answer: "Verification") -> list[str]:
    cells = [f"{answer.score:.3f}"]
    if answer.llr is not None and answer.probability is not None:
        cells += [f"{answer.llr:+.2f}", percent(answer.probability)]
    return [*cells, _DECISIONS[answer.same]]
