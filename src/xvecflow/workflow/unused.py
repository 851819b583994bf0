"""Finds the results that the latest run's config does not use, for `xvecflow prune`."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from xvecflow.config.model_card import WEIGHTS
from xvecflow.errors import InputError
from xvecflow.formats.atomic import PARTIAL_SUFFIX
from xvecflow.formats.checksums import CHECKSUMS
from xvecflow.formats.digests import file_digest
from xvecflow.formats.versioned import Format, read_json, write_json
from xvecflow.workflow import paths
from xvecflow.workflow.stages import output_folders

IN_USE_FORMAT = Format("in-use", 1, checksummed=True)


def record_in_use(
    outputs: Iterable[str], inputs: Iterable[str], configs: Iterable[Path] = ()
) -> None:
    """Record a run's outputs and configs, and the user's inputs, which may lie under results/."""
    used = {*outputs, *map(os.path.relpath, inputs)}
    write_json(
        paths.IN_USE, IN_USE_FORMAT, {"paths": sorted(used), "configs": list(map(str, configs))}
    )


def find_unused(directory: Path) -> list[Path]:
    """Return the files and whole folders that can be deleted without causing any rerun."""
    record = directory / paths.IN_USE
    if not record.exists():
        raise InputError(f"{directory}: no run has started here. Give its folder with -d.")
    used = {directory / path for path in read_json(record, IN_USE_FORMAT)["paths"]}
    used |= set(_published_trainings(directory))
    used |= {path.with_name(CHECKSUMS) for path in used}
    ancestors = {parent for path in used for parent in path.parents}
    unused: list[Path] = []
    for folder in output_folders():
        unused += _unused_in(directory / folder, used, ancestors)
    if (table := directory / paths.DER_TABLE).exists() and table not in used:
        unused.append(table)
    for path in (each for each in used if directory / "results" in each.parents):
        unused += path.glob(f".*{PARTIAL_SUFFIX}")
        if (path / "model").is_dir():
            unused += path.glob("checkpoints")
    return sorted(unused)


def size_of(path: Path) -> int:
    inside = path.rglob("*") if path.is_dir() and not path.is_symlink() else [path]
    return sum(file.lstat().st_size for file in inside if not file.is_dir())


def refuse_while_running(directory: Path) -> None:
    if any((directory / ".snakemake" / "locks").glob("*")):
        raise InputError(
            f"{directory}: a run is under way here. Wait for it or, if it was killed, "
            "repeat its command with --unlock."
        )


def _published_trainings(directory: Path) -> Iterator[Path]:
    """Yield the trainings whose weights are those in results/models, whatever ran last."""
    published = set(map(file_digest, directory.glob(paths.MODEL.format(model="*", file=WEIGHTS))))
    for weights in directory.glob(f"results/trained/*/model/{WEIGHTS}"):
        if file_digest(weights) in published:
            yield weights.parents[1]


def _unused_in(folder: Path, used: set[Path], ancestors: set[Path]) -> Iterator[Path]:
    # A folder in use is kept whole, even if one of its files is also named on its own.
    for entry in set(folder.glob("*")) - used:
        if entry in ancestors:
            yield from _unused_in(entry, used, ancestors)
        else:
            yield entry
