"""A trained back end: scoring pairs of x-vectors with it, training it, and its file."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from xvecflow.arrays import Float64s, Indexes
from xvecflow.backend.cohort import Cohort, CohortScores, gather_cohort
from xvecflow.backend.fitting import adapt_to_domain, fit
from xvecflow.backend.products import pair_products
from xvecflow.backend.scorer import Scorer, kind_of, scorer_class
from xvecflow.backend.statistics import Batches, Counts, checked, mean_of
from xvecflow.backend.steps import NormalizeLength, Project, Step, Subtract, apply_steps
from xvecflow.config.backends import KINDS, BackendSettings
from xvecflow.errors import InputError
from xvecflow.formats.arrays import Arrays, read_arrays, write_arrays
from xvecflow.formats.versioned import Format, damaged

log = logging.getLogger(__name__)

_CELLS_PER_BLOCK = 1 << 21
# Few enough that a block's intermediate results stay in the processor's cache.
_ROWS_PER_BLOCK = 256

# The file holds a list of named parts: the steps, a scorer named by its kind, and perhaps a cohort.
_FORMAT = Format("backend", 1)
_PARTS: dict[str, type[Step | Cohort]] = {
    "subtract": Subtract,
    "project": Project,
    "normalize_length": NormalizeLength,
    "cohort": Cohort,
}
_NAMES = {part: name for name, part in _PARTS.items()}


class _Side(NamedTuple):
    """The enrollment or the test side of the trials, ready to be scored."""

    factors: Float64s
    zero: NDArray[np.bool_]
    """Which rows were zero before or after the steps."""
    cohort_scores: CohortScores | None = None


class _Request(NamedTuple):
    """Some rows of an array of x-vectors, and how to turn them into the scorer's factors."""

    rows: Indexes
    """In ascending order."""
    factorize: Callable[[Float64s, slice], Float64s]
    """Takes transformed vectors, and their positions in `rows`."""


@dataclass(frozen=True, eq=False)
class Backend:
    """Transforms x-vectors by `steps`, scores them with `scorer`, and applies any S-norm.

    In scoring, a row of `enroll` is the mean of `counts` raw x-vectors. A zero vector has no
    direction, and scores 0 against anything. No score depends on the other trials.
    """

    dim: int
    """The size of the x-vectors that it takes."""
    steps: tuple[Step, ...]
    scorer: Scorer
    notes: tuple[str, ...] = ()
    """A warning for each fallback that training had to use."""
    cohort: Cohort | None = None

    def save(self, path: Path) -> None:
        parts = (*self.steps, self.scorer, *([self.cohort] if self.cohort else []))
        arrays = {
            f"{position}.{field.name}": getattr(part, field.name)
            for position, part in enumerate(parts)
            for field in fields(part)
        }
        names = [kind_of(p) if isinstance(p, Scorer) else _NAMES[type(p)] for p in parts]
        write_arrays(path, _FORMAT, arrays, {"dim": self.dim, "parts": names, "notes": self.notes})

    @classmethod
    def load(cls, path: Path) -> Self:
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
        return cls(dim, steps, scorer, notes, cohort)

    def without_cohort(self) -> Self:
        """Return the same back end, with scores that are not normalised."""
        return replace(self, cohort=None)

    def score(
        self,
        enroll: NDArray[Any],
        counts: ArrayLike,
        test: NDArray[Any],
        enroll_index: ArrayLike,
        test_index: ArrayLike,
    ) -> Float64s:
        """Score `enroll[i]` against `test[j]` for each pair of indexes.

        Rows that no trial names are not looked at.
        """
        enroll_rows, enroll_at = _rows_in_use(enroll_index, len(enroll))
        test_rows, test_at = _rows_in_use(test_index, len(test))
        if len(enroll_at) != len(test_at):
            raise ValueError("Every trial needs both of its indexes.")
        if len(enroll_at) == 0:
            return np.zeros(0)
        left, right = self._sides(enroll, counts, enroll_rows, test, test_rows)
        scores = pair_products(left.factors, right.factors, enroll_at, test_at)
        return _normalise(scores, left, enroll_at, right, test_at)

    def score_matrix(self, enroll: NDArray[Any], counts: ArrayLike, test: NDArray[Any]) -> Float64s:
        """Score every row of `enroll` against every row of `test`."""
        rows, columns = np.arange(len(enroll)), np.arange(len(test))
        scores = np.empty((len(rows), len(columns)))
        if scores.size:
            left, right = self._sides(enroll, counts, rows, test, columns)
            # In blocks, so that only the result is ever of full size.
            for block in np.array_split(rows, 1 + scores.size // _CELLS_PER_BLOCK):
                products = left.factors[block] @ right.factors.T
                scores[block] = _normalise(products, left, block[:, None], right, columns)
        return scores

    def cohort_means(self, test: NDArray[Any]) -> Float64s:
        """Return the mean that S-norm takes from each test's scores, or zeros without a cohort."""
        rows = np.arange(len(test))
        if not (self.cohort and len(rows)):
            return np.zeros(len(rows))
        scores = self._sides(test[:1], [1], rows[:1], test, rows)[1].cohort_scores
        assert scores
        return scores.mean

    def _sides(
        self,
        enroll: NDArray[Any],
        counts: ArrayLike,
        enroll_rows: Indexes,
        test: NDArray[Any],
        test_rows: Indexes,
    ) -> tuple[_Side, _Side]:
        used_counts = np.asarray(counts, dtype=np.int64)[enroll_rows]
        if used_counts.min() < 1:
            raise ValueError("Every model needs at least one utterance.")
        all_counts = np.unique(np.append(used_counts, 1) if self.cohort else used_counts)

        def as_models(rows: Indexes, counts: Counts) -> _Request:
            factorize = self.scorer.enroll_factors
            return _Request(rows, lambda x, at: factorize(x, counts[at], all_counts))

        def as_tests(rows: Indexes) -> _Request:
            return _Request(rows, lambda x, _: self.scorer.test_factors(x, all_counts))

        if enroll is test:
            left, right = self._factors(
                test, as_models(enroll_rows, used_counts), as_tests(test_rows)
            )
        else:
            (left,) = self._factors(enroll, as_models(enroll_rows, used_counts))
            (right,) = self._factors(test, as_tests(test_rows))
        if self.cohort:
            members, rows = self.cohort.vectors, np.arange(len(self.cohort.vectors))
            models, tests = self._factors(
                members, as_models(rows, np.ones_like(rows)), as_tests(rows)
            )
            left = left._replace(
                cohort_scores=self.cohort.score_statistics(left.factors, tests.factors)
            )
            right = right._replace(
                cohort_scores=self.cohort.score_statistics(right.factors, models.factors)
            )
        return left, right

    def _factors(self, vectors: NDArray[Any], *requests: _Request) -> list[_Side]:
        """Return a side for each request. A row goes through the steps only once."""
        rows = np.flatnonzero(np.bincount(np.concatenate([each.rows for each in requests])))
        sides: dict[int, _Side] = {}
        for start in range(0, len(rows), _ROWS_PER_BLOCK):
            block = rows[start : start + _ROWS_PER_BLOCK]
            raw = checked(vectors[block], self.dim)
            prepared = apply_steps(self.steps, raw)
            zero = ~np.asarray(raw.any(axis=1) & prepared.any(axis=1))
            for number, (wanted, factorize) in enumerate(requests):
                at = slice(*wanted.searchsorted([block[0], block[-1] + 1]))
                if len(chosen := block.searchsorted(wanted[at])):
                    found = factorize(prepared[chosen], at)
                    if number not in sides:
                        factors = np.empty((len(wanted), found.shape[1]))
                        sides[number] = _Side(factors, np.empty(len(wanted), dtype=bool))
                    sides[number].factors[at], sides[number].zero[at] = found, zero[chosen]
        return [sides[number] for number in range(len(requests))]


def train_backend(
    settings: BackendSettings,
    batches: Batches,
    center: NDArray[Any] | None = None,
    *,
    adapt: Batches | None = None,
    cohort: Batches | None = None,
) -> Backend:
    """Train in a few passes over `batches`. The datasets named in `settings` are not looked at.

    Training data is centred on its own mean. When scoring, `center` replaces that mean, or else
    the mean of `adapt`. Scores are normalised if there is a `cohort`.
    """
    fitted = fit(settings, batches)
    dim = len(fitted.mean)
    if center is not None:
        fitted = fitted._replace(mean=checked(center[None], dim)[0])
    elif adapt:
        fitted = fitted._replace(mean=mean_of(adapt, dim))
    if adapt:
        fitted = adapt_to_domain(settings, fitted, batches, adapt)
    members, cohort_notes = gather_cohort(settings, cohort, dim) if cohort else (None, ())
    notes = (*fitted.notes, *cohort_notes)
    for note in notes:
        log.warning("%s", note)
    return Backend(dim, (Subtract(fitted.mean), *fitted.steps), fitted.scorer, notes, members)


def _normalise(
    scores: Float64s, left: _Side, rows: Indexes, right: _Side, columns: Indexes
) -> Float64s:
    """Apply S-norm if there is a cohort, and give trials with a zero vector the score 0."""
    if left.cohort_scores and right.cohort_scores:
        scores = left.cohort_scores.standardise(scores, rows) + right.cohort_scores.standardise(
            scores, columns
        )
        scores /= 2
    if left.zero.any() or right.zero.any():
        has_zero = left.zero[rows] | right.zero[columns]
        scores[has_zero] = 0
        log.warning(
            "%d trials have an x-vector that is zero or equals the mean, and score 0.",
            has_zero.sum(),
        )
    return scores


def _rows_in_use(index: ArrayLike, rows: int) -> tuple[Indexes, Indexes]:
    """Return the rows that `index` names, and `index` renumbered to point into those."""
    index = np.asarray(index, dtype=np.intp)
    if len(index) and not 0 <= index.min() <= index.max() < rows:
        raise ValueError(f"A trial names a row outside the {rows} given.")
    used = np.zeros(rows, dtype=bool)
    used[index] = True
    return np.flatnonzero(used), index if used.all() else (np.cumsum(used) - 1)[index]


def _read_part(path: Path, name: str, position: int, arrays: Arrays) -> Step | Scorer | Cohort:
    part = scorer_class(name) if name in KINDS else _PARTS.get(name)
    if part is None:
        raise InputError(f"{path}: has a step '{name}' that this release lacks. Upgrade xvecflow.")
    return part(**{field.name: arrays[f"{position}.{field.name}"] for field in fields(part)})
