"""Reading and writing a back end as Kaldi's files.

Kaldi's recipes subtract mean.vec, apply transform.mat, normalise the length and score with plda.
A back end that normalises the length twice has whiten.mat, and a normalisation, after the mean.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from xvecflow.arrays import Float64s
from xvecflow.backend.backend import Backend
from xvecflow.backend.cosine import Cosine
from xvecflow.backend.plda import Plda
from xvecflow.backend.steps import NormalizeLength, Project, Step, Subtract
from xvecflow.errors import InputError
from xvecflow.formats import kaldi_io

MEAN = "mean.vec"
WHITEN = "whiten.mat"
TRANSFORM = "transform.mat"
PLDA = "plda"
_FILES = (MEAN, WHITEN, TRANSFORM, PLDA)


def find_backend(folder: Path) -> tuple[dict[str, Path], list[str]]:
    """Return the files by name, and warnings. Recipes leave them in a folder of x-vectors."""
    found: dict[str, Path] = {}
    for name in reversed(_FILES):
        near = [folder, *(path.parent for path in found.values()), folder / "xvectors_train"]
        paths = [place / name for place in near if (place / name).is_file()][:1]
        paths = paths or sorted(folder.glob(f"xvectors_*/{name}"))
        if len(paths) > 1:
            places = ", ".join(path.parent.name for path in paths)
            return {}, [
                f"{folder}: there is a {name} in each of {places}, so no back end is imported. "
                "Copy the files that you score with into the folder itself."
            ]
        if paths:
            found[name] = paths[0]
    warnings = []
    if found and MEAN not in found:
        warnings.append(f"{folder}: has no {MEAN}, so its back end subtracts no mean.")
    if found and PLDA not in found:
        warnings.append(f"{folder}: has no {PLDA}, so its back end scores by cosine.")
    return dict(reversed(found.items())), warnings


def read_kaldi_backend(files: Mapping[str, Path], dim: int) -> Backend:
    """The back end for x-vectors of `dim` values. With no files, it is a plain cosine."""
    steps: list[Step] = []
    size = dim

    def check(name: str, takes: int, *, spare: int = 0) -> None:
        if not size <= takes <= size + spare:
            raise InputError(
                f"{files[name]}: is for vectors of {takes} values, but would be given {size}. "
                f"Keep the {MEAN}, {TRANSFORM} and {PLDA} made for the layer in extract.config."
            )

    if MEAN in files:
        mean = kaldi_io.read_vector(files[MEAN])
        check(MEAN, len(mean))
        steps.append(Subtract(mean))
    for name in (WHITEN, TRANSFORM):
        if name in files:
            matrix = kaldi_io.read_matrix(files[name])
            check(name, matrix.shape[1], spare=1)
            steps.append(Project(matrix[:, :size]))
            if matrix[:, size:].any():
                steps.append(Subtract(-matrix[:, size]))
            size = len(matrix)
        if name in files or name == TRANSFORM:
            steps.append(NormalizeLength())
    if PLDA not in files:
        return Backend(dim, tuple(steps), Cosine())
    plda = Plda(*kaldi_io.read_plda(files[PLDA]))
    check(PLDA, len(plda.mean))
    return Backend(dim, tuple(steps), plda)


def write_kaldi_backend(folder: Path, backend: Backend) -> list[str]:
    """Write a PLDA or cosine back end without its cohort, and return the files' names."""
    steps, mean, scorer = backend.steps, np.zeros(backend.dim), backend.scorer
    if steps and isinstance(steps[0], Subtract):
        mean, steps = steps[0].mean, steps[1:]
    *matrices, last = _affine_stages(steps, backend.dim)
    if matrices and np.array_equal(last[:, :-1], np.eye(len(last))) and isinstance(scorer, Plda):
        scorer = Plda(scorer.mean - last[:, -1], scorer.transform, scorer.psi)
    elif not matrices or not np.array_equal(last, np.eye(*last.shape)):
        # Kaldi's recipe normalises once more, which is harmless only to a scorer without a mean.
        if isinstance(scorer, Plda):
            last[:, -1] -= scorer.mean
            scorer = Plda(np.zeros(len(last)), scorer.transform, scorer.psi)
        matrices.append(last)
    arrays = {MEAN: mean, **dict(zip((WHITEN, TRANSFORM)[-len(matrices) :], matrices, strict=True))}
    for name, array in arrays.items():
        kaldi_io.write_array(folder / name, array)
    if not isinstance(scorer, Plda):
        return list(arrays)
    kaldi_io.write_plda(folder / PLDA, scorer.mean, scorer.transform, scorer.psi)
    return [*arrays, PLDA]


def _affine_stages(steps: tuple[Step, ...], dim: int) -> list[Float64s]:
    """Multiply the steps between length normalisations into matrices with an offset column."""
    stages = [np.eye(dim, dim + 1)]
    for step in steps:
        if isinstance(step, Subtract):
            stages[-1][:, -1] -= step.mean
        elif isinstance(step, Project):
            stages[-1] = step.matrix @ stages[-1]
        else:
            stages.append(np.eye(len(stages[-1]), len(stages[-1]) + 1))
    return stages
