"""Finds the outputs that must be made again although Snakemake would take them as done."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from xvecflow.config.model_card import WEIGHTS
from xvecflow.errors import InputError
from xvecflow.formats.arrays import has_checksum
from xvecflow.formats.checksums import CHECKSUMS, read_checksums
from xvecflow.formats.tsv import read_tsv
from xvecflow.models.folder import model_files
from xvecflow.workflow import paths
from xvecflow.workflow.plan import Plan
from xvecflow.workflow.stages import STAGES


def overlooked_outputs(plan: Plan, has_record: Callable[[str], bool]) -> Iterator[str]:
    """`has_record` says whether Snakemake still knows the settings that a file was made with."""
    yield from _of_failed_jobs(plan, has_record)
    yield from _with_missing_files(plan)


def _of_failed_jobs(plan: Plan, has_record: Callable[[str], bool]) -> Iterator[str]:
    """Yield what a failed or interrupted job was replacing.

    Snakemake deletes such a file and its record. With them goes every sign that the later results
    are out of date.
    """
    outputs = [
        pattern.format(**names)
        for stage in STAGES.values()
        for pattern in set(stage.outputs).intersection(paths.NAMED_BY_CONFIG)
        for names in stage.jobs(plan)
    ]
    outputs += [paths.MODEL.format(model=model, file=WEIGHTS) for model in plan.models]
    for path in map(Path, outputs):
        # Without its folder, the job has never started.
        if not path.exists() and path.parent.exists() and not has_record(str(path)):
            yield str(path)


def _with_missing_files(plan: Plan) -> Iterator[str]:
    """Yield the outputs whose folders lack a file that no rule declares."""
    for model in plan.models:
        weights = Path(paths.MODEL.format(model=model, file=WEIGHTS))
        if weights.exists() and _lacks_a_file(weights.parent, _files_of_model):
            yield str(weights)
        system = Path(paths.SYSTEM.format(model=model))
        if system.exists() and _lacks_a_file(system, _files_of_system):
            yield str(system)
    for folder in map(Path, plan.diarization.per_dataset(paths.RTTM)):
        if folder.exists() and _lacks_a_file(folder, _files_of_diarization):
            yield str(folder)


def _lacks_a_file(folder: Path, expected: Callable[[Path], list[str]]) -> bool:
    try:
        return not all(os.path.lexists(folder / name) for name in expected(folder))
    # The file that names the others is itself missing or damaged.
    except (InputError, OSError, ValueError):
        return True


def _files_of_model(folder: Path) -> list[str]:
    # The releases that put no checksum in the weights wrote no list of checksums either.
    own_list = [CHECKSUMS] if has_checksum(folder / WEIGHTS) else []
    return [*model_files(folder), *own_list, *read_checksums(folder)]


def _files_of_system(folder: Path) -> list[str]:
    names = [*_files_of_model(folder), "extract.config", "backend.safetensors", "system.json"]
    if not (folder / "calibration.json").exists():
        # Imported here because it is slow, and most systems are calibrated.
        from xvecflow.backend.evaluation import read_choice

        names += ["calibration.json"] if read_choice(folder).calibrated else []
    return names


def _files_of_diarization(folder: Path) -> list[str]:
    return [row["file"] for row in read_tsv(folder / "recordings.tsv")]
