"""The quality measures of a trial's test side, and how a calibration depends on them."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, cycle
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from xvecflow.arrays import Float64s
from xvecflow.backend.backend import Backend
from xvecflow.speech.quality import AudioQuality


class _Kind(NamedTuple):
    least_deviation: float
    """Keeps a measure that hardly varied in the fit from being magnified."""
    margins: tuple[float, float]
    """How many deviations below and above its fitted range a value may lie without a warning."""
    show: Callable[[float], str]


# Audio that is better than any in the fit does little harm. The last two vary with the speaker.
_KINDS = {
    "amount of speech": _Kind(0.25, (0.1, 2), lambda log: f"{math.exp(log):.1f} s"),
    "SNR": _Kind(3, (0.1, 2), "{:.0f} dB".format),
    "bandwidth": _Kind(250, (0.25, 2), "{:.0f} Hz".format),
    "x-vector norm": _Kind(0.02, (1, 1), lambda log: f"{math.exp(log):.3g}"),
    "cohort mean": _Kind(0.01, (1, 1), "{:.3g}".format),
}
_OF_AUDIO = len(AudioQuality._fields)
# In deviations: how far an enrollment may lie below the tuning list's own audio.
_ENROLLMENT_MARGIN = 0.75
# In deviations from the mean. A lone recording further out would be given a slope of its own.
_WIDEST_RANGE = 4


def measure_tests(
    backend: Backend, vectors: NDArray[Any], audio: Sequence[AudioQuality | None]
) -> Float64s:
    """Return a row of measures for each test x-vector. Those of unknown audio are NaN."""
    norms = np.linalg.norm(vectors, axis=1).clip(1e-12)
    return np.column_stack([_of_audio(audio), np.log(norms), backend.cohort_means(vectors)])


def _of_audio(audio: Sequence[AudioQuality | None]) -> Float64s:
    rows = np.array([each or [np.nan] * _OF_AUDIO for each in audio], float).reshape(-1, _OF_AUDIO)
    rows[:, 0] = np.log(rows[:, 0])
    return rows


def of_fusion(members: Sequence[Float64s]) -> Float64s:
    """Join the measures of systems that score the same audio."""
    return np.hstack([members[0], *(each[:, _OF_AUDIO:] for each in members[1:])])


class Measure(BaseModel):
    """What a fit saw of one measure, and found. Speech and the norm are in natural logarithms."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    name: str = Field(pattern=f"^({'|'.join(_KINDS)})$")
    bounds: tuple[float, float]
    """Other values are clipped to this range."""
    mean: float
    deviation: float = Field(gt=0)
    clean_median: float
    """Of the tuning list without its degraded copies. It stands in for an unknown value."""
    clean_least: float
    shift: float = 0
    """What one deviation adds to the log-likelihood ratio."""
    steepening: float = 0
    """What one deviation adds to the logarithm of the slope."""

    @classmethod
    def describing(cls, name: str, values: Float64s, is_clean: NDArray[np.bool_]) -> Self:
        mean, deviation = values.mean(), max(values.std(), _KINDS[name].least_deviation)
        values = values.clip(mean - _WIDEST_RANGE * deviation, mean + _WIDEST_RANGE * deviation)
        return cls(
            name=name,
            bounds=(values.min(), values.max()),
            mean=mean,
            deviation=deviation,
            clean_median=float(np.median(values[is_clean])),
            clean_least=values[is_clean].min(),
        )


class QualityTerms(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    measures: tuple[Measure, ...] = Field(min_length=len(_KINDS))
    pivot: float = 0
    """The weighted score about which the slope turns."""

    @classmethod
    def describing(cls, rows: Float64s, is_clean: NDArray[np.bool_]) -> Self:
        """Return terms that have no effect yet, for the measures of a fit's trials."""
        names = chain(_KINDS, cycle(list(_KINDS)[_OF_AUDIO:]))
        clean = is_clean if is_clean.any() else ~is_clean
        measures = (Measure.describing(next(names), values, clean) for values in rows.T)
        return cls(measures=tuple(measures))

    def weighted(self, shifts: Float64s, steepenings: Float64s, pivot: float) -> Self:
        measures = (
            each.model_copy(update={"shift": float(shift), "steepening": float(steepening)})
            for each, shift, steepening in zip(self.measures, shifts, steepenings, strict=True)
        )
        return type(self)(measures=tuple(measures), pivot=pivot)

    def standardise(self, rows: Float64s | None) -> Float64s:
        usual, mean, deviation, least, most = np.transpose(
            [(m.clean_median, m.mean, m.deviation, *m.bounds) for m in self.measures]
        )
        known = usual if rows is None else np.where(np.isnan(rows), usual, rows)
        standard: Float64s = (known.clip(least, most) - mean) / deviation
        return standard

    def apply(self, weighted_scores: Float64s, rows: Float64s | None) -> Float64s:
        """`rows` has the measures of each test, which is the last axis of the scores."""
        standard = self.standardise(rows)
        factor = np.exp(standard @ [each.steepening for each in self.measures])
        shift = standard @ [each.shift for each in self.measures]
        adjusted: Float64s = (weighted_scores - self.pivot) * factor + self.pivot + shift
        return adjusted

    def outside(self, row: Float64s) -> Iterator[tuple[str, str]]:
        """Yield each measure of one test that the fit did not cover: its name, and the figures."""
        for measure, value in zip(self.measures, row, strict=True):
            kind, (least, most) = _KINDS[measure.name], measure.bounds
            below, above = (margin * measure.deviation for margin in kind.margins)
            if value < least - below or value > most + above:
                fitted = f"{kind.show(least)} to {kind.show(most)}"
                yield measure.name, f"{kind.show(value)}, against {fitted}"

    def below_enrollments(self, audio: AudioQuality) -> Iterator[tuple[str, str]]:
        """The same for enrolled audio, which was never degraded in the fit."""
        for measure, value in zip(self.measures, _of_audio([audio])[0], strict=False):
            if value < measure.clean_least - _ENROLLMENT_MARGIN * measure.deviation:
                show = _KINDS[measure.name].show
                yield measure.name, f"{show(value)}, against {show(measure.clean_least)} or more"
