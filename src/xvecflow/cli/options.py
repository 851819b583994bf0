"""The arguments that the recognition commands share."""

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
