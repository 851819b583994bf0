"""`xvecflow diarize`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from xvecflow.cli import batch, options
from xvecflow.cli.terminal import note, print_table, say
from xvecflow.errors import InputError
from xvecflow.formats.quantities import counted
from xvecflow.progress import showing_progress

if TYPE_CHECKING:
    from xvecflow.formats.rttm import Turn
    from xvecflow.recognition.gallery import Gallery


def diarize(
    folder: options.SystemFolder,
    files: options.Files,
    speakers: Annotated[
        int | None, typer.Option(metavar="N", help="How many speak. By default it is estimated.")
    ] = None,
    min_speakers: Annotated[
        int | None, typer.Option(metavar="N", help="The fewest that an estimate may find.")
    ] = None,
    max_speakers: Annotated[
        int | None, typer.Option(metavar="N", help="The most that an estimate may find.")
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(metavar="SCORE", help="Instead, stop merging below this.")
    ] = None,
    clustering: options.Clustering = None,
    segmentation: options.Segmentation = None,
    gallery: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Name the speakers who are enrolled here.")
    ] = None,
    name_threshold: Annotated[
        float | None, typer.Option(metavar="SCORE", help="Name them by the raw score instead.")
    ] = None,
    html: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also write a page on which each turn can be played."),
    ] = None,
    rttm: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write all the turns here, as RTTM.")
    ] = None,
    as_json: options.Json = False,
    channel: options.Channel = None,
    vad: options.Vad = None,
    speech: options.Speech = None,
    min_speech: options.MinSpeech = 0.5,
    device: options.Device = "auto",
    trust_code: options.TrustCode = False,
) -> None:
    """Say who speaks when."""
    batch.leave_cores_to_the_network()
    from xvecflow.formats.atomic import write_text
    from xvecflow.formats.rttm import format_rttm
    from xvecflow.recognition.records import turn_fields
    from xvecflow.recognition.system import check_stopping

    check_stopping(speakers, threshold, min_speakers, max_speakers)
    chosen, marks = batch.parse_channel(channel), batch.read_marks(speech)
    known = _open_gallery(gallery, name_threshold, [rttm, html])
    listed = batch.list_files(files, chosen)

    def number(file: batch.File) -> int | None:
        return file.side or (chosen if isinstance(chosen, int) else None)

    def recording(file: batch.File) -> str:
        name = Path(file.id)
        return name.stem if file.id == file.path else str(name.with_suffix(""))

    if rttm:
        _check_output(rttm, "--rttm", "turns.rttm")
        batch.require_distinct(listed, recording, rttm)
    if html:
        from xvecflow.audio.source import AudioSource
        from xvecflow.report.player import check_playable

        _check_output(html, "--html", "turns.html")
        if rttm and rttm.resolve() == html.resolve():
            raise InputError(f"{html}: is given for both --rttm and --html. Name two files.")
        check_playable(html, [AudioSource(file.path) for file in listed if not file.fault])
    choices = {"vad": vad, "clustering": clustering, "segmentation": segmentation}
    with batch.open_system(folder, device, min_speech, trust_code, **choices) as system:
        answer = partial(
            system.diarize,
            speakers=speakers,
            min_speakers=min_speakers,
            max_speakers=max_speakers,
            threshold=threshold,
            gallery=known,
            name_threshold=system._name_threshold(known, name_threshold) if known else None,
        )
        found = batch.answer_each("Diarizing", listed, answer, chosen, marks)
    answers = [(file, number(file), turns) for file, turns in found.answers]
    try:
        if rttm and answers:
            write_text(rttm, "".join(format_rttm(recording(f), t, n or 1) for f, n, t in answers))
            note(f"Wrote {rttm}.")
        if html and answers:
            _write_page(html, answers)
    finally:
        if as_json:
            found.print_json(turn_fields)
        else:
            for place, (file, turns) in enumerate(found.answers):
                print(end="\n" * bool(place))
                _print_turns(file.name, turns)
    found.finish()


def _open_gallery(
    path: Path | None, name_threshold: float | None, outputs: list[Path | None]
) -> "Gallery | None":
    from xvecflow.recognition.gallery import Gallery

    if not path:
        if name_threshold is not None:
            raise InputError("--name-threshold needs --gallery, to take the names from.")
        return None
    if any(each and each.resolve() == path.resolve() for each in outputs):
        raise InputError(f"{path}: is the gallery, and would be overwritten. Name another output.")
    return Gallery(path)


def _check_output(path: Path, flag: str, example: str) -> None:
    from xvecflow.audio.source import AUDIO_SUFFIXES

    # A link such as /dev/stdout would be replaced, not written through.
    is_other = path.is_symlink() or (path.exists() and not path.is_file())
    if is_other or path.suffix.lower() in AUDIO_SUFFIXES:
        raise InputError(f"{path}: {flag} takes the file to write, such as {example}.")


def _write_page(path: Path, answers: list[tuple[batch.File, int | None, list["Turn"]]]) -> None:
    from xvecflow.audio.source import AudioSource
    from xvecflow.report.player import Played, write_player

    played = [
        Played(file.name, AudioSource(file.path, channel=channel and channel - 1), turns)
        for file, channel, turns in answers
    ]
    with showing_progress("Writing the page"):
        write_player(path, played)
    note(f"Wrote {path}.")


def _print_turns(path: str, turns: list["Turn"]) -> None:
    say(f"{path}: {counted(len({turn.speaker for turn in turns}), 'speaker')}")
    rows = [[f"{turn.start:.2f}", f"{turn.end:.2f}", turn.speaker] for turn in turns]
    print_table(["start", "end", "speaker"], rows, ">><")
