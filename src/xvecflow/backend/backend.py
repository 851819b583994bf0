"""A back end turns pairs of x-vectors into scores."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from xvecflow.backend.cosine import Cosine
from xvecflow.backend.lda import train_lda
from xvecflow.backend.method import Method, choose_method
from xvecflow.backend.plda import train_plda
from xvecflow.backend.products import Index, pair_products
from xvecflow.backend.shrinkage import train_shrunk_plda
from xvecflow.backend.statistics import Floats, SpeakerStatistics
from xvecflow.backend.steps import NormalizeLength, Project, Step, Subtract, apply_steps
from xvecflow.backend.storage import Scorer, read_backend, write_backend
from xvecflow.config.backends import BackendSettings
from xvecflow.errors import InputError

log = logging.getLogger(__name__)

Batches = Callable[[], Iterable[tuple[NDArray[Any], Sequence[str]]]]

_ROWS_PER_BLOCK = 4096


@dataclass(frozen=True, eq=False)
class Backend:
    dim: int
    """The size of the x-vectors that it takes."""
    steps: tuple[Step, ...]
    scorer: Scorer
    notes: tuple[str, ...] = ()
    """A sentence for each fallback that training took."""

    def save(self, path: Path) -> None:
        write_backend(path, self.dim, self.steps, self.scorer, self.notes)

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(*read_backend(path))

    def score(
        self,
        enroll: NDArray[Any],
        counts: ArrayLike,
        test: NDArray[Any],
        enroll_index: ArrayLike,
        test_index: ArrayLike,
    ) -> Floats:
        """Score `enroll[i]` against `test[j]` for each pair of indexes.

        A row of `enroll` is the mean of `counts` raw x-vectors. Rows that no trial names are
        not looked at. A zero vector has no direction, and scores 0 against anything.
        """
        enroll_rows, enroll_at = _rows_in_use(enroll_index, len(enroll))
        test_rows, test_at = _rows_in_use(test_index, len(test))
        if len(enroll_at) != len(test_at):
            raise ValueError("Every trial needs both of its indexes.")
        if len(enroll_at) == 0:
            return np.zeros(0)
        counts = np.asarray(counts, dtype=np.int64)[enroll_rows]
        if counts.min() < 1:
            raise ValueError("Every model needs at least one utterance.")

        all_counts = np.unique(counts)
        left, zero_enroll = self._factors(
            enroll,
            enroll_rows,
            lambda vectors, block: self.scorer.enroll_factors(vectors, counts[block], all_counts),
        )
        right, zero_test = self._factors(
            test, test_rows, lambda vectors, _: self.scorer.test_factors(vectors, all_counts)
        )
        scores = pair_products(left, right, enroll_at, test_at)
        if zero_enroll.any() or zero_test.any():
            void = zero_enroll[enroll_at] | zero_test[test_at]
            scores[void] = 0
            log.warning(
                "%d trials have an x-vector that is zero or equals the mean, and score 0.",
                void.sum(),
            )
        return scores

    def _factors(
        self, vectors: NDArray[Any], rows: Index, factorize: Callable[[Floats, slice], Floats]
    ) -> tuple[Floats, NDArray[np.bool_]]:
        """Return the chosen rows' factors, and which rows were zero before or after the steps."""
        factors, zero = np.empty(0), np.empty(len(rows), dtype=bool)
        for start in range(0, len(rows), _ROWS_PER_BLOCK):
            block = slice(start, start + _ROWS_PER_BLOCK)
            raw = _checked(vectors[rows[block]], self.dim)
            prepared = apply_steps(self.steps, raw)
            zero[block] = ~(raw.any(axis=1) & prepared.any(axis=1))
            found = factorize(prepared, block)
            if start == 0:
                factors = np.empty((len(rows), found.shape[1]))
            factors[block] = found
        return factors, zero


def train_backend(
    settings: BackendSettings, batches: Batches, center: NDArray[Any] | None = None
) -> Backend:
    """Train on (x-vectors, speakers) batches, in at most two passes. "" is no speaker.

    Training data is centred on its own mean; `center` replaces that mean when scoring.
    """
    steps: tuple[Step, ...] = ()
    scorer: Scorer = Cosine()
    notes: tuple[str, ...] = ()
    if settings.needs_speakers:
        statistics = _gather(batches, ())
        method = choose_method(statistics, settings.lda_size)
        mean, notes = statistics.mean(), method.notes
        steps, scorer = _fit(settings, method, statistics, batches)
    else:
        mean = _mean(batches)
    if center is not None:
        mean = _checked(center[None], len(mean))[0]
    for note in notes:
        log.warning("%s", note)
    return Backend(len(mean), (Subtract(mean), *steps), scorer, notes)


def _fit(
    settings: BackendSettings, method: Method, statistics: SpeakerStatistics, batches: Batches
) -> tuple[tuple[Step, ...], Scorer]:
    """Return what follows centring."""
    if method.name == "cosine":
        return (), Cosine()
    if method.name == "shrinkage":
        plda = train_shrunk_plda(statistics, method.samples)
        return ((), plda) if settings.kind == "plda" else ((Project(plda.transform),), Cosine())

    matrix = train_lda(statistics, method.span, method.lda_dim) if method.lda_dim else method.span
    if settings.kind == "cosine":
        return (Project(matrix),), Cosine()
    steps = (Project(matrix), NormalizeLength())
    normalized = _gather(batches, (Subtract(statistics.mean()), *steps))
    return steps, train_plda(normalized, settings.plda_iterations)


def _gather(batches: Batches, steps: tuple[Step, ...]) -> SpeakerStatistics:
    statistics = None
    for raw, speakers in _blocks(batches):
        if "" in speakers:
            raise InputError(
                "LDA and PLDA need a speaker for every training utterance. Name only labelled "
                "datasets in the back end's 'data'; unlabelled audio can be its 'center'."
            )
        vectors = apply_steps(steps, raw)
        statistics = statistics or SpeakerStatistics(vectors.shape[1])
        statistics.add(vectors, speakers)
    assert statistics is not None
    return statistics


def _mean(batches: Batches) -> Floats:
    total, count = np.zeros(()), 0
    for vectors, _ in _blocks(batches):
        total, count = total + vectors.sum(axis=0), count + len(vectors)
    return total / count


def _blocks(batches: Batches) -> Iterator[tuple[Floats, Sequence[str]]]:
    """Yield at least one block of checked rows, none so large that its copies matter."""
    dim = 0
    for vectors, speakers in batches():
        for start in range(0, len(vectors), _ROWS_PER_BLOCK):
            dim = dim or vectors.shape[1]
            block = slice(start, start + _ROWS_PER_BLOCK)
            yield _checked(vectors[block], dim), speakers[block]
    if not dim:
        raise InputError(
            "There are no x-vectors to train the back end on. Check its 'data' and their "
            "skipped.tsv."
        )


def _checked(vectors: NDArray[Any], dim: int) -> Floats:
    if vectors.shape[1] != dim:
        raise InputError(
            f"The back end takes x-vectors of size {dim}, and was given size {vectors.shape[1]}. "
            "Use x-vectors of one model and layer."
        )
    if not np.isfinite(vectors).all():
        raise InputError(
            "An x-vector holds NaN or infinity. The network has diverged or is damaged: "
            "train it again."
        )
    return np.asarray(vectors, dtype=np.float64)


def _rows_in_use(index: ArrayLike, rows: int) -> tuple[Index, Index]:
    """Return the rows that `index` names, and `index` renumbered to point into those."""
    index = np.asarray(index, dtype=np.intp)
    if len(index) and not 0 <= index.min() <= index.max() < rows:
        raise ValueError(f"A trial names a row outside the {rows} given.")
    used = np.zeros(rows, dtype=bool)
    used[index] = True
    return np.flatnonzero(used), (np.cumsum(used) - 1)[index]
