"""Training a back end's transforms and scorer, and adapting them to another domain."""

from typing import NamedTuple

import numpy as np

from xvecflow.arrays import Float64s
from xvecflow.backend.cosine import Cosine
from xvecflow.backend.lda import SAMPLES_PER_DIMENSION, choose_method, diagonalize, train_lda
from xvecflow.backend.plda import Plda, train_shrunk_plda, whitening
from xvecflow.backend.scorer import Scorer, scorer_class
from xvecflow.backend.statistics import (
    Batches,
    SpeakerStatistics,
    gather,
    gather_unlabelled,
    mean_of,
    transformed,
)
from xvecflow.backend.steps import NormalizeLength, Project, Step, Subtract
from xvecflow.config.backends import KINDS, BackendSettings

_MIN_VECTORS = 3


class Fitted(NamedTuple):
    mean: Float64s
    steps: tuple[Step, ...]
    """The transforms that follow centring."""
    scorer: Scorer
    notes: tuple[str, ...] = ()


def fit(settings: BackendSettings, batches: Batches) -> Fitted:
    """Train centring, then any whitening and LDA, then the scorer of the back end's kind."""
    if not settings.needs_speakers:
        return _with_scorer(settings, batches, mean_of(batches), ())
    statistics = gather(batches)
    if not settings.whiten:
        return _fit_lda(settings, statistics, batches)

    mean, method = statistics.mean(), choose_method(statistics, 0)
    # One speaker's sessions are enough for whitening, though not for LDA.
    if not method.samples:
        note = "No training speaker's x-vectors vary, so scores are cosines of centred x-vectors."
        return Fitted(mean, (), Cosine(), (note,))
    whiten = Project(whitening(statistics, method.samples, settings.whiten_shrinkage))
    if not (KINDS[settings.kind].needs_speakers or settings.lda_size):
        return _with_scorer(settings, batches, mean, (whiten,))
    # LDA would undo any linear step, so whitening has an effect only through length normalisation.
    steps = (whiten, NormalizeLength())
    whitened = transformed(batches, (Subtract(mean), *steps))
    rest = _fit_lda(settings, gather(whitened), whitened)
    return Fitted(mean, (*steps, Subtract(rest.mean), *rest.steps), rest.scorer, rest.notes)


def _fit_lda(settings: BackendSettings, statistics: SpeakerStatistics, batches: Batches) -> Fitted:
    """Train LDA and the scorer, or a fallback if the data is too small for them."""
    mean, method = statistics.mean(), choose_method(statistics, settings.lda_size)
    if method.name == "cosine":
        return Fitted(mean, (), Cosine(), method.notes)
    if method.name == "shrinkage":
        plda = train_shrunk_plda(statistics, method.samples)
        if scorer_class(settings.kind) is Plda:
            return Fitted(mean, (), plda, method.notes)
        # For other scorers, its transform takes the place of LDA.
        matrix = plda.transform
    elif method.lda_dim:
        matrix = train_lda(statistics, method.span, method.lda_dim)
    else:
        matrix = method.span
    return _with_scorer(settings, batches, mean, (Project(matrix),))._replace(notes=method.notes)


def _with_scorer(
    settings: BackendSettings, batches: Batches, mean: Float64s, steps: tuple[Step, ...]
) -> Fitted:
    scorer = scorer_class(settings.kind)
    if scorer.needs_length_norm:
        steps = (*steps, NormalizeLength())
    prepared = transformed(batches, (Subtract(mean), *steps))
    return Fitted(mean, steps, scorer.train(settings, prepared))


def adapt_to_domain(
    settings: BackendSettings, fitted: Fitted, data: Batches, domain: Batches
) -> Fitted:
    """Adapt `fitted`, which was trained on `data`, to unlabelled x-vectors of `domain`.

    Its mean must already be the one that is subtracted when scoring.
    """
    dim, plda = len(fitted.mean), fitted.scorer
    if isinstance(plda, Plda) and settings.adapt_method != "coral":
        in_domain = gather_unlabelled(
            transformed(domain, (Subtract(fitted.mean), *fitted.steps), dim)
        )
        scales = settings.adapt_within_scale, settings.adapt_between_scale
        result = fitted._replace(scorer=adapt_plda(plda, in_domain, *scales))
    else:
        in_domain = gather_unlabelled(domain, dim=dim)
        matrix = coral(gather_unlabelled(data), in_domain, settings.coral_regularisation)
        result = fitted._replace(steps=(Project(matrix), *fitted.steps))
    if not _is_scarce(in_domain):
        return result
    note = (
        f"{in_domain.utterances} adaptation x-vectors are few for {in_domain.dim} dimensions, "
        "so their covariance is drawn towards that of the training data."
    )
    return result._replace(notes=(*result.notes, note))


def adapt_plda(plda: Plda, in_domain: SpeakerStatistics, within: float, between: float) -> Plda:
    """Add the domain's excess variance to PLDA's covariances, as ivector-adapt-plda does."""
    # In these coordinates the model's total covariance is the identity.
    to_unit = plda.transform / np.sqrt(1 + plda.psi)[:, None]
    shift = to_unit @ (in_domain.mean() - plda.mean)
    covariance = _regularised(
        to_unit @ _covariance(in_domain) @ to_unit.T, np.eye(in_domain.dim), in_domain
    )
    variances, axes = np.linalg.eigh(covariance + np.outer(shift, shift))
    excess = axes * np.maximum(variances - 1, 0) @ axes.T
    transform, psi = diagonalize(
        np.diag(1 / (1 + plda.psi)) + within * excess,
        np.diag(plda.psi / (1 + plda.psi)) + between * excess,
        floor=0,
    )
    return Plda(in_domain.mean(), transform @ to_unit, psi)


def coral(
    trained: SpeakerStatistics, in_domain: SpeakerStatistics, regularisation: float
) -> Float64s:
    """Return the matrix that gives the domain's centred vectors the training data's covariance.

    CORAL usually maps the training data to the domain before training, which is equivalent for
    LDA and PLDA. This direction also works for cosine scoring, which has nothing to train.
    """
    source = _covariance(trained)
    target = _regularised(_covariance(in_domain), source, in_domain)
    if not (np.trace(source) > 0 and np.trace(target) > 0):
        return np.eye(in_domain.dim)
    return _power(source, 0.5, regularisation) @ _power(target, -0.5, regularisation)


def _power(covariance: Float64s, exponent: float, regularisation: float) -> Float64s:
    variances, axes = np.linalg.eigh(covariance)
    raised = np.maximum(variances, 0) + regularisation * variances.mean()
    power: Float64s = axes * raised**exponent @ axes.T
    return power


def _covariance(statistics: SpeakerStatistics) -> Float64s:
    return statistics.total_scatter() / statistics.utterances


def _is_scarce(in_domain: SpeakerStatistics) -> bool:
    return in_domain.utterances < SAMPLES_PER_DIMENSION * in_domain.dim


def _regularised(
    covariance: Float64s, expected: Float64s, in_domain: SpeakerStatistics
) -> Float64s:
    """Shrink the covariance of a small sample towards `expected`, according to its noise."""
    if not _is_scarce(in_domain):
        return covariance
    count = in_domain.utterances
    if count < _MIN_VECTORS:
        return expected
    covariance = covariance * count / (count - 1)
    by_chance = (np.trace(covariance) ** 2 + np.sum(covariance**2)) / (count - 1)
    departure = np.sum((covariance - expected) ** 2)
    weight = float(by_chance / departure) if departure > by_chance else 1.0
    return (1 - weight) * covariance + weight * expected
