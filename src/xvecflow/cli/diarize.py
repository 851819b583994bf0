"""`xvecflow diarize`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from xvecflow.cli import batch, options
from xvecflow.cli.terminal import note, print_table, say
from xvecflow.errors import InputError

if TYPE_CHECKING:
    from xvecflow.formats.rttm import Turn


def diarize(
    folder: options.SystemFolder,
    files: options.Files,
    speakers: Annotated[
        int | None, typer.Option(metavar="N", help="How many speak. By default it is estimated.")
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(metavar="SCORE", help="Instead, stop merging below this.")
    ] = None,
    rttm: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write all the turns here, as RTTM.")
    ] = None,
    as_json: options.Json = False,
    min_speech: options.MinSpeech = 0.5,
    device: options.Device = "auto",
    trust_code: options.TrustCode = False,
) -> None:
    """Say who speaks when."""
    from xvecflow.audio.source import AUDIO_SUFFIXES
    from xvecflow.formats.atomic import write_text
    from xvecflow.formats.rttm import format_rttm
    from xvecflow.recognition.system import check_stopping

    check_stopping(speakers, threshold)
    listed = batch.list_files(files)

    def recording(file: batch.File) -> str:
        name = Path(file.id)
        return name.stem if file.id == file.path else str(name.with_suffix(""))

    if rttm:
        # A link such as /dev/stdout would be replaced, not written through.
        is_other = rttm.is_symlink() or (rttm.exists() and not rttm.is_file())
        if is_other or rttm.suffix.lower() in AUDIO_SUFFIXES:
            raise InputError(f"{rttm}: --rttm takes the file to write, such as turns.rttm.")
        batch.require_distinct(listed, recording, rttm)
    with batch.open_system(folder, device, min_speech, trust_code) as system:
        found = batch.ask(
            "Diarizing",
            listed,
            lambda path: system.diarize(path, speakers=speakers, threshold=threshold),
        )
    try:
        if rttm and found.answers:
            write_text(rttm, "".join(format_rttm(recording(f), each) for f, each in found.answers))
            note(f"Wrote {rttm}.")
    finally:
        if as_json:
            found.print_json(_fields)
        else:
            for number, (file, turns) in enumerate(found.answers):
                print(end="\n" * bool(number))
                _print_turns(file.path, turns)
    found.finish()


def _count(turns: list["Turn"]) -> int:
    return len({turn.speaker for turn in turns})


def _fields(turns: list["Turn"]) -> dict[str, object]:
    rounded = (turn._replace(start=round(turn.start, 3), end=round(turn.end, 3)) for turn in turns)
    return {"speakers": _count(turns), "turns": [turn._asdict() for turn in rounded]}


def _print_turns(path: str, turns: list["Turn"]) -> None:
    say(f"{path}: {_count(turns)} speaker{'s' * (_count(turns) != 1)}")
    rows = [[f"{turn.start:.2f}", f"{turn.end:.2f}", turn.speaker] for turn in turns]
    print_table(["start", "end", "speaker"], rows, ">><")
