"""The back-end file: a list of named parts, each with its arrays. Steps, a scorer, a cohort."""

from dataclasses import fields
from pathlib import Path

from xvecflow.backend.cohort import Cohort
from xvecflow.backend.cosine import Cosine
from xvecflow.backend.plda import Plda
from xvecflow.backend.steps import NormalizeLength, Project, Step, Subtract
from xvecflow.errors import InputError
from xvecflow.formats.arrays import Arrays, read_arrays, write_arrays
from xvecflow.formats.versioned import Format, damaged

Scorer = Cosine | Plda
Contents = tuple[int, tuple[Step, ...], Scorer, tuple[str, ...], Cohort | None]

_FORMAT = Format("backend", 1)
_PARTS: dict[str, type[Step | Scorer | Cohort]] = {
    "subtract": Subtract,
    "project": Project,
    "normalize_length": NormalizeLength,
    "cosine": Cosine,
    "plda": Plda,
    "cohort": Cohort,
}
_NAMES = {part: name for name, part in _PARTS.items()}


def write_backend(path: Path, contents: Contents) -> None:
    dim, steps, scorer, notes, cohort = contents
    parts = (*steps, scorer, *([cohort] if cohort else []))
    arrays = {
        f"{position}.{field.name}": getattr(part, field.name)
        for position, part in enumerate(parts)
        for field in fields(part)
    }
    description = {"dim": dim, "parts": [_NAMES[type(part)] for part in parts], "notes": notes}
    write_arrays(path, _FORMAT, arrays, description)


def read_backend(path: Path) -> Contents:
    arrays, description = read_arrays(path, _FORMAT)
    try:
        *rest, scorer = (
            _read_part(path, name, position, arrays)
            for position, name in enumerate(description["parts"])
        )
        cohort = None
        if isinstance(scorer, Cohort):
            cohort, (*rest, scorer) = scorer, rest
        dim, notes = int(description["dim"]), tuple(map(str, description["notes"]))
    except (KeyError, TypeError, ValueError) as error:
        raise damaged(path, f"{type(error).__name__}: {error}") from error
    steps = tuple(part for part in rest if isinstance(part, Step))
    if len(steps) < len(rest) or not isinstance(scorer, Scorer):
        raise damaged(path, "its parts are out of order")
    return dim, steps, scorer, notes, cohort


def _read_part(path: Path, name: str, position: int, arrays: Arrays) -> Step | Scorer | Cohort:
    if name not in _PARTS:
        raise InputError(f"{path}: has a step '{name}' that this release lacks. Upgrade xvecflow.")
    part = _PARTS[name]
    return part(**{field.name: arrays[f"{position}.{field.name}"] for field in fields(part)})
