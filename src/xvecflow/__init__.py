"""From labelled speech to an evaluated speaker recognition system.

The names here are the Python API. Each is imported when it is first used, so that the command and
the workflow's jobs load only what they need.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "Candidate",
    "Enrolled",
    "Gallery",
    "Identification",
    "InputError",
    "Person",
    "Recording",
    "System",
    "Turn",
    "Verification",
    "Voice",
]

_HOMES = {
    "InputError": "errors",
    "System": "recognition.system",
    "Turn": "formats.rttm",
    **dict.fromkeys(
        ("Candidate", "Enrolled", "Identification", "Verification", "Voice"), "recognition.answers"
    ),
    **dict.fromkeys(("Gallery", "Person", "Recording"), "recognition.gallery"),
}

if TYPE_CHECKING:
    from xvecflow.errors import InputError
    from xvecflow.formats.rttm import Turn
    from xvecflow.recognition.answers import (
        Candidate,
        Enrolled,
        Identification,
        Verification,
        Voice,
    )
    from xvecflow.recognition.gallery import Gallery, Person, Recording
    from xvecflow.recognition.system import System
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'xvecflow' has no attribute '{name}'")
        return getattr(import_module(f"xvecflow.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
