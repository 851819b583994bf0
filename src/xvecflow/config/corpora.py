"""Expanding corpus variables such as `$voxceleb1/wav`, so that recipes need no editing."""

import os
import re
from collections.abc import Callable
from typing import Any

from xvecflow.errors import InputError, did_you_mean

# What each corpus of the shipped recipes must hold.
KNOWN_CORPORA = {
    "voxceleb1": "wav/, or dev/ and test/; and the lists from openslr.org/49",
    "voxceleb2": "dev/aac/, and test/aac/ or aac/",
    "sitw": "dev/ and eval/, each with audio/, lists/ and keys/",
    "librispeech": "train-clean-100/, dev-clean/ and test-clean/",
    "musan": "music/, noise/ and speech/",
    "rirs": "simulated_rirs/, as RIRS_NOISES does",
}

_REFERENCE = re.compile(r"\$(?P<corpus>[\w.+-]+)(?P<below>/[^#]*)?(?P<subset>#.*)?")


def expand_corpora(values: dict[str, Any], origin: str) -> dict[str, Any]:
    """Replace `$NAME` at the start of a value, if NAME is under `corpora` or is a known corpus."""
    given = _given(values.get("corpora"), origin)
    used: dict[str, list[str]] = {}

    def expand(text: str) -> str:
        found = _REFERENCE.fullmatch(text)
        name = found["corpus"] if found else ""
        if not found or not (name in given or _is_unset(name)):
            return text
        path = given.get(name, "") + (found["below"] or "")
        used.setdefault(name, []).append(path)
        return path + (found["subset"] or "")

    expanded = {
        key: given if key == "corpora" else _map_text(expand, value)
        for key, value in values.items()
    }
    _require_set([name for name in used if name not in given], given.keys() - used, origin)
    _require_present(used, given, origin)
    return expanded


def _given(corpora: object, origin: str) -> dict[str, str]:
    if not isinstance(corpora, dict | None):
        raise InputError(f"{origin}: corpora: should hold 'name: path' pairs.")
    given = {}
    for name, path in (corpora or {}).items():
        if not isinstance(path, str | None):
            raise InputError(f"{origin}: corpora.{name}: should be a path (put numbers in quotes).")
        if path:
            given[name] = os.path.expanduser(path).rstrip("/") or "/"  # noqa: PTH111 (never raises)
    return given


def _is_unset(name: str) -> bool:
    # A folder that is literally named $NAME is not an undefined corpus.
    return name in KNOWN_CORPORA and not os.path.lexists(f"${name}")


def _map_text(change: Callable[[str], str], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _map_text(change, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_text(change, item) for item in value]
    return change(value) if isinstance(value, str) else value


def _require_set(unset: list[str], unused: set[str], origin: str) -> None:
    if not unset:
        return
    pairs = ", ".join(f"{name}: PATH" for name in unset)
    typos = [
        f"corpora.{name} is not used.{hint}"
        for name in sorted(unused - KNOWN_CORPORA.keys())
        if (hint := did_you_mean(name.lower(), unset))
    ]
    lines = [
        f"{origin}: corpora: give the path of each of these:",
        *(f"  {name}: the folder that holds {KNOWN_CORPORA[name]}" for name in unset),
        f"Add --config corpora='{{{pairs}}}', or put 'corpora' in a second config file.",
    ]
    raise InputError("\n".join(lines + typos))


def _require_present(used: dict[str, list[str]], given: dict[str, str], origin: str) -> None:
    problems = []
    for name in filter(KNOWN_CORPORA.__contains__, used):
        paths = dict.fromkeys([given[name], *used[name]])
        if absent := [path for path in paths if not os.path.exists(path)]:  # noqa: PTH110
            problems.append(
                f"{origin}: corpora.{name}: there is no {absent[0]}. "
                f"The folder should hold {KNOWN_CORPORA[name]}."
            )
    if problems:
        raise InputError("\n".join(problems))
