"""The error that users can act on, shown without a traceback."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """A fault in what the user gave. The message names the place, the cause and the fix."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return a sentence that names the nearest known word, or nothing if none is near."""
    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""


def lacking(
    package: str, subject: str, fix: str = "Install xvecflow with all its dependencies."
) -> InputError:
    """Return the error for what an installation for recognition alone cannot do."""
    return InputError(f"{subject} needs the package {package}, which is not installed. {fix}")


def not_imported(package: str, model: object) -> InputError:
    """Return that error for a published or a Kaldi model, which would work as a system folder."""
    fix = "Run 'xvecflow import' on it in a full installation, and name the folder that it writes."
    return lacking(package, f"{model}: is no system folder, so reading it", fix)
