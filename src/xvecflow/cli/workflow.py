"""The commands that run the workflow, and look after its results."""

import os
import re
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from xvecflow.errors import InputError, lacking

Directory = Annotated[
    Path, typer.Option("--directory", "-d", help="The working directory, which holds results/.")
]


def run(context: typer.Context) -> None:
    """Run the workflow. Takes Snakemake's arguments."""
    for flags in (("--configfile", "--configfiles"), ("--config", "-C")):
        if sum(argument.partition("=")[0] in flags for argument in context.args) > 1:
            raise _repeated(flags[0])
    if not find_spec("snakemake"):
        raise lacking("snakemake", "The workflow")
    snakefile = str(workflow_root() / "Snakefile")
    arguments = map(_shipped_if_absent, context.args)
    os.execv(sys.executable, [sys.executable, "-m", "snakemake", "-s", snakefile, *arguments])


def _repeated(flag: str) -> InputError:
    return InputError(
        f"{flag} is given twice, and Snakemake would drop the first. "
        f"Give it once, with all its values: {flag} A B"
    )


def _shipped_if_absent(argument: str) -> str:
    """Let `profiles/slurm` and `config/sitw.yaml` name ours from any directory."""
    found = re.fullmatch(r"(--[\w-]+=)?(profiles/\w+/?|config/[\w-]+\.yaml)", argument)
    if found and not Path(found[2]).exists() and (shipped := workflow_root() / found[2]).exists():
        return f"{found[1] or ''}{shipped}"
    return argument


def plan(
    configfile: Annotated[list[Path] | None, typer.Option(help="Several are merged.")] = None,
    # As for Snakemake, several values may follow one flag.
    more: Annotated[list[str] | None, typer.Argument(hidden=True)] = None,
    config: Annotated[list[str] | None, typer.Option(help="KEY=VALUE, over the files.")] = None,
    cluster: Annotated[bool, typer.Option(help="Assume GPUs, as the Slurm profile does.")] = False,
    directory: Directory = Path(),
) -> None:
    """Print the size of a run's data, egs, networks and files, without running it."""
    from xvecflow.config.yaml_files import read_configs
    from xvecflow.workflow.plan import Invocation
    from xvecflow.workflow.resources.forecast import check_disk_space, forecast
    from xvecflow.workflow.run import Run

    more_settings = [each for each in more or [] if config and re.match(r"\w+=", each)]
    more_files = [each for each in more or [] if each not in more_settings]
    named = _in_order("--configfile", list(map(str, configfile or [])), more_files)
    files = [Path(_shipped_if_absent(file)).absolute() for file in named]
    written = read_configs(files, _in_order("--config", config or [], more_settings))
    directory.mkdir(parents=True, exist_ok=True)
    os.chdir(directory)
    planned = Run(
        written, files, workflow_root(), Invocation(on_cluster=cluster, forecast=True)
    ).plan
    print(*forecast(planned), sep="\n")
    try:
        check_disk_space(planned)
    except InputError as refusal:
        print(f"\n{refusal}")


def _in_order(flag: str, flagged: list[str], following: list[str]) -> list[str]:
    # The parser does not tell which use of the flag the further values followed.
    if flagged[1:] and following:
        raise _repeated(flag)
    return flagged + following


def egs(
    folders: Annotated[
        list[Path] | None, typer.Argument(help="Egs folders. By default, all in results/egs.")
    ] = None,
    speakers: Annotated[bool, typer.Option(help="List each speaker's examples too.")] = False,
    directory: Directory = Path(),
) -> None:
    """Print the archives, examples and bytes of the egs."""
    from xvecflow.egs.folder import EgsFolder, describe_egs

    stored = sorted((directory / "results" / "egs").glob("[!.]*"))
    found = folders or [each for each in stored if not each.name.endswith("-packed")]
    if not found:
        raise InputError(
            f"{directory / 'results/egs'}: holds no egs. Run the workflow first, as far as 'egs'."
        )
    for folder in found:
        if not (folder / "summary.json").exists():
            raise InputError(f"{folder}: is not an egs folder. Name one under results/egs.")
        summary = EgsFolder(folder).summary()
        print(folder, describe_egs(summary), sep="\n", end="\n\n")
        if speakers:
            for name, count in zip(summary.speakers, summary.examples_per_speaker, strict=True):
                print(f"{name}\t{count}")


def prune(
    delete: Annotated[bool, typer.Option("--delete", help="Delete what is listed.")] = False,
    directory: Directory = Path(),
) -> None:
    """List the results that the latest run's config does not use."""
    from rich.filesize import decimal

    from xvecflow.formats.atomic import remove
    from xvecflow.workflow.unused import find_unused, refuse_while_running, size_of

    sizes = {path: size_of(path) for path in find_unused(directory)}
    if delete:
        refuse_while_running(directory)
    for path, size in sizes.items():
        note = "  (a finished model)" if (path / "model").is_dir() else ""
        print(f"{decimal(size):>10}  {path}{note}")
        if delete:
            remove(path)
    total = decimal(sum(sizes.values()))
    if not sizes:
        print("Everything is in use.")
    else:
        print(f"Deleted {total}." if delete else f"{total} is unused. Add --delete to remove it.")


def workflow_root() -> Path:
    package = Path(__file__).parents[1]
    # An editable install also holds a copy of the workflow, which goes stale.
    checkout = package.parents[1]
    is_checkout = package.parent.name == "src" and (checkout / "Snakefile").exists()
    return checkout if is_checkout else package / "workflow_files"
