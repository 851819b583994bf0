"""The `xvecflow` command. Each subcommand imports what it needs, so that --help is quick."""

import os
import sys
from typing import Annotated

import typer

from xvecflow.cli import (
    audit,
    calibrate,
    cluster,
    diarize,
    doctor,
    embed,
    evaluate,
    export,
    gallery,
    identify,
    importing,
    init,
    network,
    serve,
    terminal,
    verify,
    workflow,
)
from xvecflow.errors import InputError

app = typer.Typer(
    help="From labelled speech to an evaluated speaker recognition system.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"xvecflow {version('xvecflow')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


app.command()(init.init)
app.command("import")(importing.import_model)
app.command(
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
    add_help_option=False,
)(workflow.run)
for _command in (
    *(verify.verify, identify.identify, diarize.diarize, embed.embed, export.export),
    *(calibrate.calibrate, evaluate.evaluate, audit.audit, cluster.cluster),
    *(network.network, workflow.plan, workflow.egs, workflow.prune, doctor.doctor),
):
    app.command()(_command)
app.command()(serve.serve)
app.command()(gallery.enroll)
app.add_typer(gallery.app, name="gallery")


def main() -> None:
    try:
        with terminal.showing_warnings():
            try:
                app()
            finally:
                sys.stdout.flush()
    except (InputError, OSError) as error:
        if not isinstance(error, BrokenPipeError):
            terminal.complain(error)
        _drop_unwritable_output()
        sys.exit(1)


def _drop_unwritable_output() -> None:
    """Python would try once more as it exits, and print a traceback."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
