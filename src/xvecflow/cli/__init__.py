"""The `xvecflow` command. Each subcommand imports what it needs, so that --help is quick."""

import atexit
import gc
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
from xvecflow.errors import InputError, lacking

_OBJECTS_BETWEEN_COLLECTIONS = 50_000
# The packages that an installation for recognition alone lacks, by the names of their modules.
_LEFT_OUT = {"sklearn": "scikit-learn"} | {
    name: name
    for name in ("huggingface_hub", "jinja2", "librosa", "matplotlib", "pandas", "scipy", "torch")
}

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
    if "numpy" not in sys.modules:
        _start_quickly()
    try:
        with terminal.showing_warnings():
            try:
                app()
            except ModuleNotFoundError as error:
                if (package := _LEFT_OUT.get((error.name or "").partition(".")[0])) is None:
                    raise
                raise lacking(package, "This command") from error
            finally:
                sys.stdout.flush()
    except (InputError, OSError) as error:
        if not isinstance(error, BrokenPipeError):
            terminal.complain(error)
        _drop_unwritable_output()
        sys.exit(1)


def _start_quickly() -> None:
    """Spare a fresh process a tenth of a second. A program that calls `main` is left alone."""
    # Looking for plugins reads a file of every installed package.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    # Imports make many objects and little garbage, and the process's end frees it all.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


def _drop_unwritable_output() -> None:
    """Python would try once more as it exits, and print a traceback."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
