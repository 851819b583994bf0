"""A gallery's SQLite file: its tables, its transactions, and its faults in plain words.

It uses a rollback journal and not a write-ahead log, so that it is one file between commands, can
be read from a read-only folder, and needs no shared memory between machines.
"""

import os
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from xvecflow.audio.source import AUDIO_SUFFIXES
from xvecflow.errors import InputError
from xvecflow.formats.versioned import Format

FORMAT = Format("gallery", 1)
WAIT_SECONDS = 120.0
"""How long a call waits for another process to finish writing."""

_APPLICATION_ID = int.from_bytes(b"xvgl", "big")
_TABLES = (
    # One row. `revision` rises with each change, and `epoch` is drawn anew whenever people vanish.
    """CREATE TABLE gallery (
        model TEXT, model_name TEXT, dim INTEGER,
        epoch TEXT NOT NULL, revision INTEGER NOT NULL, needs_vacuum INTEGER NOT NULL)""",
    """CREATE TABLE people (
        id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE,
        revision INTEGER NOT NULL)""",
    "CREATE INDEX people_by_revision ON people (revision)",
    "CREATE INDEX people_in_any_case ON people (name COLLATE NOCASE)",
    # `xvector` is little-endian float32, and `origin` is JSON.
    """CREATE TABLE recordings (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        person INTEGER NOT NULL REFERENCES people ON DELETE CASCADE,
        digest TEXT NOT NULL, seconds REAL NOT NULL, origin TEXT, xvector BLOB NOT NULL,
        UNIQUE (digest, person))""",
    "CREATE INDEX recordings_by_person ON recordings (person, seconds)",
    # Only a cache, of each person's x-vectors as one back end has prepared them.
    """CREATE TABLE prepared (
        person INTEGER PRIMARY KEY REFERENCES people ON DELETE CASCADE, backend TEXT NOT NULL,
        recordings INTEGER NOT NULL, seconds REAL NOT NULL, factors BLOB NOT NULL)""",
)
_SETTINGS = (
    "foreign_keys = ON",
    "secure_delete = ON",
    # A commit deletes the journal. Only EXTRA waits until that has reached the disk.
    "synchronous = EXTRA",
    "trusted_schema = OFF",
)
_NOT_A_GALLERY = "is not a gallery. Name a file that 'xvecflow enroll' made, or a new one"
_NO_SPACE = "Free some space, and repeat the command. Nothing that was enrolled before is lost"


class GalleryDatabase:
    """Each transaction has a connection of its own, so threads and forks may share this object."""

    def __init__(self, path: Path, create: bool = False) -> None:
        self.path, self._uri = path, path.absolute().as_uri()
        if os.path.isdir(path):  # noqa: PTH112 (never raises)
            raise InputError(f"{path}: is a folder. A gallery is one file, such as people.db.")
        if path.suffix.lower() in AUDIO_SUFFIXES:
            raise InputError(f"{path}: is named like audio. Name a gallery, such as people.db.")
        if not os.path.exists(path):  # noqa: PTH110
            if not create:
                raise InputError(
                    f"{path}: no such gallery. Check the path, or make it with 'xvecflow enroll' "
                    "(in Python, with create=True)."
                )
            path.parent.mkdir(parents=True, exist_ok=True)
        elif not path.is_file():
            raise InputError(f"{path}: {_NOT_A_GALLERY}.")
        if create:
            self._create()
        with self.reading():
            pass

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """All that is read in the block is of one moment. Writers wait for it, so keep it short."""
        with self._connected() as connection:
            connection.execute("BEGIN")
            self._check_format(connection)
            yield connection

    @contextmanager
    def writing(self, wait: float | None = None) -> Iterator[sqlite3.Connection]:
        """When the block ends, all of its changes are on the disk, or after an error none."""
        with self._connected(wait=wait) as connection:
            connection.execute("BEGIN IMMEDIATE")
            self._check_format(connection)
            yield connection
            connection.execute("COMMIT")

    def finish_erasing(self) -> None:
        """Rewrite the file if anything was deleted since the last time.

        `secure_delete` zeroes a deleted row, but not the stale copies of it that SQLite left in
        the unused part of a page when it moved the row earlier.
        """
        with self.reading() as connection:
            (pending,) = connection.execute("SELECT needs_vacuum FROM gallery").fetchone()
        if not pending:
            return
        try:
            with self._connected() as connection:
                connection.execute("VACUUM")
                # Any deletion in the meantime has raised the number, and stays pending.
                connection.execute(
                    "UPDATE gallery SET needs_vacuum = 0 WHERE needs_vacuum = ?", (pending,)
                )
        except InputError as error:
            raise InputError(
                f"{self.path}: what was removed is no longer enrolled, but traces of it may stay "
                f"in the file until the next removal or enrollment can rewrite it. {error}"
            ) from error

    def damaged(self, detail: object) -> InputError:
        return InputError(f"{self.path}: is truncated or damaged ({detail}). Restore a backup.")

    def _create(self) -> None:
        with self._connected("rwc") as connection:
            if not _is_blank(connection):
                return
            connection.execute("PRAGMA page_size = 16384")
            connection.execute("BEGIN IMMEDIATE")
            if _is_blank(connection):  # another process may have been first
                for statement in _TABLES:
                    connection.execute(statement)
                connection.execute(
                    "INSERT INTO gallery VALUES (NULL, NULL, NULL, ?, 0, 0)", (new_epoch(),)
                )
                connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                connection.execute(f"PRAGMA user_version = {FORMAT.version}")
                connection.execute("COMMIT")

    def _check_format(self, connection: sqlite3.Connection) -> None:
        if connection.execute("PRAGMA application_id").fetchone() != (_APPLICATION_ID,):
            if _is_blank(connection):
                raise InputError(f"{self.path}: is empty. Enroll somebody with 'xvecflow enroll'.")
            raise InputError(f"{self.path}: {_NOT_A_GALLERY}.")
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        FORMAT.check(self.path, FORMAT.stamp({}) | {"version": version})

    @contextmanager
    def _connected(
        self, mode: str = "rw", wait: float | None = None
    ) -> Iterator[sqlite3.Connection]:
        uri, timeout = f"{self._uri}?mode={mode}", WAIT_SECONDS if wait is None else wait
        try:
            # Closing a connection rolls back what it has not committed.
            with closing(sqlite3.connect(uri, timeout, isolation_level=None, uri=True)) as opened:
                for setting in _SETTINGS:
                    opened.execute(f"PRAGMA {setting}")
                yield opened
        except sqlite3.Error as error:
            raise self._explained(error) from error

    def _explained(self, error: sqlite3.Error) -> InputError:
        causes = {
            sqlite3.SQLITE_NOTADB: _NOT_A_GALLERY,
            sqlite3.SQLITE_FULL: f"cannot be written: the disk is full. {_NO_SPACE}",
            sqlite3.SQLITE_IOERR: f"cannot be read or written ({error}). {_NO_SPACE}",
            sqlite3.SQLITE_BUSY: "another process has kept it locked for too long. Try again",
            sqlite3.SQLITE_READONLY: "cannot be written. Fix its permissions, and its folder's",
            sqlite3.SQLITE_CANTOPEN: "cannot be opened. Check the path and the permissions",
        }
        cause = causes.get(getattr(error, "sqlite_errorcode", 0) & 0xFF)
        return InputError(f"{self.path}: {cause}.") if cause else self.damaged(error)


def is_database(path: object) -> bool:
    """Whether it is the path of an SQLite file, even a damaged one, and so not of audio."""
    if not (isinstance(path, str | os.PathLike) and os.path.isfile(path)):  # noqa: PTH113
        return False
    if Path(path).suffix.lower() in AUDIO_SUFFIXES:
        return False
    try:
        # SQLite must open it, since closing the file ourselves would drop other threads' locks.
        uri = f"{Path(path).absolute().as_uri()}?mode=ro"
        with closing(sqlite3.connect(uri, 0, uri=True)) as opened:
            return bool(opened.execute("PRAGMA page_count").fetchone()[0])
    except sqlite3.Error as error:
        return error.sqlite_errorcode not in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CANTOPEN)


def new_epoch() -> str:
    return secrets.token_hex(8)


def _is_blank(connection: sqlite3.Connection) -> bool:
    return not connection.execute("SELECT 1 FROM sqlite_master LIMIT 1").fetchall()
