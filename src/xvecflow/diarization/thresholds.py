"""The score at which clustering stops: tuning it, and storing it with a system's settings."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from xvecflow.config.base import Settings
from xvecflow.config.diarization import DiarizationSettings
from xvecflow.config.validation import validate
from xvecflow.formats.versioned import Format, read_json, write_json

THRESHOLD_FORMAT = Format("threshold", 1, checksummed=True)

_TRIES = 40

DIARIZATION_FORMAT = Format("diarization", 1)
DIARIZATION_FILE = "diarization.json"


def best_threshold(
    merges: Iterable[NDArray[np.float64]], error: Callable[[float], float]
) -> tuple[float, float]:
    """Try thresholds that lie between the scores of these merges, and one beyond each end.

    Return the middle one of those with the least error, and that error.
    """
    scores = np.unique(np.concatenate([np.zeros(0), *merges]))
    scores = scores[np.isfinite(scores)]
    if not len(scores):
        return 0.0, error(0.0)
    margin = (np.ptp(scores) or 1.0) / _TRIES
    between = np.r_[scores[0] - margin, (scores[1:] + scores[:-1]) / 2, scores[-1] + margin]
    tried = np.unique(np.quantile(between, np.linspace(0, 1, _TRIES), method="nearest")).tolist()
    errors = np.array(list(map(error, tried)))
    best = np.flatnonzero(errors == errors.min())
    return tried[best[len(best) // 2]], float(errors.min())


def write_threshold(path: Path, threshold: float) -> None:
    write_json(path, THRESHOLD_FORMAT, {"threshold": threshold})


def read_threshold(path: Path) -> float:
    return float(read_json(path, THRESHOLD_FORMAT)["threshold"])


class SystemDiarization(Settings):
    settings: DiarizationSettings = DiarizationSettings()
    threshold: float | None = None
    """On the scale of the system's back end without its cohort."""


FOR_PUBLISHED = SystemDiarization(settings=DiarizationSettings(clustering="auto", max_pause=1.25))
"""The presets' settings, for a published model that is used without a config."""


def write_diarization(system: Path, diarization: SystemDiarization) -> None:
    write_json(system / DIARIZATION_FILE, DIARIZATION_FORMAT, diarization.model_dump())


def read_diarization(system: Path) -> SystemDiarization:
    """A folder with no such file has the default settings, and no threshold."""
    path = system / DIARIZATION_FILE
    values = read_json(path, DIARIZATION_FORMAT) if path.exists() else {}
    return validate(SystemDiarization, values, str(path))
