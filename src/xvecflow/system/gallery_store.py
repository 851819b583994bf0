"""The people and recordings in a gallery: reading, adding, renaming and erasing them."""

import json
import shlex
import sqlite3
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from xvecflow.arrays import Float32s
from xvecflow.audio.source import AudioSource
from xvecflow.corpus.names import nearest_id, normalize_accents
from xvecflow.errors import InputError
from xvecflow.system.gallery_database import GalleryDatabase, new_epoch

MAX_NAME_LENGTH = 256
_COLUMNS = "recordings.id, name, digest, seconds, origin, xvector"
_JOINED = "recordings JOIN people ON people.id = person"


class Model(NamedTuple):
    """What made some x-vectors."""

    key: str
    name: str
    """The system's path, for messages."""
    dim: int


class State(NamedTuple):
    model: Model | None
    """None while nobody is enrolled."""
    epoch: str
    revision: int


@dataclass(frozen=True)
class Origin:
    """How to read a recording again."""

    source: AudioSource
    speech: list[list[float]] | None
    """The speech marks that were given for it."""
    levels: list[float]
    """Its level over time, which tells whether the path still holds the same audio."""


@dataclass(frozen=True, eq=False)
class StoredRecording:
    speaker: str
    digest: str
    """A hash of the samples."""
    seconds: float
    origin: Origin | None
    xvector: Float32s
    id: int = 0


class Person(NamedTuple):
    """Somebody who is enrolled in a gallery."""

    name: str
    recordings: int
    seconds: float
    """The total length of the recordings."""


def clean_name(name: object) -> str:
    """Return a person's name as it is stored: in Unicode NFC, without spaces around it."""
    if not isinstance(name, str):
        raise InputError(f"A name should be text, such as 'ann', not {type(name).__name__}.")
    if len(name) > MAX_NAME_LENGTH:
        raise InputError(f"The name '{name[:30]}...' has over {MAX_NAME_LENGTH} characters.")
    if not (name := normalize_accents(name.strip())):
        raise InputError("The name is empty. Give one, such as 'ann'.")
    if any(unicodedata.category(each) in ("Cc", "Cs", "Zl", "Zp") for each in name):
        raise InputError(f"The name {name!a} has a control character, or is not UTF-8.")
    return name


class GalleryStore:
    """Each method is one transaction. Given a `model`, it refuses a gallery of any other."""

    def __init__(self, path: Path, create: bool = False) -> None:
        self.path, self.database = path, GalleryDatabase(path, create)

    @contextmanager
    def reading(self, model: Model | None = None) -> Iterator[tuple[sqlite3.Connection, State]]:
        with self.database.reading() as connection:
            yield connection, self._state(connection, model)

    def state(self, model: Model | None = None) -> State:
        with self.reading(model) as (_, state):
            return state

    def count(self) -> int:
        with self.reading() as (connection, _):
            return int(connection.execute("SELECT count(*) FROM people").fetchone()[0])

    def has(self, name: str) -> bool:
        with self.reading() as (connection, _):
            return _find(connection, name) is not None

    def people(self) -> list[Person]:
        query = f"SELECT name, count(*), sum(seconds) FROM {_JOINED} GROUP BY name ORDER BY name"
        with self.reading() as (connection, _):
            return list(map(Person._make, connection.execute(query)))

    def recordings(
        self, name: str | None = None, model: Model | None = None
    ) -> tuple[list[StoredRecording], State]:
        """Return one person's recordings, or everybody's, in the order of their enrollment."""
        with self.reading(model) as (connection, state):
            where = "" if name is None else f"WHERE person = {self._person(connection, name)}"
            return self._select(connection, state, f"{where} ORDER BY recordings.id"), state

    def recordings_of(self, names: Iterable[str], model: Model) -> dict[str, list[StoredRecording]]:
        """Return the recordings of those of these people who are still enrolled."""
        where = "WHERE name = ? ORDER BY recordings.id"
        with self.reading(model) as (connection, state):
            found = {name: self._select(connection, state, where, name) for name in names}
        return {name: own for name, own in found.items() if own}

    def with_several_recordings(self, most: int) -> list[str]:
        """Return the names of the first people who have more than one recording."""
        query = (
            "SELECT name FROM people WHERE id IN (SELECT person FROM recordings "
            "GROUP BY person HAVING count(*) > 1 ORDER BY person LIMIT ?) ORDER BY id"
        )
        with self.reading() as (connection, _):
            return [name for (name,) in connection.execute(query, (most,))]

    def copies(self, digest: str, model: Model) -> list[StoredRecording]:
        """Return the recordings of the same audio, whoever they belong to."""
        with self.reading(model) as (connection, state):
            return self._select(connection, state, "WHERE digest = ?", digest)

    def other_spelling(self, name: str) -> str | None:
        """For a new name, return an enrolled one that differs only in case."""
        with self.reading() as (connection, _):
            query = "SELECT name FROM people WHERE name = ? COLLATE NOCASE"
            alike = [each for (each,) in connection.execute(query, (name,))]
        return alike[0] if alike and name not in alike else None

    def add(self, model: Model, recordings: Sequence[StoredRecording]) -> list[tuple[int, bool]]:
        """Return each recording's id, and whether it is new. One that the person already has only
        gets the new origin, since its file may have moved."""
        with self.database.writing() as connection:
            if not self._state(connection, model).model:
                connection.execute("UPDATE gallery SET model = ?, model_name = ?, dim = ?", model)
            revision = _next_revision(connection)
            return [_add(connection, each, revision) for each in recordings]

    def remove(self, names: Sequence[str], recordings: Sequence[int] | None = None) -> list[Person]:
        """Erase people, or only these recordings of theirs. Return how much of each was erased."""
        self.database.finish_erasing()
        with self.database.writing() as connection:
            erased = [
                self._remove(connection, name, recordings)
                for name in dict.fromkeys(map(clean_name, names))
            ]
            _after_deleting(connection)
        self.database.finish_erasing()
        return erased

    def rename(self, old: str, new: str, merge: bool) -> None:
        new = clean_name(new)
        with self.database.writing() as connection:
            person, other = self._person(connection, old), _find(connection, new)
            if other in (None, person):
                connection.execute("UPDATE people SET name = ? WHERE id = ?", (new, person))
                return
            if not merge:
                raise InputError(
                    f"{self.path}: already has '{new}'. If the two are one person, add --merge "
                    "(merge=True)."
                )
            # Audio that both have stays behind, and goes with the old name.
            connection.execute(
                "UPDATE OR IGNORE recordings SET person = ? WHERE person = ?", (other, person)
            )
            connection.execute("DELETE FROM people WHERE id = ?", (person,))
            _touch(connection, other, _next_revision(connection))
            _after_deleting(connection)
        self.database.finish_erasing()

    def replace_model(
        self, model: Model, xvectors: Mapping[int, tuple[Float32s, float] | None]
    ) -> bool:
        """Give each recording a new x-vector and length, and erase those that have None.

        If `xvectors` lacks a recording, which was enrolled in the meantime, return False instead.
        """
        with self.database.writing() as connection:
            ids = [each for (each,) in connection.execute("SELECT id FROM recordings")]
            if any(each not in xvectors for each in ids):
                return False
            for each in ids:
                if (new := xvectors[each]) is None:
                    connection.execute("DELETE FROM recordings WHERE id = ?", (each,))
                else:
                    change = "UPDATE recordings SET xvector = ?, seconds = ? WHERE id = ?"
                    connection.execute(change, (to_blob(new[0]), new[1], each))
            connection.execute("DELETE FROM prepared")
            connection.execute("DELETE FROM people WHERE id NOT IN (SELECT person FROM recordings)")
            connection.execute("UPDATE gallery SET model = ?, model_name = ?, dim = ?", model)
            _after_deleting(connection)
        self.database.finish_erasing()
        return True

    def from_blobs(self, blobs: Sequence[bytes], size: int) -> Float32s:
        """Return a row for each stored vector."""
        if set(map(type, blobs)) - {bytes} or set(map(len, blobs)) - {4 * size}:
            raise self.database.damaged("a vector has the wrong size")
        vectors = np.frombuffer(b"".join(blobs), "<f4").reshape(len(blobs), size)
        if not np.isfinite(vectors).all():
            raise self.database.damaged("a vector is not finite")
        return vectors

    def _state(self, connection: sqlite3.Connection, wanted: Model | None) -> State:
        query = "SELECT model, model_name, dim, epoch, revision FROM gallery"
        if not (row := connection.execute(query).fetchone()):
            raise self.database.damaged("it names no model")
        model = Model(*row[:3]) if row[0] else None
        if wanted and model and model.key != wanted.key:
            made_by = f"an earlier {model.name}" if model.name == wanted.name else model.name
            command = shlex.join(["xvecflow", "gallery", "rebuild", wanted.name, str(self.path)])
            raise InputError(
                f"{self.path}: was made with another model ({made_by}), whose x-vectors cannot be "
                f"compared with this one's. Use that system, or embed the recordings again:\n"
                f"  {command}"
            )
        return State(model, *row[3:])

    def _person(self, connection: sqlite3.Connection, name: str) -> int:
        if (person := _find(connection, name := clean_name(name))) is None:
            known = (each for (each,) in connection.execute("SELECT name FROM people"))
            hint = nearest_id(name, known) or " 'xvecflow gallery list' shows who is."
            raise InputError(f"{self.path}: '{name}' is not enrolled.{hint}")
        return person

    def _remove(
        self, connection: sqlite3.Connection, name: str, wanted: Sequence[int] | None
    ) -> Person:
        person = self._person(connection, name)
        query = "SELECT id, seconds FROM recordings WHERE person = ?"
        own = dict(connection.execute(query, (person,)).fetchall())
        doomed = set(own if wanted is None else wanted)
        if unknown := doomed - set(own):
            raise InputError(
                f"{self.path}: '{name}' has no recording {unknown.pop()!r}. "
                f"'xvecflow gallery list GALLERY NAME' shows their numbers."
            )
        if len(doomed) == len(own):
            connection.execute("DELETE FROM people WHERE id = ?", (person,))
        else:
            ids = [(int(each),) for each in doomed]
            connection.executemany("DELETE FROM recordings WHERE id = ?", ids)
            _touch(connection, person, _next_revision(connection))
        return Person(name, len(doomed), sum(own[each] for each in doomed))

    def _select(
        self, connection: sqlite3.Connection, state: State, where: str, *values: object
    ) -> list[StoredRecording]:
        rows = connection.execute(f"SELECT {_COLUMNS} FROM {_JOINED} {where}", values).fetchall()
        xvectors = self.from_blobs([row[-1] for row in rows], state.model.dim if state.model else 0)
        try:
            return [
                StoredRecording(name, digest, float(seconds), _read_origin(origin), xvector, number)
                for (number, name, digest, seconds, origin, _), xvector in zip(
                    rows, xvectors, strict=True
                )
            ]
        except (KeyError, TypeError, ValueError) as error:
            raise self.database.damaged(f"a recording's path cannot be read: {error}") from error


def to_blob(vector: Float32s) -> bytes:
    return np.asarray(vector, "<f4").tobytes()


def _read_origin(text: str | None) -> Origin | None:
    if text is None:
        return None
    fields = json.loads(text)
    return Origin(AudioSource(**fields["source"]), fields["speech"], fields["levels"])


def _find(connection: sqlite3.Connection, name: str) -> int | None:
    row = connection.execute("SELECT id FROM people WHERE name = ?", (name,)).fetchone()
    return int(row[0]) if row else None


def _add(connection: sqlite3.Connection, new: StoredRecording, revision: int) -> tuple[int, bool]:
    if (person := _find(connection, new.speaker)) is None:
        insert = "INSERT INTO people (name, revision) VALUES (?, 0)"
        person = connection.execute(insert, (new.speaker,)).lastrowid or 0
    # JSON escapes a path that is not UTF-8, which SQLite would refuse.
    origin = json.dumps(asdict(new.origin), separators=(",", ":")) if new.origin else None
    query = "SELECT id FROM recordings WHERE digest = ? AND person = ?"
    if known := connection.execute(query, (new.digest, person)).fetchone():
        if origin:
            connection.execute("UPDATE recordings SET origin = ? WHERE id = ?", (origin, *known))
        return known[0], False
    _touch(connection, person, revision)
    row = (person, new.digest, new.seconds, origin, to_blob(new.xvector))
    added = connection.execute("INSERT INTO recordings VALUES (NULL, ?, ?, ?, ?, ?)", row)
    return added.lastrowid or 0, True


def _next_revision(connection: sqlite3.Connection) -> int:
    connection.execute("UPDATE gallery SET revision = revision + 1")
    return int(connection.execute("SELECT revision FROM gallery").fetchone()[0])


def _touch(connection: sqlite3.Connection, person: int, revision: int) -> None:
    """Mark a person's recordings as changed, for the processes that hold them in memory."""
    connection.execute("UPDATE people SET revision = ? WHERE id = ?", (revision, person))
    connection.execute("DELETE FROM prepared WHERE person = ?", (person,))


def _after_deleting(connection: sqlite3.Connection) -> None:
    connection.execute(
        "UPDATE gallery SET epoch = ?, revision = revision + 1, needs_vacuum = revision + 1",
        (new_epoch(),),
    )
    if not connection.execute("SELECT 1 FROM people LIMIT 1").fetchone():
        connection.execute("UPDATE gallery SET model = NULL, model_name = NULL, dim = NULL")
