"""How a system folder diarizes: its settings, and its threshold if one was tuned."""

from pathlib import Path

from xvecflow.config.base import Settings
from xvecflow.config.diarization import DiarizationSettings
from xvecflow.config.validation import validate
from xvecflow.formats.versioned import Format, read_json, write_json

DIARIZATION_FORMAT = Format("diarization", 1)
DIARIZATION_FILE = "diarization.json"


class SystemDiarization(Settings):
    settings: DiarizationSettings = DiarizationSettings()
    threshold: float | None = None
    """On the scale of the system's back end without its cohort."""


FOR_PUBLISHED = SystemDiarization(settings=DiarizationSettings(clustering="auto", max_pause=1.25))
"""What the presets have, for a model that is used with no config."""


def write_diarization(system: Path, diarization: SystemDiarization) -> None:
    write_json(system / DIARIZATION_FILE, DIARIZATION_FORMAT, diarization.model_dump())


def read_diarization(system: Path) -> SystemDiarization:
    """A folder with no such file has the default settings, and no threshold."""
    path = system / DIARIZATION_FILE
    values = read_json(path, DIARIZATION_FORMAT) if path.exists() else {}
    return validate(SystemDiarization, values, str(path))
