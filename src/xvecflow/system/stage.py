"""The job that gathers all that recognition needs into one movable folder, with its calibration."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

from pydantic import ValidationError

from xvecflow.backend.calibration import Calibration
from xvecflow.backend.evaluation import (
    SYSTEM_FILE,
    Choice,
    read_choice,
    read_evaluation,
    write_choice,
)
from xvecflow.config.diarization import DiarizationSettings
from xvecflow.corpus.selection import Selection
from xvecflow.diarization.thresholds import (
    DIARIZATION_FILE,
    SystemDiarization,
    read_threshold,
    write_diarization,
)
from xvecflow.formats.atomic import atomic_path, copy_file
from xvecflow.formats.checksums import require_unchanged, warn_if_changed, write_checksums
from xvecflow.formats.versioned import Format, damaged, read_json, write_json
from xvecflow.models.folder import copy_model

CALIBRATION_FORMAT = Format("calibration", 2)
CALIBRATION_FILE = "calibration.json"

logger = logging.getLogger(__name__)


def write_calibration(system: Path, calibration: Calibration) -> None:
    content, file_format = calibration.model_dump(), CALIBRATION_FORMAT
    # Earlier releases can apply a linear calibration, so that is stored as they know it.
    if calibration.quality is None and calibration.floor is None:
        del content["quality"], content["floor"]
        file_format = replace(file_format, version=1)
    write_json(system / CALIBRATION_FILE, file_format, content)


def read_calibration(system: Path) -> Calibration | None:
    """Return what turns the system's scores into likelihood ratios, or None if it has nothing."""
    if not read_choice(system).calibrated:
        return None
    path = system / CALIBRATION_FILE
    try:
        return Calibration(**read_json(path, CALIBRATION_FORMAT))
    except ValidationError as error:
        raise damaged(path, f"no valid '{error.errors()[0]['loc'][0]}'") from error


def warn_of_edits(system: Path) -> None:
    """Warn of changes to the settings that a user may rightly edit by hand."""
    warn_if_changed(system, [SYSTEM_FILE, CALIBRATION_FILE, DIARIZATION_FILE, "extract.config"])


def choose_system(
    weights: Path,
    extract_configs: list[Path],
    backend_files: list[Path],
    evaluations: list[Path],
    output: Path,
    layers: list[str],
    backends: list[str],
    diarization: DiarizationSettings | None = None,
    thresholds: Sequence[Path] = (),
    pairs: Sequence[str] = (),
    segmentation: Path | None = None,
    dev_trials: Path | None = None,
    dev_scores: Sequence[Path] = (),
    dev_shards: Sequence[Path] = (),
    enroll: Selection | None = None,
    test: Selection | None = None,
) -> None:
    """Keep the layer and back end with the lowest EER in `evaluations`, or else the first.

    `backend_files`, `evaluations` and `thresholds` run through the back ends of each layer in turn.
    Where not every layer has every back end, `pairs` lists them as layer/backend.
    The system takes the calibration of its evaluation, and a copy of any `segmentation` model.
    It also takes its non-target scores, from the one of `dev_scores` that matches its evaluation.
    """
    judged = [read_evaluation(path) for path in evaluations]
    ranked = [
        (each.rates.eer, each.rates.min_dcf, n) for n, each in enumerate(judged) if each.rates
    ]
    best = min(ranked)[-1] if ranked else 0
    layer, backend = pairs[best].split("/") if pairs else list(product(layers, backends))[best]
    calibration = judged[best].calibration if judged else None
    choice = Choice(
        model=output.name,
        layer=layer,
        backend=backend,
        chosen_on=judged[best].trials if ranked else None,
        calibrated=calibration is not None,
    )
    logger.info("%s", choice)
    with atomic_path(output) as folder:
        copy_model(weights.parent, folder)
        copy_file(extract_configs[layers.index(layer)], folder / "extract.config")
        copy_file(backend_files[best], folder / "backend.safetensors")
        if calibration:
            write_calibration(folder, calibration)
        if choice.chosen_on and dev_trials:
            # Imported here, since opening a system needs none of it.
            from xvecflow.system.dev_list import read_dev_scores

            files = dev_trials, dev_scores[best], backend_files[best]
            sides = (enroll, test) if enroll and test else None
            if found := read_dev_scores(choice.chosen_on, *files, layer, dev_shards, sides):
                found.save(folder)
        if diarization:
            threshold = read_threshold(thresholds[best]) if thresholds else None
            write_diarization(folder, SystemDiarization(settings=diarization, threshold=threshold))
        if segmentation:
            require_unchanged(segmentation.parent, [segmentation.name])
            copy_file(segmentation, folder / segmentation.name)
        write_choice(folder, choice)
        write_checksums(folder)
