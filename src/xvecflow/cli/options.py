"""The arguments that the recognition commands share."""

from pathlib import Path
from typing import Annotated

import typer

SystemFolder = Annotated[
    str,
    typer.Argument(
        metavar="SYSTEM",
        help="A folder of results/systems, or any model that 'xvecflow import' takes.",
    ),
]
TrustCode = Annotated[
    bool, typer.Option("--trust-code", help="Run the Python that came with the system.")
]
Files = Annotated[
    list[str], typer.Argument(metavar="FILES", help="Audio files, or folders of them.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON: an object for each file.")]
Device = Annotated[str, typer.Option(metavar="NAME", help="auto, cpu, cuda or cuda:N.")]
MinSpeech = Annotated[
    float, typer.Option(metavar="SECONDS", help="Audio with less speech is an error.")
]
Threshold = Annotated[
    float | None,
    typer.Option(metavar="SCORE", help="Decide by the raw score instead: this or more matches."),
]
FalseAccept = Annotated[
    str | None,
    typer.Option(
        metavar="RATE",
        help="Decide by the score that lets in this share of strangers, such as 1%, going by the "
        "system's dev scores.",
    ),
]
Channel = Annotated[
    str | None,
    typer.Option(
        metavar="N|each|mix", help="The channel, from 1, or A or B. By default they are mixed."
    ),
]
EnrollChannel = Annotated[
    str | None,
    typer.Option(metavar="N|mix", help="The channel of enrolled audio. By default as --channel."),
]
Vad = Annotated[
    str | None,
    typer.Option(metavar="energy|silero", help="A speech detector other than the system's own."),
]
Clustering = Annotated[
    str | None, typer.Option(metavar="ahc|spectral|vbx", help="By default the system's own.")
]
Segmentation = Annotated[
    str | None,
    typer.Option(
        metavar="SOURCE",
        help="A model such as hf://pyannote/segmentation-3.0, to name two speakers at once.",
    ),
]
Speech = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="An RTTM or segments file that marks the speech."),
]
