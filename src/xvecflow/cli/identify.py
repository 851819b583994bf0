"""`xvecflow identify`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from xvecflow.cli import batch, options
from xvecflow.cli.gallery import may_be_gallery, open_enrolled
from xvecflow.cli.terminal import percent, print_table, say
from xvecflow.errors import InputError
from xvecflow.progress import showing_progress

if TYPE_CHECKING:
    from xvecflow.recognition.answers import Identification, Voice
    from xvecflow.recognition.gallery import Gallery
    from xvecflow.recognition.system import System


def identify(
    folder: options.SystemFolder,
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="ENROLLED FILES",
            help="A gallery, or a folder with a file or folder for each speaker; then the audio.",
        ),
    ],
    enrolled: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Another way to give ENROLLED.")
    ] = None,
    prior: Annotated[
        float,
        typer.Option(
            metavar="P", help="The probability, beforehand, that the speaker is enrolled."
        ),
    ] = 0.5,
    threshold: options.Threshold = None,
    false_accept: options.FalseAccept = None,
    top: Annotated[int, typer.Option(min=1, metavar="N", help="Candidates to list.")] = 3,
    as_json: options.Json = False,
    channel: options.Channel = None,
    enroll_channel: options.EnrollChannel = None,
    vad: options.Vad = None,
    speech: options.Speech = None,
    min_speech: options.MinSpeech = 0.5,
    device: options.Device = "auto",
    trust_code: options.TrustCode = False,
) -> None:
    """Say which of the enrolled speakers is speaking, if any."""
    from xvecflow.recognition.answers import DecisionRule
    from xvecflow.recognition.audio_warnings import AudioWarnings
    from xvecflow.recognition.inputs import list_enrolled
    from xvecflow.recognition.lookup import require_people
    from xvecflow.recognition.records import identification_fields

    DecisionRule(prior, threshold)
    rate = batch.parse_rate(false_accept, threshold)
    chosen, marks = batch.parse_channel(channel), batch.read_marks(speech)
    enrolled_on = batch.enrolled_channel(enroll_channel, chosen)
    if enrolled is None:
        if len(files) < 2 or (Path(files[0]).is_file() and not may_be_gallery(files[0])):
            raise InputError(
                "Name a gallery or the folder of enrolled speakers, and then the audio: "
                "xvecflow identify SYSTEM ENROLLED FILES..."
            )
        enrolled, files = Path(files[0]), files[1:]
    gallery = open_enrolled(enrolled, enroll_channel, must_be_gallery=may_be_gallery(enrolled))
    warnings = AudioWarnings()
    with warnings.together():
        speakers = {} if gallery else list_enrolled(enrolled, warnings)
    if gallery:
        require_people(len(gallery), enrolled)
    with batch.open_system(folder, device, min_speech, trust_code, vad=vad) as system:
        system._thresholds.check(rate, threshold)
        with showing_progress("Enrolling") as progress:
            voices = gallery or system.enroll_speakers(
                speakers, channel=enrolled_on, speech=marks, progress=progress
            )
        if gallery:
            gallery.check(system)
        if rate:
            sizes = _sizes(system, voices)
            threshold = system.threshold_for(rate, speakers=len(sizes), recordings=set(sizes))
        batch.warn_if_uncalibrated(system, threshold)

        def search(path: str, **choices: Any) -> "Identification":
            return system.identify(
                voices, path, top=top, prior=prior, threshold=threshold, **choices
            )

        found = batch.answer_each(
            "Identifying", batch.list_files(files, chosen), search, chosen, marks
        )
    if as_json:
        found.print_json(partial(identification_fields, system.calibrated))
    elif found.answers:
        terms = [f"at a prior of {prior:g} that it is one of them"] * system.calibrated
        terms += batch.threshold_terms(threshold, rate)
        say(", ".join([f"Among the {len(voices)} enrolled in {enrolled}", *terms]) + ":")
        numbers = ["score", *["LLR", "probability"] * system.calibrated]
        rows = [row for file, answer in found.answers for row in _rows(file.name, answer)]
        print_table(["file", "answer", "candidate", *numbers], rows, "<<<" + ">" * len(numbers))
    found.finish()


def _sizes(system: "System", enrolled: "Gallery | dict[str, Voice]") -> list[int]:
    """Return each speaker's number of recordings."""
    if isinstance(enrolled, dict):
        return [voice.recordings for voice in enrolled.values()]
    # From the index, which the lookups need anyway, and not by reading the file once more.
    blocks = system._index_of(enrolled).roster().blocks
    return [block.recordings for block in blocks for _ in range(len(block.people))]


def _rows(path: str, answer: "Identification") -> list[list[str]]:
    rows = []
    for each in answer.candidates:
        rows.append(["", "", each.speaker, f"{each.score:.3f}"])
        if each.llr is not None and each.probability is not None:
            rows[-1] += [f"{each.llr:+.2f}", percent(each.probability)]
    if answer.probability_of_none is not None:
        rows.append(["", "", "(none of them)", "", "", percent(answer.probability_of_none)])
    rows[0][:2] = path, answer.speaker or ("(none of them)" if answer.decided else "(uncalibrated)")
    return rows
