"""What a back end learns from its training data."""

from typing import NamedTuple

from xvecflow.arrays import Float64s
from xvecflow.backend.cosine import Cosine
from xvecflow.backend.lda import choose_method, train_lda
from xvecflow.backend.plda import train_plda, train_shrunk_plda, whitening
from xvecflow.backend.statistics import Batches, SpeakerStatistics, gather, mean_of
from xvecflow.backend.steps import NormalizeLength, Project, Step, Subtract
from xvecflow.backend.storage import Scorer
from xvecflow.config.backends import BackendSettings


class Fitted(NamedTuple):
    mean: Float64s
    steps: tuple[Step, ...]
    """What follows centring."""
    scorer: Scorer
    notes: tuple[str, ...] = ()


def fit(settings: BackendSettings, batches: Batches) -> Fitted:
    if not settings.needs_speakers:
        return Fitted(mean_of(batches), (), Cosine())
    statistics = gather(batches)
    if not settings.whiten:
        return _fit_speakers(settings, statistics, batches, ())

    mean, method = statistics.mean(), choose_method(statistics, 0)
    # One speaker's sessions can be whitened, though they give no LDA.
    if not method.samples:
        note = "No training speaker's x-vectors vary, so scores are cosines of centred x-vectors."
        return Fitted(mean, (), Cosine(), (note,))
    whiten = Project(whitening(statistics, method.samples, settings.whiten_shrinkage))
    if settings.kind == "cosine" and not settings.lda_size:
        return Fitted(mean, (whiten,), Cosine())
    # LDA would undo any linear step, so the whitening acts through the lengths.
    before = (Subtract(mean), whiten, NormalizeLength())
    rest = _fit_speakers(settings, gather(batches, before), batches, before)
    return Fitted(mean, (*before[1:], Subtract(rest.mean), *rest.steps), rest.scorer, rest.notes)


def _fit_speakers(
    settings: BackendSettings,
    statistics: SpeakerStatistics,
    batches: Batches,
    before: tuple[Step, ...],
) -> Fitted:
    """Fit LDA and PLDA to the vectors that the steps `before` give, whose statistics these are."""
    mean, method = statistics.mean(), choose_method(statistics, settings.lda_size)
    if method.name == "cosine":
        return Fitted(mean, (), Cosine(), method.notes)
    if method.name == "shrinkage":
        plda = train_shrunk_plda(statistics, method.samples)
        if settings.kind == "plda":
            return Fitted(mean, (), plda, method.notes)
        return Fitted(mean, (Project(plda.transform),), Cosine(), method.notes)

    matrix = train_lda(statistics, method.span, method.lda_dim) if method.lda_dim else method.span
    if settings.kind == "cosine":
        return Fitted(mean, (Project(matrix),), Cosine(), method.notes)
    steps = (Project(matrix), NormalizeLength())
    normalized = gather(batches, (*before, Subtract(mean), *steps))
    return Fitted(mean, steps, train_plda(normalized, settings.plda_iterations), method.notes)
