"""A system folder's calibration."""

from pathlib import Path

from pydantic import ValidationError

from xvecflow.backend.calibration import Calibration
from xvecflow.backend.evaluation import read_choice
from xvecflow.formats.versioned import Format, damaged, read_json, write_json

CALIBRATION_FORMAT = Format("calibration", 1)
CALIBRATION_FILE = "calibration.json"


def write_calibration(system: Path, calibration: Calibration) -> None:
    write_json(system / CALIBRATION_FILE, CALIBRATION_FORMAT, calibration.model_dump())


def read_calibration(system: Path) -> Calibration | None:
    """Return what turns the system's scores into likelihood ratios, or None if it has nothing."""
    if not read_choice(system).calibrated:
        return None
    path = system / CALIBRATION_FILE
    try:
        return Calibration(**read_json(path, CALIBRATION_FORMAT))
    except ValidationError as error:
        raise damaged(path, f"no valid '{error.errors()[0]['loc'][0]}'") from error
