"""Adapting a trained back end to unlabelled x-vectors of another domain."""

import numpy as np

from xvecflow.arrays import Float64s
from xvecflow.backend.fitting import Fitted
from xvecflow.backend.lda import SAMPLES_PER_DIMENSION, diagonalize
from xvecflow.backend.plda import Plda
from xvecflow.backend.statistics import Batches, SpeakerStatistics, gather_unlabelled
from xvecflow.backend.steps import Project, Subtract
from xvecflow.config.backends import BackendSettings

_FEWEST_VECTORS = 3


def adapted(settings: BackendSettings, fitted: Fitted, data: Batches, domain: Batches) -> Fitted:
    """`data` is what `fitted` was trained on. Its mean is already the one for scoring."""
    dim, plda = len(fitted.mean), fitted.scorer
    if isinstance(plda, Plda) and settings.adapt_method != "coral":
        seen = gather_unlabelled(domain, (Subtract(fitted.mean), *fitted.steps), dim)
        scales = settings.adapt_within_scale, settings.adapt_between_scale
        result = fitted._replace(scorer=adapt_plda(plda, seen, *scales))
    else:
        seen = gather_unlabelled(domain, dim=dim)
        matrix = coral(gather_unlabelled(data), seen, settings.coral_regularisation)
        result = fitted._replace(steps=(Project(matrix), *fitted.steps))
    if not _is_scarce(seen):
        return result
    note = (
        f"{seen.utterances} adaptation x-vectors are few for {seen.dim} dimensions, so their "
        "covariance is drawn towards that of the training data."
    )
    return result._replace(notes=(*result.notes, note))


def adapt_plda(plda: Plda, seen: SpeakerStatistics, within: float, between: float) -> Plda:
    """Share out the variance that the domain has beyond the model's, as Kaldi does."""
    # In these coordinates the model's total covariance is the unit matrix.
    to_unit = plda.transform / np.sqrt(1 + plda.psi)[:, None]
    shift = to_unit @ (seen.mean() - plda.mean)
    covariance = _steadied(to_unit @ _covariance(seen) @ to_unit.T, np.eye(seen.dim), seen)
    variances, axes = np.linalg.eigh(covariance + np.outer(shift, shift))
    excess = axes * np.maximum(variances - 1, 0) @ axes.T
    transform, psi = diagonalize(
        np.diag(1 / (1 + plda.psi)) + within * excess,
        np.diag(plda.psi / (1 + plda.psi)) + between * excess,
        floor=0,
    )
    return Plda(seen.mean(), transform @ to_unit, psi)


def coral(trained: SpeakerStatistics, seen: SpeakerStatistics, regularisation: float) -> Float64s:
    """Return the matrix that gives the domain's centred vectors the training data's covariance.

    CORAL is usually run the other way, before training, which for LDA and PLDA comes to
    the same. This way round also serves a cosine, which has nothing to train.
    """
    source = _covariance(trained)
    target = _steadied(_covariance(seen), source, seen)
    if not (np.trace(source) > 0 and np.trace(target) > 0):
        return np.eye(seen.dim)
    return _power(source, 0.5, regularisation) @ _power(target, -0.5, regularisation)


def _power(covariance: Float64s, exponent: float, regularisation: float) -> Float64s:
    variances, axes = np.linalg.eigh(covariance)
    raised = np.maximum(variances, 0) + regularisation * variances.mean()
    power: Float64s = axes * raised**exponent @ axes.T
    return power


def _covariance(statistics: SpeakerStatistics) -> Float64s:
    return statistics.total_scatter() / statistics.utterances


def _is_scarce(seen: SpeakerStatistics) -> bool:
    return seen.utterances < SAMPLES_PER_DIMENSION * seen.dim


def _steadied(covariance: Float64s, expected: Float64s, seen: SpeakerStatistics) -> Float64s:
    """Keep, of a scarce sample's departure from `expected`, the share that chance can't explain."""
    if not _is_scarce(seen):
        return covariance
    count = seen.utterances
    if count < _FEWEST_VECTORS:
        return expected
    covariance = covariance * count / (count - 1)
    by_chance = (np.trace(covariance) ** 2 + np.sum(covariance**2)) / (count - 1)
    departure = np.sum((covariance - expected) ** 2)
    weight = float(by_chance / departure) if departure > by_chance else 1.0
    return (1 - weight) * covariance + weight * expected
