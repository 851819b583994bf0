"""`xvecflow init`."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from xvecflow.cli.terminal import note, say
from xvecflow.errors import InputError


def init(
    folder: Annotated[
        Path,
        typer.Argument(
            metavar="FOLDER",
            help="Has a folder per speaker, or train, dev and test, or is a Kaldi data directory.",
        ),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The config to write.")
    ] = Path("my.yaml"),
    force: Annotated[bool, typer.Option("--force", help="Replace it if it exists.")] = False,
    allow_commands: Annotated[
        bool, typer.Option("--allow-commands", help="Let the run execute commands in wav.scp.")
    ] = False,
    speaker_from: Annotated[
        str | None,
        typer.Option(
            metavar="PLACE",
            help="The speaker's place in each path: 2 for region/speaker/file, or a pattern "
            "such as '*_{speaker}_*'.",
        ),
    ] = None,
) -> None:
    """Write a commented config for a folder of audio."""
    from xvecflow.cli.init_config import config_text, find_layout
    from xvecflow.formats.atomic import write_text

    if output.exists() and not output.is_file():
        raise InputError(f"{output}: is not a file. Give --output a name such as my.yaml.")
    if os.path.lexists(output) and not force:
        raise InputError(f"{output}: exists. Add --force to replace it, or name another --output.")
    layout = find_layout(folder, allow_commands, speaker_from)
    write_text(output, config_text(layout))
    for remark in layout.remarks:
        note(f"WARNING: {remark}")
    for name, dataset in layout.datasets.items():
        say(f"{name}: {dataset.summary}, in {dataset.path}")
        if dataset.speakers:
            say(f"  speakers: {dataset.first_speakers}")
    for name, path in layout.trials.items():
        say(f"{name} trials: {path or 'will be made'}")
    for name, path in layout.sounds.items():
        say(f"{name}, for augmentation: {path}")
    say(f"Wrote {output}. Read it, and then:")
    say(f"  xvecflow run --cores all --configfile {shlex.quote(str(output))}")
