"""`xvecflow enroll`, and `xvecflow gallery` with its subcommands."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from xvecflow.audio.source import AUDIO_SUFFIXES
from xvecflow.cli import batch, options
from xvecflow.cli.terminal import note, print_json, print_table, say
from xvecflow.errors import InputError
from xvecflow.progress import showing_progress

if TYPE_CHECKING:
    from xvecflow.recognition.answers import Enrolled
    from xvecflow.recognition.gallery import Gallery, Recording

app = typer.Typer(help="List, remove or rename the people in a gallery.", no_args_is_help=True)

GalleryFile = Annotated[
    Path, typer.Argument(metavar="GALLERY", help="The file of enrolled people, such as people.db.")
]
AllowCommands = Annotated[
    bool, typer.Option("--allow-commands", help="Run the shell commands that stand for audio.")
]

_USAGE = "xvecflow enroll SYSTEM GALLERY NAME FILES..., or SYSTEM GALLERY --from DATASET"


def enroll(
    folder: options.SystemFolder,
    path: GalleryFile,
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="A new or known name.")] = None,
    files: Annotated[
        list[str] | None, typer.Argument(metavar="FILES", help="Their audio, or folders of it.")
    ] = None,
    dataset: Annotated[
        Path | None,
        typer.Option(
            "--from",
            metavar="DATASET",
            help="Instead, every speaker of a folder, a Kaldi data directory or a table.",
        ),
    ] = None,
    threshold: Annotated[
        float | None,
        typer.Option(metavar="SCORE", help="The raw score that counts as a match, for warnings."),
    ] = None,
    as_json: options.Json = False,
    channel: Annotated[
        str | None,
        typer.Option(metavar="N|mix", help="The channel, from 1. By default they are mixed."),
    ] = None,
    vad: options.Vad = None,
    speech: options.Speech = None,
    min_speech: options.MinSpeech = 0.5,
    allow_commands: AllowCommands = False,
    device: options.Device = "auto",
    trust_code: options.TrustCode = False,
) -> None:
    """Add people's recordings to a gallery, which is made if it is new."""
    from xvecflow.recognition.enrolling import Enroller, list_speakers
    from xvecflow.recognition.gallery import Gallery
    from xvecflow.recognition.speech import check_enrolled_channel

    _check_arguments(name, files, dataset)
    check_enrolled_channel(chosen := batch.parse_channel(channel))
    marks, on_channel = batch.read_marks(speech), batch.enrolled_channel(None, chosen)
    listing = list_speakers(dataset, allow_commands) if dataset else None
    if os.path.lexists(path):  # so that a wrong path is reported before the system loads
        Gallery(path, create=True)
    with batch.open_system(folder, device, min_speech, trust_code, vad=vad) as system:
        gallery = Gallery(path, create=True)
        with showing_progress("Enrolling") as progress:
            enroller = Enroller(system, gallery, threshold, on_channel, marks, progress)
            if listing:
                results = enroller.enroll_listing(listing, str(dataset))
            else:
                results = enroller.enroll_person(name or "", files or [], None)
    if as_json:
        print_json([asdict(each) for each in results])
    else:
        say(_summary(results, gallery))
    if failed := sum(each.error is not None for each in results):
        note(f"Error: {failed} of {len(results)} recordings could not be used.")
        raise typer.Exit(1)


def _check_arguments(name: str | None, files: list[str] | None, dataset: Path | None) -> None:
    from xvecflow.system.gallery_store import clean_name

    if dataset and name is not None:
        raise InputError(f"Give a name and files, or --from, but not both: {_USAGE}")
    if not dataset:
        if name is None or not files or Path(name).suffix.lower() in AUDIO_SUFFIXES:
            raise InputError(f"Give the person's name, and then their audio: {_USAGE}")
        # As from 'people/*', which would enroll everybody else under the first one's path.
        if os.sep in name and os.path.lexists(name):
            raise InputError(f"{name}: is a path, where the person's name should be: {_USAGE}")
        clean_name(name)


def _summary(results: list["Enrolled"], gallery: "Gallery") -> str:
    used = [each for each in results if not each.error]
    new, names = [each for each in used if each.is_new], {each.speaker for each in used}
    whom = used[0].speaker if len(names) == 1 else _people(len({each.speaker for each in new}))
    line = f"Enrolled {_recordings(len(new))} of {whom}." if new else "Enrolled nothing new."
    if repeated := len(used) - len(new):
        line += f" The same audio was already enrolled for {_recordings(repeated)}."
    return f"{line} {gallery.path} has {_people(len(gallery))}."


@app.command("list")
def list_people(
    path: GalleryFile,
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="List this person's recordings.")
    ] = None,
    recordings: Annotated[
        bool, typer.Option("--recordings", help="List everybody's recordings.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """List the people, or their recordings."""
    from xvecflow.recognition.gallery import Gallery

    gallery = Gallery(path)
    if recordings or name is not None:
        found = gallery.recordings(name)
        if as_json:
            print_json([{k: v for k, v in vars(each).items() if k != "xvector"} for each in found])
        else:
            rows = [[str(e.id), e.speaker, f"{e.seconds:.1f}", _place(e)] for e in found]
            print_table(["recording", "name", "seconds", "path"], rows, "><><")
    elif as_json:
        print_json([each._asdict() for each in gallery.people()])
    else:
        rows = [[e.name, str(e.recordings), f"{e.seconds:.1f}"] for e in gallery.people()]
        print_table(["name", "recordings", "seconds"], rows, "<>>")


def _place(recording: "Recording") -> str:
    place = recording.path or "(not from a file)"
    if recording.start is not None:
        end = "the end" if recording.end is None else f"{recording.end:g} s"
        place += f", from {recording.start:g} s to {end}"
    return f"{place}, channel {recording.channel}" if recording.channel else place


@app.command()
def remove(
    path: GalleryFile,
    names: Annotated[list[str], typer.Argument(metavar="NAMES", help="The people to erase.")],
    recordings: Annotated[
        list[int] | None,
        typer.Option(
            "--recording", metavar="N", help="Erase only this recording of theirs. Repeatable."
        ),
    ] = None,
) -> None:
    """Erase people, or some of one person's recordings."""
    from xvecflow.recognition.gallery import Gallery

    if recordings and len(names) > 1:
        raise InputError("With --recording, give one name.")
    gallery = Gallery(path)
    if not recordings:
        for person in gallery.remove(*names):
            say(f"Erased {person.name}, with {_recordings(person.recordings)}.")
        return
    erased = gallery.remove_recordings(names[0], *recordings)
    outcome = "" if erased.name in gallery else ", who has none left and is no longer enrolled"
    say(f"Erased {_recordings(erased.recordings)} of {erased.name}{outcome}.")


@app.command()
def rename(
    path: GalleryFile,
    old: Annotated[str, typer.Argument(metavar="OLD", help="The person's name.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="Their new name.")],
    merge: Annotated[
        bool, typer.Option("--merge", help="If NEW is enrolled too, make the two one person.")
    ] = False,
) -> None:
    """Give a person another name."""
    from xvecflow.recognition.gallery import Gallery

    gallery = Gallery(path)
    gallery.rename(old, new, merge=merge)
    say(f"{old} is now {new}, with {_recordings(len(gallery.recordings(new)))}.")


@app.command()
def rebuild(
    folder: options.SystemFolder,
    path: GalleryFile,
    drop_missing: Annotated[
        bool, typer.Option("--drop-missing", help="Erase the recordings that cannot be read again.")
    ] = False,
    vad: options.Vad = None,
    min_speech: options.MinSpeech = 0.5,
    allow_commands: AllowCommands = False,
    device: options.Device = "auto",
    trust_code: options.TrustCode = False,
) -> None:
    """Embed the recordings again from their paths, for another model."""
    from xvecflow.recognition.gallery import Gallery

    gallery = Gallery(path)
    with (
        batch.open_system(folder, device, min_speech, trust_code, vad=vad) as system,
        showing_progress("Embedding") as progress,
    ):
        dropped = gallery.rebuild(
            system, drop_missing=drop_missing, allow_commands=allow_commands, progress=progress
        )
    people = gallery.people()
    kept = f"{_recordings(sum(each.recordings for each in people))} of {_people(len(people))}"
    say(f"Rebuilt {path}, with {kept}." + f" Dropped {_recordings(len(dropped))}." * bool(dropped))


def may_be_gallery(path: str | Path) -> bool:
    """Whether it is a file that is not audio, going by its name and its first bytes."""
    from xvecflow.audio.signatures import starts_like_audio

    is_named_as_audio = Path(path).suffix.lower() in AUDIO_SUFFIXES
    return os.path.isfile(path) and not (is_named_as_audio or starts_like_audio(str(path)))  # noqa: PTH113


def open_enrolled(
    path: str | Path, enroll_channel: str | None, must_be_gallery: bool
) -> "Gallery | None":
    """Return the gallery that the argument ENROLLED names, or None if it names audio."""
    from xvecflow.recognition.gallery import Gallery
    from xvecflow.system.gallery_database import is_database

    if not (must_be_gallery or is_database(path)):
        return None
    gallery = Gallery(path)
    if enroll_channel is not None:
        raise InputError(
            f"{path}: is a gallery, whose channels were chosen when its people were enrolled. "
            "Leave out --enroll-channel."
        )
    return gallery


def _people(count: int) -> str:
    return "1 person" if count == 1 else f"{count:,} people"


def _recordings(count: int) -> str:
    return f"{count:,} recording{'s' * (count != 1)}"
