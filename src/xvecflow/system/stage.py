"""The job that gathers all that recognition needs into one movable folder."""

import logging
from collections.abc import Sequence
from itertools import product
from pathlib import Path

from xvecflow.backend.evaluation import Choice, read_evaluation, write_choice
from xvecflow.config.diarization import DiarizationSettings
from xvecflow.diarization.system_file import SystemDiarization, write_diarization
from xvecflow.diarization.thresholds import read_threshold
from xvecflow.formats.atomic import atomic_path, copy_file
from xvecflow.models.folder import copy_model
from xvecflow.system.calibration import write_calibration

logger = logging.getLogger(__name__)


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
) -> None:
    """Keep the layer and back end with the lowest EER in `evaluations`, or else the first.

    `backend_files`, `evaluations` and `thresholds` run through the back ends of each layer in turn.
    Where not every layer has every back end, `pairs` lists them as layer/backend.
    The system takes the calibration of its evaluation, and a copy of any `segmentation` model.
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
        if diarization:
            threshold = read_threshold(thresholds[best]) if thresholds else None
            write_diarization(folder, SystemDiarization(settings=diarization, threshold=threshold))
        if segmentation:
            copy_file(segmentation, folder / segmentation.name)
        write_choice(folder, choice)
