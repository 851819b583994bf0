"""`xvecflow import`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from xvecflow.cli import options
from xvecflow.cli.terminal import say
from xvecflow.errors import InputError
from xvecflow.progress import showing_progress


def import_model(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE",
            help="hf://owner/name[@revision], or the path of a model of WeSpeaker, 3D-Speaker, "
            "SpeechBrain, transformers or Kaldi, or of an .onnx file.",
        ),
    ],
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A new folder for the system.")],
    features: Annotated[
        str | None,
        typer.Option(
            metavar="YAML",
            help="The front end of an .onnx file that names none, as in '{window_type: hamming}'.",
        ),
    ] = None,
    trust_code: options.TrustCode = False,
) -> None:
    """Keep a trained model as a system, in a folder that needs no hub and can be moved."""
    from xvecflow.config.yaml_files import read_inline
    from xvecflow.models.pretrained.registry import locate

    given = read_inline("--features", features)
    path, commit = locate(source)
    if given and path.suffix.lower() != ".onnx":
        raise InputError(f"--features is only for an .onnx file: {source} has its own front end.")
    with showing_progress("Importing"):
        from xvecflow.system.importing import import_system

        described = import_system(path, folder, given, trust_code)
    spec, at = described.spec, f" at commit {commit}" if commit else ""
    say(f"Wrote {folder}, from {source}{at}.")
    say(f"Its x-vectors have {spec.size_of(described.layer)} values. To try it:")
    say(f"  xvecflow verify {shlex.quote(str(folder))} a.wav b.wav")
