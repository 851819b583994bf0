"""A gallery's people in memory, ready to be scored, and kept up with changes to the file."""

import json
import logging
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xvecflow.arrays import Float32s, Float64s
from xvecflow.backend.backend import Backend
from xvecflow.backend.search import Prepared, Search
from xvecflow.errors import InputError
from xvecflow.system.gallery_store import GalleryStore, Model, State, to_blob

logger = logging.getLogger(__name__)

LARGE = 1000
"""From this many people, rows are held in float32, and stored in the gallery once prepared."""

# Small enough that copying a block, when one of its people changes, takes milliseconds.
_BLOCK_ROWS = 8192
_CACHE_WAIT_SECONDS = 2.0
_IN_LIST = "IN (SELECT value FROM json_each(?))"


class _Block(NamedTuple):
    """People who have the same number of recordings."""

    recordings: int
    people: NDArray[np.int64]
    seconds: Float64s
    rows: NDArray[np.floating[Any]]

    def only(self, kept: NDArray[np.bool_]) -> "_Block":
        return _Block(self.recordings, self.people[kept], self.seconds[kept], self.rows[kept])


class Roster:
    """Everybody who was enrolled at one moment. It never changes, so threads may share it."""

    def __init__(self, state: State, blocks: Sequence[_Block], search: Search) -> None:
        self.state, self.blocks, self._search = state, blocks, search
        self.people = np.concatenate([np.zeros(0, np.int64), *(each.people for each in blocks)])
        """The ids of the people, in the order of the scores."""
        self.seconds = np.concatenate([np.zeros(0), *(each.seconds for each in blocks)])
        self._prepared = [(Prepared.of_rows(each.rows), each.recordings) for each in blocks]

    def scores(self, xvectors: Float32s) -> Float64s:
        """Return a row for each person, and a column for each x-vector."""
        tests = self._search.tests(xvectors)
        parts = [self._search.scores(*each, tests) for each in self._prepared]
        return np.concatenate([np.zeros((0, len(xvectors))), *parts])


class GalleryIndex:
    def __init__(self, store: GalleryStore, model: Model, backend: Backend) -> None:
        self.store, self._model, self._search = store, model, Search(backend)
        self._roster: Roster | None = None
        self._lock = Lock()

    def roster(self) -> Roster:
        """Return who is enrolled now. Only the people who have changed are read again."""
        with self._lock:
            if self._roster is None or self.store.state(self._model) != self._roster.state:
                self._roster = self._updated(self._roster)
            return self._roster

    def names(self, people: Iterable[int]) -> dict[int, str]:
        """Return the names of those of these people who are still enrolled."""
        with self.store.reading() as (connection, _):
            query = f"SELECT id, name FROM people WHERE id {_IN_LIST}"
            return dict(connection.execute(query, (json.dumps(list(people)),)).fetchall())

    def _updated(self, old: Roster | None) -> Roster:
        with self.store.reading(self._model) as (connection, state):
            if old and old.state.epoch == state.epoch and old.state.revision <= state.revision:
                changed = _ids(connection, old.state.revision)
                blocks = [_without(block, changed) for block in old.blocks]
                total = sum(len(each.people) for each in blocks) + len(changed)
            else:
                changed, blocks = _ids(connection, -1), list(self._cached(connection))
                total = len(changed)
                for block in blocks:
                    changed = changed[~np.isin(changed, block.people)]
        # Others may write meanwhile. Whatever they change has a later revision, and is read again.
        fresh = [
            block
            for start in range(0, len(changed), _BLOCK_ROWS)
            for block in self._prepare(changed[start : start + _BLOCK_ROWS], total >= LARGE)
        ]
        if len(changed) >= LARGE:
            self._keep(fresh, state)
        return Roster(state, _merged([*blocks, *fresh]), self._search)

    def _cached(self, connection: sqlite3.Connection) -> Iterator[_Block]:
        query = (
            "SELECT person, recordings, seconds, factors FROM prepared "
            "WHERE backend = ? AND EXISTS (SELECT 1 FROM people WHERE id = person)"
        )
        found, size = connection.execute(query, (self._search.key,)), self._search.row_size
        by_count: dict[int, list[tuple[Any, ...]]] = defaultdict(list)

        def block_of(count: int) -> _Block:
            people, _, seconds, blobs = zip(*by_count.pop(count), strict=True)
            rows = self.store.from_blobs(blobs, size)
            return _Block(count, np.array(people), np.array(seconds), rows)

        for row in found:
            (alike := by_count[row[1]]).append(row)
            if len(alike) == _BLOCK_ROWS:
                yield block_of(row[1])
        yield from map(block_of, list(by_count))

    def _prepare(self, people: NDArray[np.int64], is_large: bool) -> Iterator[_Block]:
        query = (
            f"SELECT person, seconds, xvector FROM recordings WHERE person {_IN_LIST} "
            "ORDER BY person, id"
        )
        by_count = defaultdict(list)
        with self.store.reading(self._model) as (connection, _):
            found = connection.execute(query, (json.dumps(people.tolist()),))
            for person, rows in groupby(found, itemgetter(0)):
                _, seconds, blobs = zip(*rows, strict=True)
                mean = self.store.from_blobs(blobs, self._model.dim).mean(axis=0)
                by_count[len(blobs)].append((person, sum(seconds), mean))
        for count, own in by_count.items():
            ids, lengths, means = map(np.array, zip(*own, strict=True))
            prepared = self._search.prepare(means, count)
            yield _Block(count, ids, lengths, prepared.astype(np.float32) if is_large else prepared)

    def _keep(self, blocks: Sequence[_Block], state: State) -> None:
        """Store the rows for the next process, except those of people who have changed since."""
        insert = (
            "INSERT OR REPLACE INTO prepared SELECT id, ?, ?, ?, ? FROM people, gallery "
            "WHERE id = ? AND people.revision <= ? AND epoch = ?"
        )
        key, since = self._search.key, (state.revision, state.epoch)
        rows = (
            (key, block.recordings, seconds, to_blob(row), person, *since)
            for block in blocks
            for person, seconds, row in zip(
                block.people.tolist(), block.seconds.tolist(), block.rows, strict=True
            )
        )
        try:
            with self.store.database.writing(_CACHE_WAIT_SECONDS) as connection:
                connection.executemany(insert, rows)
        except InputError as error:
            # A read-only or busy gallery gives the same answers, and only starts more slowly.
            logger.info("%s", error)


def _ids(connection: sqlite3.Connection, after_revision: int) -> NDArray[np.int64]:
    found = connection.execute("SELECT id FROM people WHERE revision > ?", (after_revision,))
    return np.sort(np.fromiter(map(itemgetter(0), found), np.int64))


def _without(block: _Block, people: NDArray[np.int64]) -> _Block:
    gone = np.isin(block.people, people)
    return block.only(~gone) if gone.any() else block


def _merged(blocks: Iterable[_Block]) -> list[_Block]:
    """Join small blocks, so that their number does not grow with each enrollment."""
    merged: list[_Block] = []
    for block in sorted(blocks, key=lambda each: (each.recordings, len(each.people))):
        last = merged[-1] if merged else None
        if not len(block.people):
            continue
        if (
            last
            and last.recordings == block.recordings
            and len(last.people) + len(block.people) <= _BLOCK_ROWS
        ):
            pairs: Iterable[Any] = zip(last[1:], block[1:], strict=True)
            merged[-1] = _Block(block.recordings, *map(np.concatenate, pairs))
        else:
            merged.append(block)
    return merged
