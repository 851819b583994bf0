"""Keeps the demo, which runs when no config names any data, out of a user's own results."""

import re
import shlex
from collections.abc import Collection, Sequence
from pathlib import Path

from xvecflow.errors import InputError
from xvecflow.formats.versioned import read_json
from xvecflow.workflow import paths
from xvecflow.workflow.unused import IN_USE_FORMAT

_DEMO = ("config", "demo.yaml")
_SNAKEMAKE_LOGS = Path(".snakemake/log")


def demo_refusal(datasets: Collection[str], files: Sequence[Path], root: Path) -> InputError | None:
    """Return the error to stop with, if results/ came from another config than the demo.

    `datasets` names the demo's. `files` are this run's configs, which only change its settings.
    """
    record = _latest_run()
    names, voices = (_entries(record, each) for each in (paths.DATA, paths.SYNTHETIC))
    earlier = record["configs"] if "configs" in record else _logged_configs()
    own_files = [file for file in earlier if Path(file).parts[-2:] != _DEMO]
    # Without a record there are only the files, and a demo may have stopped before making all.
    same_names = names == set(datasets) if record else names <= set(datasets)
    has_demo_data = same_names and len(voices) >= len(names)
    if not names or (has_demo_data and (files or not own_files)):
        return None
    cause = "This config names no datasets" if files else "No --configfile was given"
    origin = f"datasets: {', '.join(sorted(names))}"
    return InputError(
        f"{cause}, so the demo would run. But {Path('results').absolute()} came from another "
        f"config ({origin}), and the demo would replace its results.\n"
        f"To go on with your own work, give --configfile {shlex.join(own_files) or 'YOUR.yaml'}\n"
        "To run the demo, give it a folder of its own with -d demo, or overwrite these results "
        f"with --configfile {shlex.quote(str(root.joinpath(*_DEMO)))}"
    )


def _latest_run() -> dict[str, list[str]]:
    try:
        return read_json(paths.IN_USE, IN_USE_FORMAT)
    except InputError:
        return {}


def _entries(record: dict[str, list[str]], pattern: str) -> set[str]:
    """Return the values of a pattern's first wildcard in the latest run, or else on the disk."""
    folder = pattern.partition("{")[0]
    if not record:
        return {path.name for path in Path(folder).glob("[!.]*")}
    inside = (path.removeprefix(folder) for path in record["paths"] if path.startswith(folder))
    return {path.partition("/")[0] for path in inside}


def _logged_configs() -> list[str]:
    """Return the latest run's config files from Snakemake's log, for releases that kept none."""
    for log in sorted(_SNAKEMAKE_LOGS.glob("*.snakemake.log"), reverse=True):
        text = log.read_text(errors="replace")
        # A run that was refused has a log too, but started no job.
        if "\nExecute " in text and (line := re.search(r"Config file\(s\): \[(.*)\]", text)):
            return [name for _, name in re.findall(r"""(['"])(.*?)\1""", line[1])]
    return []
