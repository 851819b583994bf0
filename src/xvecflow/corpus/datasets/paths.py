"""Finding the audio files that a list names.

Paths are strings here, because pathlib takes ten times as long over a million of them.
"""
# ruff: noqa: PTH100, PTH109, PTH110, PTH111, PTH112, PTH118, PTH121

import os
import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # Listing a folder does not import numpy.
    from xvecflow.formats.json_records import Record
    from xvecflow.formats.table import Table

REFUSED_COMMAND = (
    "this entry is a shell command, which would run with your permissions. "
    "If you trust the file, set `allow_commands: true`."
)

# SpeechBrain writes $data_root in CSV files, and {data_root} in JSON.
_PLACEHOLDER = re.compile(r"(\$[\w.]+|\$?\{\w+\})[/\\]+")
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_PATHS_TRIED = 100


def absolute(path: str) -> str:
    """Make a path absolute. Symlinks are resolved only if it has '..', whose meaning needs that."""
    return os.path.realpath(path) if ".." in path.split("/") else os.path.abspath(path)


def normalize_slashes(path: str, bases: Sequence[str]) -> str:
    """Turn backslashes into slashes, unless they are part of a file's name."""
    if "\\" in path and not any(os.path.lexists(os.path.join(base, path)) for base in bases):
        return path.replace("\\", "/")
    return path


def base_folders(table: "Table") -> list[str]:
    """Return where relative paths may start: the working directory, then beside the list."""
    here, beside = os.getcwd(), absolute(str(table.path.parent))
    return [here] if os.path.samefile(here, beside) else [here, beside]


def find_paths(
    table: "Table", cells: Sequence[str], data_root: str | None
) -> tuple[list[str], list[str]]:
    """Return a table's paths without any placeholder for their root, and where they may start."""
    bases = [absolute(data_root)] if data_root else base_folders(table)
    paths, placeholder = list(cells), ""
    is_folder = cache(lambda name: any(os.path.isdir(os.path.join(base, name)) for base in bases))
    for row, cell in enumerate(cells):
        if cell[:1] in "${" and (found := _PLACEHOLDER.match(cell)) and not is_folder(found[1]):
            if placeholder not in ("", found[1]):
                raise table.error(
                    row,
                    f"paths start with both {placeholder} and {found[1]}, but a dataset has one "
                    "data_root. Split the list, and join the datasets with 'from'.",
                )
            paths[row], placeholder = cell[found.end() :], found[1]
    paths = [normalize_slashes(path, bases) for path in paths]
    tried = [path for path in paths[:: 1 + len(paths) // _PATHS_TRIED] if path]

    def any_in(folder: str) -> bool:
        return any(_existing(_joined, folder, path) for path in tried)

    if not data_root and not any(map(any_in, bases)):
        # Common Voice's tables give only the names of the files in clips/.
        if any_in(clips := os.path.join(bases[-1], "clips")):
            return paths, [clips]
        if placeholder:
            raise table.error(
                next(row for row, cell in enumerate(cells) if cell.startswith(placeholder)),
                f"paths start with {placeholder}, and the files are not in {' or '.join(bases)}. "
                "Set the dataset's data_root to the folder that it stands for.",
            )
    return paths, bases


def refuse_url(record: "Record", location: str) -> None:
    if _URL.match(location):
        raise record.error(
            f"'{location:.100}' is a URL, and only local files are read. Download the audio, and "
            "list its paths."
        )


def locate_files(
    table: "Table", written: Sequence[str], *, first_wins: bool, bases: list[str] | None = None
) -> list[str]:
    """Return each row's absolute path; an empty cell stays empty.

    A file that exists in both base folders is an error unless `first_wins`. A missing file is
    assumed to be where most others are, and the loader reports it. If all are missing, that is
    an error.
    """
    bases = bases or base_folders(table)
    in_base = cache(_joined)

    @cache
    def holders(folder: str) -> list[str]:
        candidates = bases[:1] if folder[:1] in ("/", "~") else bases
        return [base for base in candidates if os.path.isdir(in_base(base, folder))]

    located = [""] * len(written)
    used = dict.fromkeys(bases, 0)
    for row, path in enumerate(written):
        cut = path.rfind("/") + 1
        found = holders(path[:cut]) if path else []
        if len(found) > 1 or not path.isascii():
            files = {base: file for base in bases if (file := _existing(in_base, base, path))}
            if not first_wins:
                _refuse_two_files(table, row, path, list(files.values()))
            found = list(files)
            located[row] = files[found[0]] if found else ""
        elif found:
            # Only one base has this folder, so there is no need to check each file.
            located[row] = in_base(found[0], path[:cut]) + path[cut:]
        if found:
            used[found[0]] += 1
    _refuse_if_all_missing(table, written, located, bases)
    usual = max(bases, key=used.__getitem__)
    for row, path in enumerate(written):
        if path and not located[row]:
            cut = path.rfind("/") + 1
            located[row] = in_base(usual, path[:cut]) + path[cut:]
    return located


def _refuse_two_files(table: "Table", row: int, path: str, files: list[str]) -> None:
    if len(files) > 1 and not os.path.samefile(*files):
        raise table.error(
            row,
            f"'{path}' could be {files[0]}, in the working directory, or {files[1]}, "
            "beside the table. Write absolute paths.",
        )


def _joined(base: str, folder: str) -> str:
    return absolute(os.path.join(base, os.path.expanduser(folder))).rstrip("/") + "/"


def _existing(in_base: Callable[[str, str], str], base: str, path: str) -> str | None:
    """Find a file whose name may have another Unicode form or encoding on disk."""
    spellings = [path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path)]
    spellings.append(path.encode("cp1252", "backslashreplace").decode("utf-8", "surrogateescape"))
    for spelling in dict.fromkeys(spellings):
        folder, name = os.path.split(spelling)
        if os.path.exists(file := in_base(base, folder) + name):
            return file
    return None


def _refuse_if_all_missing(
    table: "Table", written: Sequence[str], located: list[str], bases: list[str]
) -> None:
    if all(written) and not any(map(os.path.isfile, located)):
        searched = "" if written[0][0] == "/" else f" Looked in {' and '.join(bases)}."
        raise table.error(
            0,
            f"'{written[0]}' is not a file, and neither is any other path in the list.{searched} "
            "Correct the paths.",
        )
