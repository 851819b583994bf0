"""Finding the audio files that a list names.

Paths are strings here, because pathlib takes ten times as long over a million of them.
"""
# ruff: noqa: PTH100, PTH109, PTH110, PTH111, PTH112, PTH118, PTH121

import os
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cache

from xvecflow.formats.delimited import Table

REFUSED_COMMAND = (
    "this entry is a shell command, which would run with your permissions. "
    "If you trust the file, set `allow_commands: true`."
)


def absolute(path: str) -> str:
    """Keep the names of links, except that '..' after a link means the target's parent."""
    return os.path.realpath(path) if ".." in path.split("/") else os.path.abspath(path)


def spelled_on_disk(path: str, bases: Sequence[str]) -> str:
    """Turn backslashes into slashes, unless they are part of a file's name."""
    if "\\" in path and not any(os.path.lexists(os.path.join(base, path)) for base in bases):
        return path.replace("\\", "/")
    return path


def bases_of(table: Table) -> list[str]:
    """Return where relative paths may start: the working directory, then beside the list."""
    here, beside = os.getcwd(), absolute(str(table.path.parent))
    return [here] if os.path.samefile(here, beside) else [here, beside]


def locate(table: Table, written: Sequence[str], *, first_wins: bool) -> list[str]:
    """Return each row's absolute path; an empty cell stays empty.

    A file under both bases is an error unless `first_wins`. A missing file is placed where most
    of the others are, for the loader to report; that all are missing is an error.
    """
    bases = bases_of(table)

    @cache
    def folders(folder: str) -> list[tuple[str, str]]:
        places = [(base, _joined(base, folder)) for base in bases[: 1 if folder[:1] == "/" else 2]]
        return [(base, place) for base, place in places if os.path.isdir(place)]

    located = []
    used: Counter[str] = Counter()
    for row, path in enumerate(written):
        cut = path.rfind("/") + 1
        # Where just one base has the folder, there is no need to ask the disk about each file.
        found = [(base, place + path[cut:]) for base, place in folders(path[:cut])] if path else []
        if path and (len(found) > 1 or not path.isascii()):
            found = [(base, file) for base in bases if (file := _existing(base, path))]
        if len(found) > 1 and not first_wins and not os.path.samefile(found[0][1], found[1][1]):
            raise table.error(
                row,
                f"'{path}' could be {found[0][1]}, in the working directory, or {found[1][1]}, "
                "beside the table. Write absolute paths.",
            )
        located.append(found[0][1] if found else "")
        if found:
            used[found[0][0]] += 1
    _refuse_if_all_missing(table, written, located, bases)
    usual = max(bases, key=used.__getitem__)
    return [
        place or (path and absolute(os.path.join(usual, path)))
        for place, path in zip(located, written, strict=True)
    ]


def _joined(base: str, folder: str) -> str:
    return absolute(os.path.join(base, os.path.expanduser(folder))).rstrip("/") + "/"


def _existing(base: str, path: str) -> str | None:
    """Find a file whose accents may be stored in another form than the list's."""
    spellings = [path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path)]
    spellings.append(path.encode("cp1252", "replace").decode("utf-8", "surrogateescape"))
    for spelling in dict.fromkeys(spellings):
        folder, name = os.path.split(spelling)
        if os.path.exists(file := _joined(base, folder) + name):
            return file
    return None


def _refuse_if_all_missing(
    table: Table, written: Sequence[str], located: list[str], bases: list[str]
) -> None:
    if all(written) and not any(map(os.path.isfile, located)):
        searched = "" if written[0][0] == "/" else f" Looked in {' and '.join(bases)}."
        raise table.error(
            0,
            f"'{written[0]}' is not a file, and neither is any other path in the list.{searched} "
            "Correct the paths.",
        )
