"""Which layer and back end a system folder holds, and why."""

from pathlib import Path

from pydantic import BaseModel

from xvecflow.formats.versioned import Format, read_json, write_json

SYSTEM_FORMAT = Format("system", 1)
SYSTEM_FILE = "system.json"


class Choice(BaseModel):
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
