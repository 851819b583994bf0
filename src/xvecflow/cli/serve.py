"""`xvecflow serve`."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from xvecflow.cli import batch, options
from xvecflow.cli.terminal import note
from xvecflow.errors import InputError
from xvecflow.server.settings import (
    REPLAY_WARNING,
    TOKEN_VARIABLE,
    Limits,
    is_loopback,
    listen,
    read_token,
    url_of,
)

_PACKAGES = ("fastapi", "python_multipart", "uvicorn")


def serve(
    folder: options.SystemFolder,
    path: Annotated[
        Path | None,
        typer.Option(
            "--gallery", metavar="FILE", help="The enrolled people. It is made if it is new."
        ),
    ] = None,
    host: Annotated[
        str,
        typer.Option(metavar="ADDRESS", help="Where to listen. Beyond loopback, it needs a token."),
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="With 0, any free port.")
    ] = 8000,
    token_file: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help=f"Holds the token that clients must send. Or set {TOKEN_VARIABLE}."
        ),
    ] = None,
    max_megabytes: Annotated[
        int, typer.Option(min=1, max=2000, metavar="N", help="The largest request.")
    ] = Limits.megabytes,
    max_seconds: Annotated[
        int, typer.Option(min=1, metavar="N", help="The most audio in a request.")
    ] = Limits.seconds,
    max_queue: Annotated[
        int, typer.Option(min=1, metavar="N", help="The most requests in hand at once.")
    ] = Limits.queue,
    vad: options.Vad = None,
    min_speech: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS", help="Audio with less speech is an error. By default as in commands."
        ),
    ] = None,
    clustering: options.Clustering = None,
    segmentation: options.Segmentation = None,
    device: options.Device = "auto",
    trust_code: options.TrustCode = False,
) -> None:
    """Answer other programs over HTTP, and people on a web page."""
    token = read_token(token_file, host)
    if not all(map(find_spec, _PACKAGES)):
        raise InputError(
            "Serving needs xvecflow's extra 'server': pip install fastapi python-multipart uvicorn"
        )
    from xvecflow.recognition.gallery import Gallery

    if path and os.path.lexists(path):  # so that a wrong path is reported before the system loads
        Gallery(path, create=True)
    choices = {"vad": vad, "clustering": clustering, "segmentation": segmentation}
    with (
        listen(host, port) as socket,
        batch.open_system(folder, device, min_speech, trust_code, **choices) as system,
    ):
        from xvecflow.server.app import make_server, run

        gallery = Gallery(path, create=True) if path else None
        server = make_server(system, gallery, Limits(max_megabytes, max_seconds, max_queue), token)
        if not system.calibrated:
            note(
                f"WARNING: {system.folder} is uncalibrated, so only requests with a threshold get "
                "a decision. See 'xvecflow calibrate'."
            )
        if not is_loopback(host):
            note(
                "WARNING: The token and the audio travel unencrypted. Put an HTTPS proxy in front."
            )
        note(REPLAY_WARNING)
        note(f"Serving {folder} at {url_of(socket)} until Ctrl-C.")
        run(server, socket)
