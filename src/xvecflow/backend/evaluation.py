"""The stored results of evaluating a score file, and the record of which system was chosen."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from xvecflow.backend.calibration import Calibration
from xvecflow.corpus.trials.resolved import Side
from xvecflow.formats.scores import UNSCORED
from xvecflow.formats.versioned import Format, read_json, write_json
from xvecflow.metrics.bootstrap import speaker_intervals
from xvecflow.metrics.detection import (
    actual_dcf,
    cllr,
    det_points,
    equal_error_rate,
    min_cllr,
    min_dcf,
)

EVALUATION_FORMAT = Format("evaluation", 1, checksummed=True)

_HISTOGRAM_BINS = 60

SYSTEM_FORMAT = Format("system", 1)
SYSTEM_FILE = "system.json"


class ErrorRates(BaseModel):
    """Rates are fractions, and intervals cover 95%."""

    eer: float
    min_dcf: float
    eer_interval: tuple[float, float] | None
    min_dcf_interval: tuple[float, float] | None
    det_false_alarm: list[float]
    det_miss: list[float]


class Costs(BaseModel):
    """The costs of calibrated log-likelihood ratios."""

    act_dcf: float
    cllr: float
    min_cllr: float


class Histogram(BaseModel):
    edges: list[float]
    counts: dict[str, list[int]]
    """Under `target` and `nontarget`, or under `unlabelled`."""


class Evaluation(BaseModel):
    """Everything that is reported about one system's scores on one trial list."""

    model: str
    layer: str
    backend: str
    trials: str
    count: int
    targets: int | None
    unscored: int
    speakers: int | None
    """The number of enrolled speakers."""
    rates: ErrorRates | None
    """None unless the list has both targets and non-targets."""
    histogram: Histogram
    calibration: Calibration | None = None
    costs: Costs | None = None
    members: list[str] = []
    """For a fusion, the systems that were fused, as model/layer/backend."""


def error_rates(
    scores: NDArray[np.float64],
    labels: NDArray[np.bool_],
    enroll_speakers: NDArray[np.int64] | None,
    test_speakers: NDArray[np.int64] | None,
) -> ErrorRates:
    intervals = None
    if enroll_speakers is not None:
        intervals = speaker_intervals(scores, labels, enroll_speakers, test_speakers)
    false_alarm, miss = det_points(scores, labels)
    return ErrorRates(
        eer=equal_error_rate(scores, labels),
        min_dcf=min_dcf(scores, labels),
        eer_interval=intervals.eer if intervals else None,
        min_dcf_interval=intervals.min_dcf if intervals else None,
        det_false_alarm=false_alarm.tolist(),
        det_miss=miss.tolist(),
    )


def costs(llrs: NDArray[np.float64], labels: NDArray[np.bool_]) -> Costs | None:
    """Return the costs, or None unless both targets and non-targets were scored.

    An unscored trial counts as a rejection in the DCF, and is left out of Cllr.
    """
    scored = llrs != UNSCORED
    known = llrs[scored], labels[scored]
    if known[1].all() or not known[1].any():
        return None
    return Costs(act_dcf=actual_dcf(llrs, labels), cllr=cllr(*known), min_cllr=min_cllr(*known))


def histogram(scores: NDArray[np.float64], labels: NDArray[np.bool_] | None) -> Histogram:
    scored = scores != UNSCORED
    edges = np.histogram_bin_edges(scores[scored], _HISTOGRAM_BINS)
    groups = {"unlabelled": scored}
    if labels is not None:
        groups = {"target": scored & labels, "nontarget": scored & ~labels}
    counts = {name: np.histogram(scores[rows], edges)[0].tolist() for name, rows in groups.items()}
    return Histogram(edges=edges.tolist(), counts=counts)


def write_evaluation(path: Path, evaluation: Evaluation) -> None:
    write_json(path, EVALUATION_FORMAT, evaluation.model_dump())


def read_evaluation(path: Path) -> Evaluation:
    return Evaluation(**read_json(path, EVALUATION_FORMAT))


def number_speakers(side: Side, numbers: dict[str, int]) -> NDArray[np.int64] | None:
    """Return a number for each trial's speaker, or None if the side is mostly unlabelled.

    `numbers` is extended in place, so that both sides of a list can share one numbering.
    """
    if 2 * side.speakers.count("") > len(side.speakers):
        return None
    numbered = [numbers.setdefault(speaker, len(numbers)) for speaker in side.speakers]
    return np.array(numbered, dtype=np.int64)[side.of_trial]


class Choice(BaseModel):
    """Which layer and back end a system folder holds, and how they were chosen."""

    model: str
    layer: str
    backend: str
    chosen_on: str | None
    """The trial list that decided. With None, the first layer and back end were taken."""
    calibrated: bool = False


def write_choice(system: Path, choice: Choice) -> None:
    write_json(system / SYSTEM_FILE, SYSTEM_FORMAT, choice.model_dump())


def read_choice(system: Path) -> Choice:
    return Choice(**read_json(system / SYSTEM_FILE, SYSTEM_FORMAT))
